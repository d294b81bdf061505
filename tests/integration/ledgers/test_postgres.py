import json
import logging
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from otel_fanout import FanoutProcessor, LedgerError
from otel_fanout._cli.main import main
from otel_fanout._ledger.store import Store, row_of
from otel_fanout._model.history import run_key
from otel_fanout._model.record import SpanRecord
from tests.integration.ledgers.servers import PASSWORD, free_port
from tests.ledger import released
from tests.ledger.shared_suite import SharedLedgerSuite
from tests.ledger.suite import COMPLETE
from tests.support import eventually, finish, manifest, outcome

UNAVAILABLE = ("uncertain", "ledger_unavailable")


class TestPostgreSQL(SharedLedgerSuite):
    pass


def test_a_ledger_of_the_first_release_is_listed_shown_and_resumed_as_it_was(url):
    with psycopg.connect(url) as connection:
        connection.execute((released.DATA / "postgresql.sql").read_text())
    assert released.said_of_ledger(url) == json.loads((released.DATA / "ledger-verdicts.json").read_text())


def test_a_restart_in_mid_run_loses_nothing(make_app, postgres, url):
    app = make_app(ledger=url)
    with app.fan_out(manifest("a", "b", "c"), "id") as run:
        finish("a")
        postgres.stop()
        finish("b")
        assert outcome(run.verdict()) == UNAVAILABLE
        postgres.start()
        eventually(app.processor.force_flush)
        finish("c")
        run.suspend()
    with make_app(ledger=url).fan_out(manifest("a", "b", "c"), "id") as run:
        pass
    assert outcome(run.verdict()) == COMPLETE


@pytest.mark.parametrize("whole_server", [False, True])
def test_a_hang_holds_the_application_up_only_once(make_app, postgres, url, whole_server):
    app, ids = make_app(ledger=url), [str(number) for number in range(300)]
    with psycopg.connect(url) as connection:
        query = (
            "SELECT pid FROM pg_stat_activity WHERE application_name = 'otel-fanout' AND datname = current_database()"
        )
        ((backend,),) = connection.execute(query).fetchall()
    hung = [backend, postgres.pid] if whole_server else [backend]
    try:
        with app.fan_out(manifest(*ids)) as run:
            for process in hung:
                os.kill(process, signal.SIGSTOP)
            finish(*ids)  # were each to wait, this would take ten minutes
    finally:
        for process in hung:
            os.kill(process, signal.SIGCONT)
    # A single connection that hangs is replaced, which takes half of a caller's patience.
    assert outcome(run.verdict()) in ([UNAVAILABLE] if whole_server else [COMPLETE, UNAVAILABLE])
    eventually(app.processor.force_flush)
    with app.fan_out(manifest("a")) as run:
        finish("a")
    assert outcome(run.verdict()) == COMPLETE


def test_a_fact_that_commits_late_is_not_skipped(make_app, url):
    app = make_app(ledger=url)
    with app.fan_out(manifest("a", "b", proof="status"), "id") as run, psycopg.connect(url) as slow:
        now = time.time_ns()
        row = row_of(run_key("id"), SpanRecord(1, None, "a", now, now, tool="a"))
        slow.execute("INSERT INTO fanout_facts (run, key, body) VALUES (%s, %s, %s)", row)
        finish("b")
        assert run.verdict().missing == ("a",)
    assert outcome(run.verdict()) == COMPLETE


def test_processes_that_start_together_create_one_schema(url):
    def connect(_):
        store = Store(url)
        with store.session():
            assert store.listings((), None, 1) == []
        store.close()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(connect, range(8)))
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT version FROM fanout_schema").fetchall() == [(2,)]


@pytest.mark.parametrize("same_database", [False, True])
def test_an_open_transaction_makes_no_fact_be_read_twice(make_app, postgres, url, same_database):
    app, store = make_app(ledger=url), Store(url)
    with psycopg.connect(url if same_database else postgres.new_database()) as other, store.session():
        other.execute("CREATE TABLE orders (id INTEGER)")
        with app.fan_out(manifest("a", "b"), "id"):
            finish("a")
            first, cursor = store.read(run_key("id"), 0)
            assert first
            assert store.read(run_key("id"), cursor)[0] == []
            finish("b")
            second, _ = store.read(run_key("id"), cursor)
            assert second
            assert first + second == store.read(run_key("id"), 0)[0]
    store.close()


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+psycopg", "postgresql+psycopg2", "postgresql+asyncpg"])
def test_a_url_that_names_a_driver_is_the_same_ledger(make_app, url, scheme):
    with make_app(ledger=url.replace("postgresql", scheme, 1)).fan_out(manifest("a"), "id"):
        finish("a")
    assert main(["show", "id", "--ledger", url]) == 0


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://fanout:{password}@127.0.0.1:{closed}/db",
        "postgresql://fanout:{password}x@127.0.0.1:{port}/postgres",
        "postgresql://fanout@127.0.0.1:{port}/absent?password={password}",
        "postgresql://fanout:x@{password}@127.0.0.1:{closed}/db",
        "postgresql://fanout:1/{password}@127.0.0.1:{closed}/db",
        "postgresql://fanout:{password}%zz@127.0.0.1:{closed}/db",
        "postgresql://fanout:{password}@127.0.0.1:{closed}/db?nonsense=1",
        "postgresql+psycopg://fanout:{password}@127.0.0.1:{closed}/db",
        "postgresql+psycopg://fanout:1?{password}@127.0.0.1:{closed}/db",
    ],
)
def test_a_password_reaches_no_log_error_or_telemetry(make_app, postgres, template, caplog, capsys):
    caplog.set_level(logging.DEBUG, "otel_fanout")
    url = template.format(password=PASSWORD, port=postgres.port, closed=free_port())
    try:
        app = make_app(ledger=url)
    except LedgerError as error:
        said = repr((error, error.__cause__, error.__context__))
    else:
        with app.fan_out(manifest("a")):
            finish("a")
        assert app.last == UNAVAILABLE
        said = "".join(span.to_json() for span in app.spans)
    assert main(["runs", "--ledger", url]) == 2
    assert PASSWORD not in said + caplog.text + capsys.readouterr().err


def test_without_the_driver_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg.conninfo", None)
    with pytest.raises(LedgerError, match=r"otel-fanout\[postgres\]"):
        FanoutProcessor(ledger="postgresql://127.0.0.1/db")
