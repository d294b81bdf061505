# Hosts that are easy to harm: gevent, eventlet, gunicorn, Temporal and event loops.
.PHONY: test-hosts

test-hosts: .venv/hosts/ready ledger-servers
	.venv/hosts/bin/pytest tests/integration/hosts

.venv/hosts/ready: pyproject.toml tests/integration/hosts/suite.mk | $(UV)
	$(UV) venv --quiet --allow-existing .venv/hosts
	$(UV) pip install --quiet --python .venv/hosts --editable '.[cli,postgres]' --group test \
		gevent eventlet gunicorn temporalio opentelemetry-distro
	touch $@
