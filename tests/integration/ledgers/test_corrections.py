"""A worker is cut off from the ledger, and what it knows arrives after the parent's final verdict."""

import json
import threading
from contextlib import contextmanager, suppress

import pytest
from opentelemetry import context, propagate

from otel_fanout import branch, verify
from otel_fanout._cli.main import main
from otel_fanout._ledger import writer
from tests.integration.ledgers.servers import relay
from tests.ledger.processes import foreign_carrier
from tests.ledger.suite import COMPLETE
from tests.support import eventually, finish, logs, manifest, outcome


@pytest.fixture
def connected():
    event = threading.Event()
    event.set()
    yield event
    event.set()


@pytest.fixture
def far(postgres, url, connected):
    with relay(postgres, before_request=connected.wait) as port:
        yield url.replace(f":{postgres.port}/", f":{port}/")


@contextmanager
def serving(worker, headers):
    with worker.span("task", context=propagate.extract(headers, context.Context())):
        yield


@contextmanager
def cut_off(connected, monkeypatch):
    connected.clear()
    with monkeypatch.context() as patch:
        patch.setattr(writer, "WAIT", 0.1)
        patch.setattr(writer, "WAIT_WHILE_DOWN", 0)
        yield


def failed_call():
    with suppress(OSError), branch("a"):
        raise OSError("no route")


def said(url, capsys):
    """By `runs`, by `runs --state` and by `show`."""

    def command(*arguments):
        main([*arguments, "--ledger", url, "--format", "json"])
        return json.loads(capsys.readouterr().out)

    (listed,), (shown,) = command("runs"), command("show", "id")["runs"]
    return [(run["state"], run["reason"]) for run in (listed, *command("runs", "--state", listed["state"]), shown)]


@pytest.mark.parametrize("knows_the_manifest", [False, True])
@pytest.mark.parametrize(
    ("late", "corrected"),
    [
        (failed_call, ("uncertain", "conflicting_receipts")),
        (lambda: verify("a", False), ("unverified", "check_failed")),
    ],
)
def test_a_late_failure_corrects_the_verdict_once(
    make_app, url, far, connected, monkeypatch, capsys, late, corrected, knows_the_manifest
):
    provider, events = logs()
    parent, worker = make_app(ledger=url), make_app(ledger=far, logger_provider=provider)
    with parent.fan_out(manifest("a"), "id"):
        finish("a")
        if knows_the_manifest:
            with serving(worker, foreign_carrier()):
                pass
        with cut_off(connected, monkeypatch), serving(worker, foreign_carrier()):
            late()
    assert said(url, capsys) == [parent.last] * 3 == [COMPLETE] * 3
    connected.set()
    eventually(lambda: worker.verdicts)
    assert worker.processor.force_flush()
    assert [(outcome(verdict), verdict.corrected) for verdict in worker.verdicts] == [(corrected, True)]
    assert [event.attributes["fanout.run.corrected"] for event in events] == [True]
    assert said(url, capsys) == [corrected] * 3


def test_a_late_success_corrects_a_false_alarm(make_app, url, far, connected, monkeypatch, capsys):
    parent, worker = make_app(ledger=url), make_app(ledger=far)
    with parent.fan_out(manifest("a"), "id"), cut_off(connected, monkeypatch), serving(worker, foreign_carrier()):
        finish("a")
    assert parent.last == ("false_complete", "required_missing")
    connected.set()
    eventually(lambda: worker.verdicts)
    assert said(url, capsys) == [worker.last] * 3 == [COMPLETE] * 3


def test_a_failure_after_the_parents_end_corrects_nothing(make_app, url, capsys):
    parent, worker = make_app(ledger=url), make_app(ledger=url)
    with parent.fan_out(manifest("a"), "id"):
        finish("a")
        headers = foreign_carrier()
    with serving(worker, headers):
        failed_call()
    assert worker.processor.force_flush()
    assert (worker.verdicts, said(url, capsys)) == ([], [COMPLETE] * 3)


def test_more_runs_than_one_read_holds_are_all_corrected(make_app, url, far, connected, monkeypatch):
    parent, worker = make_app(ledger=url), make_app(ledger=far)
    for _ in range(70):
        with parent.fan_out(manifest("a")):
            finish("a")
            with cut_off(connected, monkeypatch), serving(worker, foreign_carrier()):
                verify("a", False)
    connected.set()
    eventually(lambda: len(worker.verdicts) == 70)
    assert len({verdict.run_id for verdict in worker.verdicts}) == 70
