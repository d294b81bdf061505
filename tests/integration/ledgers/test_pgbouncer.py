"""Behind PgBouncer in transaction mode, each transaction may get another session."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from otel_fanout._cli.main import main
from tests.integration.ledgers.servers import pgbouncer
from tests.ledger.suite import COMPLETE
from tests.support import finish, manifest, outcome


@pytest.fixture
def pooled(postgres, url):
    with pgbouncer(postgres) as port:
        yield url.replace(f":{postgres.port}/", f":{port}/")


def test_many_processors_share_two_sessions_without_an_error(make_app, postgres, pooled, caplog):
    def serve(app):
        for _ in range(40):
            with app.fan_out(manifest("a", "b")) as run:
                finish("a")
                assert run.verdict().missing == ("b",)
                finish("b")
        return [outcome(verdict) for verdict in app.verdicts]

    logged = len(postgres.log)
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(serve, [make_app(ledger=pooled) for _ in range(5)])) == [[COMPLETE] * 40] * 5
    assert main(["runs", "--ledger", pooled]) == main(["prune", "--older-than", "0s", "--ledger", pooled]) == 0
    assert "ERROR" not in postgres.log[logged:]
    assert "unavailable" not in caplog.text


def test_nothing_is_left_in_a_session_for_its_next_user(make_app, pooled):
    app = make_app(ledger=pooled)
    for _ in range(10):
        with app.fan_out(manifest("a")):
            finish("a")
    app.processor.shutdown()
    left = (
        "SELECT (SELECT count(*) FROM pg_prepared_statements), current_setting('synchronous_commit'),"
        " (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory')"
    )
    with psycopg.connect(pooled) as one, psycopg.connect(pooled) as other:
        assert [each.execute(left).fetchone() for each in (one, other)] == [(0, "on", 0)] * 2
