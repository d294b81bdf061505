"""When a receiver judges, corrects and forgets a run, and what it makes of spans that it may lack."""

import json
import random
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from otel_fanout._ledger import databases
from otel_fanout._model import limits
from otel_fanout._model.text import SECOND
from otel_fanout._receiver import lost_calls
from otel_fanout._receiver.polling import Poller
from otel_fanout._receiver.settings import Settings
from otel_fanout._sources.backends.base import SearchPage
from otel_fanout._sources.files import otlp_json
from otel_fanout.testing import check
from tests.receiver.serving import inline
from tests.receiver.stepping import GIVE_UP, KEEP, SETTLE, Stepped
from tests.support import document, finish, manifest, otlp

JOB = inline("a", "b", forbidden=["wipe"])
HELD = ("traces", "spans", "ties")


@pytest.fixture
def receiver():
    return Stepped(JOB)


def whole(trace, *tools, **options):
    return [*map(trace.tool, tools), trace.parent(JOB, **options)]


def poll(receiver, spans):
    receiver.intake.submit_polled(list(otlp_json.read(json.dumps(document(*spans)).encode()))).result()


def agent(trace, name, **options):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return trace.span(f"invoke_agent {name}", attributes, **options)


def test_a_run_is_judged_once_it_has_been_quiet(receiver):
    trace = receiver.trace()
    receiver.send(*whole(trace, "a"))
    receiver.wait(SETTLE * 0.75)
    receiver.send(trace.tool("b"))
    receiver.wait(SETTLE * 0.75)
    assert receiver.reasons() == []
    assert receiver.settled() == ["covered"]
    assert len(receiver.announced) == 1


def test_runs_are_judged_while_others_go_on_in_their_trace(receiver):
    trace = receiver.trace()
    for number in range(1, 10):
        start, id = number * 10_000, number * 100
        ended = [trace.tool(name, above=id, at=(start + 1, start + 2)) for name in "ab"]
        going_on = trace.tool("a", above=id + 100, at=(start + 10_001, start + 10_002))
        receiver.send(*ended, trace.parent(JOB, at=(start, start + 9), above=1, id=id), going_on)
        receiver.wait(SETTLE / 2)
    assert receiver.reasons() == ["covered"] * 8


def test_a_span_corrects_its_run_until_give_up_and_is_only_counted_after_that(receiver):
    trace = receiver.trace()
    spans = whole(trace, "a")
    receiver.send(*spans)
    receiver.wait(GIVE_UP - 1)
    receiver.send(trace.tool("b"))
    assert receiver.settled() == ["covered"]
    receiver.wait(GIVE_UP)
    assert [receiver.stored(table) for table in HELD] == [0, 0, 0]
    for late in (trace.tool("wipe"), trace.tool("a", above=77), spans[-1]):
        receiver.send(late)
        receiver.wait(GIVE_UP + 9)
        assert receiver.reasons() == ["covered"]
    assert (receiver.count("late"), [run.verdict.corrected for run in receiver.announced]) == (3, [False, True])


def test_a_span_that_is_too_late_changes_nothing_in_a_trace_that_goes_on(receiver):
    trace = receiver.trace()
    receiver.send(*whole(trace, "a", "b"))
    for _ in range(3):
        receiver.wait(GIVE_UP / 2)
        receiver.send(trace.span("other work", above=None, at=(500, 501)))
    receiver.send(trace.tool("wipe"))
    assert receiver.settled() == ["covered"]


def test_everything_is_deleted_in_the_end(receiver):
    finished, crashed, suspended, plain, lost = (receiver.trace() for _ in range(5))
    receiver.send(*whole(finished, "a"), crashed.tool("a"), plain.span("query"), lost.tool("x", above=None))
    receiver.send(suspended.parent(inline("a", deadline="30s"), "id", "suspended"))
    receiver.wait(GIVE_UP + 9)
    assert sorted(receiver.reasons()) == ["deadline_expired", "required_missing", "trace_broken"]
    receiver.wait(KEEP + GIVE_UP)
    assert {receiver.stored(table) for table in (*HELD, "verdicts", "faults", "counts")} == {0}


