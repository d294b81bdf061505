# `otel-fanout serve` with Node, rotel, Phoenix, PostgreSQL and Chromium, in the backends suite's network namespace.
RECEIVER := .venv/receiver
NODE_BIN := $(abspath $(RECEIVER)/node/bin)
VERCEL_AI := examples/vercel_ai

.PHONY: test-receiver bench-phoenix

test-receiver: $(RECEIVER)/tests/ready $(RECEIVER)/rotel/ready $(VERCEL_AI)/node_modules .venv/backends/programs/phoenix ledger-servers
	@command -v ip >/dev/null && command -v chromium >/dev/null || \
		{ apt-get update -qq && $(APT_INSTALL) iproute2 chromium >/dev/null; }
	export PATH="$(NODE_BIN):$$PATH"; $(WITH_BACKENDS) $(RECEIVER)/tests/bin/pytest tests/integration/receiver $(ARGS)

# Phoenix listens on every interface, so this part of `make bench` needs the namespace too.
bench-phoenix: $(RECEIVER)/tests/ready backends
	$(WITH_BACKENDS) $(RECEIVER)/tests/bin/python -m benchmarks receiver_phoenix

$(RECEIVER)/tests/ready: pyproject.toml tests/integration/receiver/suite.mk | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[cli,grpc,postgres]' --group test playwright
	@touch $@

# Its program is linked against Python 3.11.
$(RECEIVER)/rotel/ready: | $(UV)
	$(UV) venv --quiet --allow-existing --python "$$(.ci/find-python 3.11)" $(@D)
	$(UV) pip install --quiet --python $(@D) rotel==0.0.1a15
	@touch $@

$(RECEIVER)/node/bin/node:
	micromamba create --quiet --yes --prefix $(abspath $(RECEIVER)/node) --override-channels --channel conda-forge \
		'nodejs>=22.18,<23'

$(VERCEL_AI)/node_modules: $(VERCEL_AI)/package-lock.json | $(RECEIVER)/node/bin/node
	cd $(VERCEL_AI) && PATH="$(NODE_BIN):$$PATH" npm ci --ignore-scripts --no-audit --no-fund
	@touch $@
