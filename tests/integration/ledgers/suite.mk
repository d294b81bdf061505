# The ledger suite on PostgreSQL, also behind PgBouncer, Celery with Redis, and processes that are killed.
.PHONY: test-ledgers ledger-servers

test-ledgers: .venv/ledgers/ready ledger-servers
	.venv/ledgers/bin/pytest tests/integration/ledgers

ledger-servers:
	@ls /usr/lib/postgresql/*/bin/initdb /usr/sbin/pgbouncer >/dev/null 2>&1 && command -v redis-server >/dev/null || { \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends postgresql pgbouncer redis-server; }

.venv/ledgers/ready: pyproject.toml tests/integration/ledgers/suite.mk | $(UV)
	$(UV) venv --quiet --allow-existing .venv/ledgers
	$(UV) pip install --quiet --python .venv/ledgers --editable '.[cli,postgres]' --group test 'celery[redis]' opentelemetry-instrumentation-celery
	touch $@