def test_a_parent_that_comes_after_its_spans_were_given_up_is_not_complete():
    receiver = Stepped()
    trace = receiver.trace()
    receiver.send(trace.tool("wipe"))
    receiver.wait(GIVE_UP * 3)
    receiver.send(*whole(trace, "a", "b"))
    assert receiver.settled() == ["trace_broken"]
    assert "raise --give-up" in receiver.runs()[0].verdict.summary


def test_a_long_run_keeps_its_first_spans_while_more_come(receiver):
    trace = receiver.trace()
    receiver.send(trace.tool("wipe"))
    for _ in range(5):
        receiver.wait(GIVE_UP - 5)
        receiver.send(trace.tool("a"))
    receiver.send(*whole(trace, "b"))
    assert receiver.settled() == ["forbidden_call"]


def test_under_auto_a_sub_agent_waits_for_its_lead():
    receiver = Stepped(auto=True)
    led, alone = receiver.trace(), receiver.trace()
    receiver.send(*(agent(trace, "helper", failed=True) for trace in (led, alone)))
    receiver.wait(GIVE_UP - 1)
    assert receiver.runs() == []
    receiver.send(agent(led, "lead", at=(0, 10), above=None, id=1))
    receiver.wait(SETTLE)
    assert sorted(run.agent for run in receiver.runs()) == ["helper", "lead"]
    assert [run.agent for run in receiver.runs(led)] == ["lead"]


def test_a_suspended_run_waits_until_its_deadline_across_downtime(receiver):
    first, never = receiver.trace(), receiver.trace()
    receiver.send(*whole(first, "a", run_id="one", outcome="suspended"))
    receiver.send(*whole(never, "a", run_id="two", outcome="suspended"))
    receiver.wait(KEEP * 2)
    assert [run.verdict.state for run in receiver.runs()] == ["waiting", "waiting"]
    receiver.be_down(100)
    receiver.wait(1)
    second = receiver.trace()
    receiver.send(*whole(second, "b", run_id="one"))
    assert (receiver.settled(second), receiver.runs(first)) == (["covered"], [])
    receiver.be_down(3600)
    assert receiver.settled(never) == ["deadline_expired"]
    receiver.wait(GIVE_UP)
    too_late = receiver.trace()
    receiver.send(*whole(too_late, "a", "b", run_id="two"))
    assert receiver.settled(too_late) == ["trace_broken"]


def test_the_id_of_a_forgotten_run_can_be_used_again(receiver):
    for _ in range(2):
        trace = receiver.trace()
        receiver.send(*whole(trace, "a", "b", run_id="nightly", above=99))
        assert receiver.settled(trace) == ["covered"]
        receiver.wait(GIVE_UP + 9)


@pytest.mark.parametrize("order", [1, -1])
def test_a_linked_trace_counts_whichever_comes_first(receiver, order):
    trace, consumer = receiver.trace(), receiver.trace()
    link = {"traceId": trace.hex, "spanId": f"{1:016x}"}
    for spans in [whole(trace, "a", "b"), [consumer.tool("wipe", above=None, links=[link])]][::order]:
        receiver.send(*spans)
        receiver.wait(GIVE_UP / 2)
    assert receiver.reasons() == ["forbidden_call"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("pid", "reason"), [(1, "context_lost"), (2, "covered")])
def test_a_call_that_failed_without_context_puts_runs_of_its_process_in_doubt(receiver, order, pid, reason):
    trace, stray = receiver.trace(), receiver.trace()
    requests = [(whole(trace, "a", "b"), 1), ([stray.tool("a", above=None, failed=True)], pid)]
    for spans, sender in requests[::order]:
        receiver.send(*spans, resource={"service.name": "shop", "host.name": "here", "process.pid": sender})
        receiver.wait(SETTLE * 2)
    assert receiver.reasons(trace) == [reason]


