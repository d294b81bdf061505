# Jaeger, MLflow, Phoenix and Prometheus, for real. Needs Linux, root (apt-get, a network namespace) and micromamba.
BACKENDS := .venv/backends
# No server can be reached from outside, and none can reach out: loopback is the namespace's only interface.
ISOLATED := unshare --net sh -c 'ip link set lo up && exec "$$@"' -
WITH_BACKENDS := PATH="$(abspath $(BACKENDS)/programs):$$PATH" $(ISOLATED)
APT_INSTALL := DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends

.PHONY: test-backends screenshot backends

test-backends: backends
	$(WITH_BACKENDS) $(BACKENDS)/tests/bin/pytest tests/integration/backends

screenshot: backends
	command -v chromium >/dev/null || { apt-get update -qq && $(APT_INSTALL) chromium >/dev/null; }
	$(UV) pip install --quiet --python $(BACKENDS)/tests playwright
	$(WITH_BACKENDS) $(BACKENDS)/tests/bin/python -m tests.integration.backends.screenshot docs/images

backends: $(addprefix $(BACKENDS)/,tests/ready programs/phoenix programs/mlflow programs/jaeger-all-in-one programs/prometheus)
	@command -v ip >/dev/null || { apt-get update -qq && $(APT_INSTALL) iproute2 >/dev/null; }

$(BACKENDS)/tests/ready: pyproject.toml tests/integration/backends/suite.mk | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[cli]' --group test opentelemetry-exporter-otlp-proto-grpc \
		opentelemetry-exporter-zipkin-json opentelemetry-exporter-prometheus jaeger-client six
	@touch $@

# Phoenix does not start with a later SDK, so it has an environment of its own.
$(BACKENDS)/programs/phoenix: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(BACKENDS)/phoenix
	$(UV) pip install --quiet --python $(BACKENDS)/phoenix 'arize-phoenix==20.*' 'opentelemetry-sdk<1.46'
	@mkdir -p $(@D) && ln -sf ../phoenix/bin/phoenix $@

$(BACKENDS)/programs/mlflow: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(BACKENDS)/mlflow
	$(UV) pip install --quiet --python $(BACKENDS)/mlflow 'mlflow==3.*'
	@mkdir -p $(@D) && ln -sf ../mlflow/bin/mlflow $@

# This is the latest build that conda-forge or Debian has.
$(BACKENDS)/programs/jaeger-all-in-one:
	micromamba create --quiet --yes --prefix $(abspath $(BACKENDS)/jaeger) --override-channels --channel conda-forge \
		jaeger-all-in-one=1.31
	@mkdir -p $(@D) && ln -sf ../jaeger/bin/jaeger-all-in-one $@

# Unpacked, since installing it would start a server on every interface. Debian 12 has no package for promtool alone.
$(BACKENDS)/programs/prometheus:
	mkdir -p $(@D) $(BACKENDS)/prometheus
	apt-get update -qq
	cd $(BACKENDS)/prometheus && apt-get -qq -o APT::Sandbox::User=root download \
		$$(apt-cache search --names-only '^prom(etheus|tool)$$' | cut -d' ' -f1) \
		&& for package in *.deb; do dpkg-deb --extract $$package . && rm $$package; done
	@ln -sf ../prometheus/usr/bin/promtool ../prometheus/usr/bin/prometheus $(@D)

# The tutorial runs in Phoenix's environment, after its own `pip install`.
.PHONY: tutorial-packages
test-backends: tutorial-packages
tutorial-packages: $(BACKENDS)/programs/phoenix
	$(UV) $(shell grep '^pip install' docs/tutorial.md) --quiet --python $(BACKENDS)/phoenix --reinstall-package otel-fanout
