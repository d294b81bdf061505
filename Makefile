# Every target sets up what it needs under .venv/, given only Python and make.
PYTHON ?= python3
UV := .venv/uv/bin/uv
BIN := .venv/main/bin
# The versions of the development tools. The product's own dependencies are not locked, since users get the newest.
TOOLS := .ci/tools.txt

.PHONY: demo test test-sdks test-free-threaded lint lint-workflows lock bench load schema
.DELETE_ON_ERROR:

demo: .venv/main/ready
	@$(BIN)/otel-fanout demo

test: .venv/main/ready
	$(BIN)/pytest --numprocesses=2

lint: .venv/main/ready
	$(UV) pip install --quiet --python .venv/main --constraint $(TOOLS) --group lint --editable '.[postgres]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-workflows: .venv/actionlint/bin/actionlint
	PATH="$(abspath .venv/actionlint/bin):$$PATH" actionlint .github/workflows/*.yml

.venv/actionlint/bin/actionlint:
	micromamba create --quiet --yes --prefix $(abspath .venv/actionlint) --override-channels --channel conda-forge actionlint

lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.10 --no-header --no-annotate \
		--group setup --group test --group lint --output-file $(TOOLS)

# The oldest SDK, the last before the logs API and the limits changed, and the latest, on different Pythons.
test-sdks: test-sdk-3.10-1.30.0 test-sdk-3.12-1.45.2 test-sdk-3.13-latest test-sdk-3.14-latest test-free-threaded

# Only the tests that use threads and no expressions. cel-expr-python and psycopg-binary have no wheels for this build.
test-free-threaded: .venv/free-threaded/ready
	PYTHON_GIL=0 .venv/free-threaded/bin/pytest tests/live tests/ledger \
		$(foreach name,rules gates plans,--ignore tests/live/test_$(name).py) \
		-k '(thread or concurrent or timer or at_once) and not workers_that_ask'

.venv/free-threaded/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python "$$(.ci/find-python 3.14t)" $(@D)
	$(UV) pip install --quiet --python $(@D) --editable . --group test rich opentelemetry-exporter-otlp-proto-http
	@touch $@

test-sdk-%: .venv/sdk-%/ready
	.venv/sdk-$*/bin/pytest

.PRECIOUS: .venv/sdk-%/ready
.venv/sdk-%/ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python "$$(.ci/find-python $(firstword $(subst -, ,$*)))" $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[cli,postgres]' --group test \
		$(patsubst %,opentelemetry-sdk==%,$(filter-out latest,$(lastword $(subst -, ,$*))))
	@touch $@

# `make bench ON=3.10-1.30.0` measures another Python and SDK, and `make bench ONLY=overhead` one part.
BENCH := $(if $(ON),.venv/sdk-$(ON),.venv/main)

bench: $(BENCH)/ready .venv/peer/ready ledger-servers
	@$(UV) pip install --quiet --compile-bytecode --python $(BENCH) --editable '.[postgres,grpc]'
	@$(BENCH)/bin/python -m compileall -q src
	BENCH_PEER_PYTHON=.venv/peer/bin/python $(BENCH)/bin/python -m benchmarks $(ONLY)
	$(if $(ONLY),,@$(MAKE) --no-print-directory bench-phoenix)

load: $(BENCH)/ready
	@$(UV) pip install --quiet --python $(BENCH) --editable '.[postgres,grpc]'
	$(BENCH)/bin/python -m benchmarks $(or $(ONLY),load receiver_load)

.venv/peer/ready: Makefile | $(UV)
	$(UV) venv --quiet --allow-existing .venv/peer
	$(UV) pip install --quiet --compile-bytecode --python .venv/peer agentevals-cli tracelint
	@touch $@

schema: .venv/main/ready
	$(BIN)/otel-fanout schema > manifests/manifest.schema.json

$(UV):
	@$(PYTHON) -m venv .venv/uv
	@.venv/uv/bin/pip install --quiet --disable-pip-version-check --constraint $(TOOLS) uv

.venv/main/ready: pyproject.toml $(TOOLS) | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv/main
	@$(UV) pip install --quiet --python .venv/main --constraint $(TOOLS) --editable '.[cli]' --group test
	@touch $@

# Each integration suite brings its own targets, `test-<suite>` among them.
include $(wildcard tests/integration/*/suite.mk)
