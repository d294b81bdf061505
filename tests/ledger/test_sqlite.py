import contextvars
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_fanout import FanoutProcessor, LedgerError, RevisionError
from otel_fanout._cli.main import main
from otel_fanout._ledger import writer
from otel_fanout._ledger.store import Store
from tests.ledger.processes import carrier
from tests.ledger.shared_suite import SharedLedgerSuite
from tests.ledger.suite import COMPLETE
from tests.support import APPROVAL, SDK, eventually, finish, manifest, outcome

UNAVAILABLE = ("uncertain", "ledger_unavailable")


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/ledger #1?.db"


class TestSQLite(SharedLedgerSuite):
    pass


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(writer, "WAIT", 0.5)


@contextmanager
def locked(url):
    with closing(sqlite3.connect(url[10:], isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


def test_a_locked_ledger_gives_uncertain_and_recovers_with_every_receipt(make_app, url, impatient, caplog):
    app, ids = make_app(ledger=url), [f"b{number}" for number in range(300)]
    with app.fan_out(manifest(*ids), "id") as run:
        lock = locked(url)
        lock.__enter__()
        finish(*ids)  # were each to wait, this would take minutes
        with pytest.raises(RevisionError):
            run.revise(manifest("b0", version=2, revision=APPROVAL))
    with app.fan_out(manifest("a")) as other:
        finish("a")
    assert app.processor.force_flush(50) is (SDK < (1, 42))  # or those would skip the exporters
    lock.__exit__(None, None, None)
    assert [outcome(run.verdict()), outcome(other.verdict())] == [UNAVAILABLE] * 2
    assert caplog.text.count("the ledger is unavailable") == 1
    assert app.processor.force_flush()
    with make_app(ledger=url).fan_out(manifest(*ids), "id") as run:
        pass
    assert (outcome(run.verdict()), run.verdict().manifest) == (COMPLETE, "job@1")


def test_an_outage_that_is_over_by_the_parents_end_is_not_noticed(make_app, url, impatient):
    app = make_app(ledger=url)
    with app.fan_out(manifest("a")) as run:
        with locked(url):
            finish("a")
            assert outcome(run.verdict()) == UNAVAILABLE
        eventually(lambda: run.verdict().ok)
    assert outcome(run.verdict()) == COMPLETE


def test_an_outage_does_not_keep_the_applications_exporters_from_being_flushed(make_app, url, impatient):
    app, exporter = make_app(ledger=url), InMemorySpanExporter()
    app.provider.add_span_processor(batches := BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    with app.fan_out(manifest("a")), locked(url):
        finish("a")
        app.provider.force_flush()
        eventually(exporter.get_finished_spans)
    batches.shutdown()


def test_receipts_past_the_backlog_make_the_run_uncertain(make_app, url, impatient, monkeypatch):
    monkeypatch.setattr(writer, "BACKLOG", 3)
    app = make_app(ledger=url)
    with app.fan_out(manifest(*"abcdefgh")) as run:
        with locked(url):
            finish(*"abcdefgh")
        assert app.processor.force_flush()
    assert outcome(run.verdict()) == UNAVAILABLE


def test_a_deadline_in_an_outage_is_reported_once(make_app, url, impatient):
    app = make_app(ledger=url)
    with app.fan_out(manifest("a", deadline="100ms"), "id"):
        with locked(url):
            eventually(lambda: app.verdicts)
        store = Store(url)
        with store.session():
            eventually(lambda: store.listings((), None, 1)[0].stage)
        assert [(each.state, each.outcome) for each in app.verdicts] == [("incomplete", "open")]


def test_a_span_that_ends_in_the_middle_of_a_write_does_not_wait_for_that_write(make_app, url, monkeypatch, caplog):
    """As when the collector closes a generator."""
    app, write = make_app(ledger=url), Store.write
    with app.fan_out(manifest("a", "b", proof="status")) as run:
        spans = [app.tracer.start_span(id, attributes={"fanout.branch.id": id}) for id in "ab"]
        monkeypatch.setattr(Store, "write", lambda *given: (spans and spans.pop().end(), write(*given)))
        spans.pop().end()
    assert (outcome(run.verdict()), caplog.text) == (COMPLETE, "")


def test_a_full_ledger(make_app, url, impatient):
    app = make_app(ledger=url)
    store = app.processor._registry.ledger._store
    connect, full = store.database.connect, True

    def limited(**options):
        connection = connect(**options)
        connection.execute(f"PRAGMA max_page_count = {1 if full else 10**6}")
        return connection

    store.database.connect = limited
    app.processor._registry.ledger.close()
    ids = [f"b{number}" for number in range(60)]
    with app.fan_out(manifest(*ids), "id") as run:
        finish(*ids)
    assert outcome(run.verdict()) == UNAVAILABLE
    assert "full" in run.verdict().summary
    full = False
    eventually(lambda: app.processor._registry.ledger.flush(1))
    with app.fan_out(manifest(*ids), "id") as run:
        pass
    assert outcome(run.verdict()) == COMPLETE


def test_a_span_that_starts_while_another_thread_freezes_the_run_carries_it_to_workers(make_app, url, monkeypatch):
    app, write, freezing, starting = make_app(ledger=url), Store.write, threading.Event(), threading.Event()

    def slow_write(*given):
        freezing.set()
        starting.wait()
        time.sleep(0.05)
        write(*given)

    monkeypatch.setattr(Store, "write", slow_write)
    with app.span("parent") as parent, ThreadPoolExecutor(1) as pool:
        parent.set_attribute("fanout.manifest", manifest("a").to_json())
        pool.submit(contextvars.copy_context().run, finish, "a")
        freezing.wait()
        starting.set()
        with app.span("enqueue"):
            assert "fanout=" in carrier()["tracestate"]


def test_concurrent_writers_share_commits(make_app, url, monkeypatch):
    app, commits, write = make_app(ledger=url), [], Store.write
    monkeypatch.setattr(
        Store, "write", lambda self, steps, *rest: (commits.append(len(steps)), write(self, steps, *rest))
    )
    ids, barrier = [str(number) for number in range(8)], threading.Barrier(8)
    with app.fan_out(manifest(*ids, proof="status")) as run, ThreadPoolExecutor(8) as pool:
        with locked(url):
            tasks = [pool.submit(run.branch(id)(barrier.wait)) for id in ids]
            eventually(lambda: max(commits) >= 7)
        for task in tasks:
            task.result()
    assert outcome(run.verdict()) == COMPLETE


def test_a_ledger_of_schema_version_1_opens_whole(make_app, tmp_path, capsys):
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / "data" / "ledger-v1.sql").read_text())
    url = f"sqlite:///{tmp_path}/old.db"
    assert main(["show", "finished", "--ledger", url]) == 0
    assert "revised to version 2" in capsys.readouterr().out
    with make_app(ledger=url).fan_out(manifest("a", "b", deadline="25000d"), "suspended") as run:
        finish("b")
    assert outcome(run.verdict()) == COMPLETE


@pytest.mark.parametrize(
    "form",
    ["sqlite:///{}?timeout=30", "sqlite+aiosqlite:///{}", "sqlite+pysqlite:///{}?check_same_thread=false&timeout=5"],
)
def test_a_url_in_sqlalchemys_form_names_the_same_file(make_app, tmp_path, form):
    with make_app(ledger=form.format(tmp_path / "runs.db")).fan_out(manifest("a"), "id"):
        finish("a")
    assert main(["show", "id", "--ledger", f"sqlite:///{tmp_path}/runs.db"]) == 0
    assert not list(tmp_path.glob("*=*"))


def test_a_ledger_with_options_in_its_file_name_stays_in_use(make_app, tmp_path, caplog):
    with closing(sqlite3.connect(tmp_path / "runs.db?timeout=30")) as connection:
        connection.executescript((Path(__file__).parents[1] / "data" / "ledger-v1.sql").read_text())
    app = make_app(ledger=f"sqlite:///{tmp_path}/runs.db?timeout=30")
    with app.fan_out(manifest("a", "b", deadline="25000d"), "suspended"):
        finish("b")
    assert app.last == COMPLETE
    assert "options in its name" in caplog.text
    assert not (tmp_path / "runs.db").exists()


@pytest.mark.parametrize(
    "bad",
    [
        "redis://user:hunter2@host",
        "ledger.db",
        "sqlite://ledger.db",
        "sqlite:///:memory:",
        "sqlite:///:memory:?timeout=1",
        "sqlite:///ledger.db?mode=ro",
        "sqlite:///ledger.db?timeout=1&key=hunter2",
        "sqlite:///no/such/l.db",
    ],
)
def test_a_bad_url_raises_at_start_up(bad):
    with pytest.raises(LedgerError, match="sqlite:///") as raised:
        FanoutProcessor(ledger=bad)
    assert "hunter2" not in str(raised.value)


def test_the_commands_neither_create_a_ledger_nor_touch_another_file(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Without --ledger, the command opens the receiver's file in the working directory.
    shutil.copy(__file__, tmp_path / "text.db")
    sqlite3.connect(tmp_path / "empty.db").close()
    for name in ("absent.db", "text.db", "empty.db"):
        assert main(["runs", "--ledger", f"sqlite:///{tmp_path}/{name}"]) == 2
        assert name in capsys.readouterr().err
    assert main(["runs"]) == 2
    assert sorted(file.name for file in tmp_path.iterdir()) == ["empty.db", "text.db"]
