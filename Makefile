# Every target sets up what it needs under .venv/, given only Python and make.
PYTHON ?= python3
UV := .venv/uv/bin/uv
BIN := .venv/main/bin

.PHONY: demo test lint bench schema
.DELETE_ON_ERROR:

demo: .venv/main/ready
	@$(BIN)/otel-fanout demo

test: .venv/main/ready
	$(BIN)/pytest

lint: .venv/main/ready
	$(UV) pip install --quiet --python .venv/main --group lint --editable '.[postgres]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schema: .venv/main/ready
	$(BIN)/otel-fanout schema > manifests/manifest.schema.json

$(UV):
	@$(PYTHON) -m venv .venv/uv
	@.venv/uv/bin/pip install --quiet --disable-pip-version-check uv

.venv/main/ready: pyproject.toml | $(UV)
	@$(UV) venv --quiet --allow-existing --python "$$($(PYTHON) -c 'import sys; print(sys.executable)')" .venv/main
	@$(UV) pip install --quiet --python .venv/main --editable '.[cli]' --group test
	@touch $@

# Each integration suite brings its own targets, `test-<suite>` among them.
include $(wildcard tests/integration/*/suite.mk)
