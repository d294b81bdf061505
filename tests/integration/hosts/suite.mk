# Hosts that are easy to harm: gevent, eventlet, gunicorn, FastAPI, Temporal and event loops. Needs micromamba.
.PHONY: test-hosts

test-hosts: .venv/hosts/ready .venv/temporal/bin/temporal ledger-servers
	.venv/hosts/bin/pytest tests/integration/hosts

.venv/hosts/ready: pyproject.toml tests/integration/hosts/suite.mk | $(UV)
	$(UV) venv --quiet --allow-existing .venv/hosts
	$(UV) pip install --quiet --python .venv/hosts --editable '.[cli,postgres]' --group test \
		gevent eventlet gunicorn temporalio fastapi uvicorn 'opentelemetry-distro>=0.51b0'
	touch $@

.venv/temporal/bin/temporal:
	micromamba create --quiet --yes --prefix $(abspath .venv/temporal) --override-channels --channel conda-forge temporalio-cli