def test_a_lost_failure_that_a_flood_of_others_crowds_out_does_not_leave_the_run_complete(receiver, monkeypatch):
    monkeypatch.setitem(lost_calls._MOST_READ, lost_calls._FAILED_CALL, 2)
    trace = receiver.trace()
    strays = [receiver.trace().tool(name, above=None, failed=True) for name in ("x", "y", "z")]
    receiver.send(*strays, *whole(trace, "a", "b"))
    receiver.wait(SETTLE * 2)
    assert receiver.reasons(trace) == ["limit_exceeded"]


def test_a_flood_of_lost_failures_also_concerns_a_run_that_owes_only_requested_calls(monkeypatch):
    monkeypatch.setitem(lost_calls._MOST_READ, lost_calls._FAILED_CALL, 2)
    receiver = Stepped()
    trace = receiver.trace()
    receiver.send(*(receiver.trace().tool(name, above=None, failed=True) for name in ("x", "y", "z")))
    receiver.send(trace.tool("a"), trace.parent(inline(requested_calls=True)))
    assert receiver.settled(trace) == ["limit_exceeded"]


@pytest.mark.parametrize(
    ("branch", "reason"), [({"id": "a", "span": "execute_tool a"}, "limit_exceeded"), ("a", "covered")]
)
def test_a_flood_of_plain_failures_concerns_only_a_run_that_selects_plain_spans(monkeypatch, branch, reason):
    monkeypatch.setitem(lost_calls._MOST_READ, lost_calls._PLAIN_FAILURE, 2)
    receiver = Stepped()
    trace = receiver.trace()
    receiver.send(*(receiver.trace().span("GET /", above=None, failed=True) for _ in range(3)))
    receiver.send(trace.tool("a"), trace.parent(inline(branch)))
    assert receiver.settled(trace) == [reason]


@pytest.mark.parametrize(("result", "reason"), [("no", "context_lost"), ("yes", "covered")])
def test_a_plain_span_without_context_counts_if_it_fails_an_expectation(result, reason):
    job = inline({"id": "a", "span": "step", "expect": "result == 'yes'"})
    receiver = Stepped(job)
    trace = receiver.trace()
    receiver.send(receiver.trace().span("step", {"output.value": result}, above=None))
    receiver.wait(SETTLE * 2)
    receiver.send(trace.span("step", {"output.value": "yes"}), trace.parent(job))
    assert receiver.settled(trace) == [reason]


@pytest.mark.parametrize("branch", ["a", {"id": "a", "span": "step"}])
@pytest.mark.parametrize(("pid", "reason"), [(1, "context_lost"), (2, "required_missing")])
def test_a_run_that_lacks_only_a_call_without_context_in_its_process_raises_no_alarm(branch, pid, reason):
    job = inline(branch)
    receiver = Stepped(job)
    trace, stray = receiver.trace(), receiver.trace()
    call = stray.tool("a", above=None) if branch == "a" else stray.span("step", above=None)
    receiver.send(call, resource={"service.name": "shop", "process.pid": pid})
    receiver.send(trace.parent(job), resource={"service.name": "shop", "process.pid": 1})
    assert receiver.settled(trace) == [reason]


def resumed_by_a_processor(trace, frozen_at):
    """The call of `a` is in the trace in which the run began."""
    verdict = {"fanout.state": "complete", "fanout.reason": "covered", "fanout.proof": "status"}
    attributes = {"fanout.manifest": JOB, "fanout.run.id": "resumed", "fanout.replay.frozen_at": frozen_at}
    return [trace.tool("b"), trace.span("parent", attributes | verdict, (0, 10), None, 1)]


def test_a_run_that_began_before_the_receiver_keeps_the_verdict_of_its_processor(receiver):
    frozen_at = receiver.connection.time - 60 * SECOND
    receiver.wait(180)
    receiver.send(*resumed_by_a_processor(receiver.trace(), frozen_at))
    assert receiver.settled() == ["covered"]


@pytest.mark.parametrize(("frozen", "reason"), [(-60, "covered"), (60, "required_missing")])
def test_so_does_a_polled_run_that_began_before_the_first_poll_reaches(receiver, frozen, reason):
    since = receiver.connection.time - 3600 * SECOND
    backend = Mock(batch_size=1, search=lambda search: SearchPage([]))
    Poller(backend, since, Settings(SECOND, SECOND, SECOND), list, lambda: receiver.connection).poll()
    poll(receiver, resumed_by_a_processor(receiver.trace(), since + frozen * SECOND))
    assert receiver.settled() == [reason]


def test_a_polled_trace_is_not_refused_for_its_size_since_it_would_hold_up_all_later_ones(receiver, monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_BYTES", 100)
    poll(receiver, whole(receiver.trace(), "a", "b"))
    assert receiver.settled() == ["covered"]


@pytest.mark.parametrize(("seconds", "reason"), [(9, "covered"), (11, "trace_broken"), (GIVE_UP * 5, "trace_broken")])
def test_downtime_longer_than_senders_retry_breaks_the_runs_that_had_no_verdict(receiver, seconds, reason):
    judged, going_on, forbidden, old = (receiver.trace() for _ in range(4))
    old.origin -= 86_400 * 10**9
    receiver.send(*whole(judged, "a"))
    receiver.wait(SETTLE)
    receiver.send(*whole(going_on, "a", "b"), *whole(forbidden, "wipe"))
    receiver.be_down(seconds)
    receiver.restart(JOB)
    after = receiver.trace()
    receiver.send(*whole(after, "a", "b"), *whole(old, "a", "b"), judged.tool("a"))
    receiver.wait(SETTLE)
    assert [receiver.reasons(trace) for trace in (going_on, forbidden, after, old, judged)] == [
        [reason],
        ["forbidden_call"],
        ["covered"],
        ["covered"],
        ["required_missing"],
    ]


def test_a_run_from_before_the_ledger_is_uncertain_unless_it_was_polled(receiver):
    sent, polled = receiver.trace(), receiver.trace()
    sent.origin = polled.origin = sent.origin - 5 * 10**9
    receiver.send(*whole(sent, "a", "b"))
    body = json.dumps(document(*whole(polled, "a", "b"))).encode()
    for _ in range(2):
        receiver.intake.submit_polled(list(otlp_json.read(body))).result()
        receiver.wait(0.01)
        assert receiver.reasons(polled) == ["covered"]
        receiver.wait(GIVE_UP * 2)
    assert (receiver.reasons(sent), len(receiver.announced)) == (["trace_broken"], 2)


def test_a_refused_request_concerns_only_its_sender(receiver):
    ours, theirs = receiver.trace(), receiver.trace()
    receiver.send(*whole(ours, "a", "b"))
    receiver.send(*whole(theirs, "a", "b"), sender="other")
    receiver.wait(1)
    assert receiver.post({"resourceSpans": 1}) == receiver.post({"resourceLogs": 1}, "other", "logs") == 400
    assert (receiver.settled(ours), receiver.reasons(theirs)) == (["trace_broken"], ["covered"])


def test_spans_that_got_503_break_their_run_unless_they_are_sent_again(tmp_path, monkeypatch):
    monkeypatch.setattr(databases, "_LOCK_SECONDS", 0.01)
    receiver = Stepped(url=f"sqlite:///{tmp_path}/runs.db")
    retried, dropped = receiver.trace(), receiver.trace()
    again = retried.tool("b")
    receiver.send(*whole(retried, "a"), *whole(dropped, "a", "b"))
    with closing(sqlite3.connect(tmp_path / "runs.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert receiver.post(document(again, dropped.tool("wipe"))) == 503
    receiver.send(again)
    assert (receiver.settled(retried), receiver.reasons(dropped)) == (["covered"], ["trace_broken"])


def test_a_trace_past_the_limit_loses_its_oldest_spans_and_keeps_its_verdicts(receiver, monkeypatch):
    monkeypatch.setattr(limits, "HELD_TRACE_BYTES", 20_000)
    trace = receiver.trace()
    receiver.send(trace.tool("wipe", above=200), trace.tool("a", above=100), trace.tool("b", above=100))
    receiver.send(trace.tool("a", above=200), trace.parent(JOB, above=None, id=100))
    receiver.send(trace.parent(JOB, above=None, id=200))
    before = receiver.settled()
    receiver.send(trace.tool("wipe", above=300, at=(60_001, 60_002)))
    for _ in range(20):
        receiver.wait(1)
        receiver.send(*(trace.tool(name, above=300, at=(60_001, 60_002)) for name in "abababab"))
    receiver.send(trace.parent(JOB, at=(60_000, 60_010), id=300))
    assert sorted(receiver.settled()) == sorted([*before, "limit_exceeded"])
    assert receiver.connection.select("SELECT sum(size) FROM fanout_spans")[0][0] < 25_000


def test_too_many_tied_traces_are_refused(receiver, monkeypatch):
    monkeypatch.setattr(limits, "TIED_TRACES", 10)
    trace, other = receiver.trace(), receiver.trace()
    link = {"traceId": trace.hex, "spanId": f"{1:016x}"}
    consumers = [receiver.trace().tool("a", above=None, links=[link]) for _ in range(30)]
    receiver.send(*whole(trace, "b"), *consumers, *whole(other, "a", "b"))
    assert (receiver.settled(trace), receiver.reasons(other)) == (["limit_exceeded"], ["covered"])


@pytest.mark.faults
def test_a_fault_with_one_trace_holds_up_no_other(receiver, monkeypatch):
    def enqueue(transaction, announcements):
        assert all(each.run.trace_id != traces[3].id for each in announcements)

    traces = [receiver.trace() for _ in range(20)]
    receiver.send(*(span for trace in traces for span in whole(trace, "a", "b")))
    with monkeypatch.context() as patch:
        patch.setattr(receiver, "enqueue", enqueue)
        assert (len(receiver.settled()), receiver.reasons(traces[3])) == (19, [])
    receiver.wait(KEEP)
    assert receiver.reasons(traces[3]) == ["covered"]


def test_a_restart_with_other_manifests_changes_no_verdict(receiver):
    trace = receiver.trace()
    receiver.send(trace.tool("a"), trace.tool("b"), trace.parent("job", above=99))
    assert receiver.settled() == ["covered"]
    receiver.restart()
    receiver.wait(GIVE_UP * 2)
    assert (receiver.reasons(), len(receiver.announced)) == (["covered"], 1)


def test_the_runs_of_a_processor_on_the_same_ledger_are_listed_once(make_app, tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    receiver, app = Stepped(url=url), make_app(ledger=url)
    with app.fan_out(manifest("a", "b"), "exported"):
        finish("a")
    exported = otlp(app.spans)
    with app.fan_out(manifest("a"), "stored only"):
        finish("a")
    assert sorted(receiver.settled()) == ["covered", "required_missing"]
    assert receiver.post(exported) == 200
    assert sorted(receiver.settled()) == ["covered", "required_missing"]
    assert {run.verdict.run_id: bool(run.span_id) for run in receiver.runs()} == {
        "exported": True,
        "stored only": False,
    }


@pytest.mark.parametrize("seed", range(5))
def test_any_order_pauses_repeats_and_restarts_end_in_the_verdicts_of_check(receiver, seed):
    chance, spans = random.Random(seed), []
    for _ in range(30):
        trace = receiver.trace()
        names = chance.choices(["a", "b", "wipe", "other"], [5, 5, 1, 1], k=chance.randrange(6))
        spans += [trace.span("step", at=(0, 9), id=50), trace.parent(JOB)]
        spans += [trace.tool(name, above=chance.choice([1, 50]), failed=chance.random() < 0.2) for name in names]
    expected = {run["trace_id"]: run["reason"] for run in check(document(*spans))["runs"]}
    spans += chance.sample(spans, 30)
    chance.shuffle(spans)
    for first in range(0, len(spans), 15):
        receiver.send(*spans[first : first + 15])
        receiver.wait(chance.choice([0.1, SETTLE * 1.5]))
        if chance.random() < 0.2:
            receiver.restart(JOB)
    receiver.wait(GIVE_UP * 2)
    assert {f"{run.trace_id:032x}": run.verdict.reason for run in receiver.runs()} == expected
