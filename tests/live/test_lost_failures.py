"""A failure or a failed check never vanishes, in whatever way ordinary Python brings it."""

import asyncio
import logging
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import Link, StatusCode

from otel_fanout import attest, branch, verify
from otel_fanout._live.api import evidence
from otel_fanout._model import limits
from otel_fanout.testing import check
from tests.support import (
    document,
    finish,
    lines_run,
    manifest,
    no_context,
    outcome,
    raw_span,
    resource_spans,
    tool_attributes,
)

COMPLETE, FAILED, LOST = ("complete", "covered"), ("incomplete", "required_failed"), ("uncertain", "context_lost")
EACH = manifest({"id": "a", "authority": "each"}, proof="status")


@pytest.mark.parametrize("proof", ["verified", "status"])
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        *((false, "check_failed") for false in (False, None, 0, "", [], numpy.float64(0.2) > 0.8)),
        *((true, "covered") for true in (True, numpy.float64(0.9) > 0.8)),
        *((odd, "missing_check") for odd in (re.match("a", "a"), 1, "no", numpy.array([True, False]))),
    ],
    ids=repr,
)
def test_a_second_check_beside_one_that_passed(app, proof, result, reason):
    with app.fan_out(manifest("a", proof=proof)):
        finish("a")
        verify("a", result)
    with app.fan_out(manifest("a", proof=proof)), branch("a"):
        attest("first", verified=False if result is None else result)
        attest("second", verified=True)
    assert [each[1] for each in app.replayed()] == [each.reason for each in app.verdicts] == [reason] * 2


def fail_in_a_branch(app):
    with suppress(OSError), branch("a"):
        raise OSError


def fail_a_tools_check(app):
    with app.tool("a"):
        attest("x", verified=False)


@pytest.mark.parametrize("lose", [lambda app: verify("a", False), fail_in_a_branch, fail_a_tools_check])
def test_a_failure_without_context_reaches_the_open_runs_that_have_its_branch(app, lose):
    with app.fan_out(manifest("b", name="other")) as other:
        finish("b")
        with no_context(), app.fan_out(manifest("a")) as run, ThreadPoolExecutor() as pool:
            finish("a")
            pool.submit(lose, app).result()
    assert (outcome(run.verdict()), outcome(other.verdict())) == (LOST, COMPLETE)
    assert "copy_context" in run.verdict().summary
    assert sorted(app.replayed()) == [COMPLETE, LOST]


@pytest.mark.parametrize("durable", [False, True])
def test_it_is_not_forgotten_when_the_run_is_resumed(make_app, tmp_path, durable):
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db" if durable else None)
    with app.fan_out(manifest("a")) as run:
        finish("a")
        with no_context():
            verify("a", False)
        run.suspend()
    with app.fan_out(manifest("a"), run.id):
        pass
    assert app.last == LOST


@pytest.mark.parametrize(("passed", "expected"), [(True, COMPLETE), (False, LOST)])
def test_an_attest_that_reaches_no_span_is_logged_once_and_its_failure_counts(app, caplog, passed, expected):
    evidence._say_that_the_context_is_lost.cache_clear()
    with app.fan_out(manifest("a", proof="status")), app.tool("a"), no_context():
        for _ in range(3):
            attest("x", verified=passed)
    (record,) = (each for each in caplog.records if each.levelno == logging.WARNING)
    assert ("copy_context" in record.getMessage(), app.last) == (True, expected)


def test_a_root_span_that_failed_is_found_in_a_file_too():
    spans = [
        raw_span(1, None, "run", 1, 100, {"fanout.manifest": "job"}),
        raw_span(2, 1, "a", 2, 3, tool_attributes("a")),
    ]
    for start, expected in ((50, "context_lost"), (150, "covered")):
        orphan = raw_span(3, None, "a", start, start + 1, tool_attributes("a"), trace_id=2, status={"code": 2})
        assert [run["reason"] for run in check(document(*spans, orphan), manifests=EACH)["runs"]] == [expected]


def test_a_span_that_is_ended_in_finally(app):
    with app.fan_out(EACH), suppress(OSError):
        span = app.tracer.start_span("work", attributes={"fanout.branch.id": "a"})
        try:
            raise OSError
        finally:
            span.end()
    assert app.replayed() == [app.last] == [FAILED]


def test_one_branch_object_in_several_tasks(app):
    shared, released = branch("a"), [asyncio.Event() for _ in range(3)]

    async def call(number):
        with shared:
            await released[number].wait()
            if number == 1:
                raise OSError

    async def main():
        with app.fan_out(EACH):
            tasks = [asyncio.create_task(call(number)) for number in range(3)]
            await asyncio.sleep(0)
            for number in (0, 2, 1):
                released[number].set()
                await asyncio.wait([tasks[number]])
            tasks[1].exception()

    asyncio.run(main())
    assert app.last == FAILED
    assert [attempt.failed for attempt in app.verdicts[0].branches[0].attempts] == [False, True, False]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="older tasks do not count their cancellations")
@pytest.mark.parametrize(("then", "expected"), [("nothing", FAILED), ("attests", COMPLETE), ("timeout", COMPLETE)])
def test_a_cancellation_that_is_swallowed_inside_the_span(app, then, expected):
    async def step():
        with app.tool("a"):
            with suppress(asyncio.CancelledError, TimeoutError):
                async with asyncio.timeout(0 if then == "timeout" else 60):
                    await asyncio.sleep(60)
            if then == "attests":
                attest("fallback", verified=True)

    async def main():
        with app.fan_out(EACH):
            task = asyncio.create_task(step())
            await asyncio.sleep(0)
            if then != "timeout":
                task.cancel()
            await task

    asyncio.run(main())
    assert app.replayed() == [app.last] == [expected]


def test_a_span_keeps_its_identity_when_its_attributes_are_evicted(make_app):
    app = make_app(provider=TracerProvider(span_limits=SpanLimits(max_span_attributes=8), shutdown_on_exit=False))
    with app.fan_out(EACH):
        finish("a")
        with suppress(OSError), app.span("work", tool_attributes("a")) as span:
            span.set_attributes({f"message.{number}": "text" for number in range(20)})
            raise OSError
    assert app.replayed() == [app.last] == [FAILED]


@pytest.mark.parametrize(
    ("name", "code", "reason"),
    [("execute_tool a", 2, "required_failed"), ("work", 2, "trace_broken"), ("work", 0, "covered")],
)
def test_a_replay_heeds_dropped_attributes(name, code, reason):
    spans = [
        raw_span(1, None, "run", 1, 100, {"fanout.manifest": "job"}),
        raw_span(2, 1, "a", 2, 3, tool_attributes("a")),
        raw_span(3, 1, name, 4, 5, status={"code": code}, droppedAttributesCount=4),
    ]
    assert check(document(*spans), manifests=EACH)["runs"][0]["reason"] == reason


@pytest.mark.parametrize(("code", "expected"), [(0, COMPLETE), (None, COMPLETE), (1, ("incomplete", "parent_failed"))])
def test_a_script_that_exits_inside_its_run(app, code, expected):
    with suppress(SystemExit), app.fan_out(manifest("a")):
        finish("a")
        sys.exit(code)
    assert app.replayed() == [app.last] == [expected]


def test_a_loop_that_has_closed_does_not_count_as_stalled(app):
    async def plan():
        with app.span("chat"):
            await asyncio.sleep(0)

    with app.fan_out(manifest("a", "b", proof="status", overlap=[{"name": "both", "min_peak": 2}])):
        asyncio.run(plan())
        spans = [app.tracer.start_span(name, attributes=tool_attributes(name)) for name in "ab"]
        time.sleep(0.05)
        for span in spans:
            span.end()
    assert app.verdicts[0].status == "pass"


@pytest.mark.parametrize(("linked_runs", "covered"), [(1, 1), (2, 0)])
def test_a_span_that_links_to_two_runs_belongs_to_neither(app, linked_runs, covered):
    with app.fan_out(EACH) as one, no_context(), app.fan_out(EACH) as other, no_context():
        links = [Link(run.span.get_span_context()) for run in (one, other)[:linked_runs]]
        with app.span("consume", links=links), app.tool("a"):
            pass
    assert sum(verdict.ok for verdict in app.verdicts) == app.replayed().count(COMPLETE) == covered


def test_a_run_without_any_tool_says_so_and_lists_its_spans(app):
    with app.fan_out(manifest("search")), app.span("search_the_web"):
        pass
    assert "no tool or agent was recognized in this run (its spans are 'search_the_web')" in app.verdicts[0].summary


@pytest.mark.parametrize("ledger", [None, "memory", "sqlite"])
def test_a_failure_that_is_recorded_after_the_final_verdict_corrects_it(make_app, tmp_path, ledger):
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db" if ledger == "sqlite" else None)
    with app.fan_out(EACH, ledger) as run:
        finish("a")
        then = time.time_ns()
    for start in (time.time_ns(), then, then):
        late = app.tracer.start_span(
            "a", trace.set_span_in_context(run.span), attributes=tool_attributes("a"), start_time=start
        )
        late.set_status(StatusCode.ERROR)
        late.end(start)
    assert [(*outcome(each), each.corrected) for each in app.verdicts] == [(*COMPLETE, False), (*FAILED, True)]
    assert run.verdict() is app.verdicts[1]


def test_a_lost_call_puts_only_runs_of_its_own_process_in_doubt():
    parent = raw_span(1, None, "p", 10, 99, {"fanout.manifest": EACH.to_json()})
    run = resource_spans([parent, raw_span(2, 1, "a", 20, 30, tool_attributes("a"))], resource={"process.pid": 1})
    lost = raw_span(3, None, "a", 40, 50, tool_attributes("a"), trace_id=2, status={"code": 2})
    inputs = [{"resourceSpans": [run, resource_spans([lost], resource={"process.pid": pid})]} for pid in (1, 2)]
    assert [check(each)["runs"][0]["reason"] for each in inputs] == ["context_lost", "covered"]


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("name", ["unrelated", "a"])
def test_a_span_outside_any_run_costs_the_same_however_many_runs_are_open(make_app, name, fails):
    def cost_beside(open_runs):
        app, parents = make_app(), []
        for number in range(open_runs):
            own = [{"id": f"t{number}", "expect": "result.ok"}, {"id": "s", "span": f"step {number}"}]
            given = manifest({"id": "a", "key": "args.k", "items": [number], "expect": "result.ok"}, *own)
            parents.append(app.tracer.start_span("parent", attributes={"fanout.manifest": given.to_json()}))

        def one_span():
            with app.tool(name) as span:
                span.set_status(StatusCode.ERROR if fails else StatusCode.OK)

        one_span()
        # A collection of garbage would add lines of its own to one of the counts.
        return min(lines_run(one_span) for _ in range(3))

    assert cost_beside(100) == cost_beside(2)


def test_more_kinds_of_lost_failure_than_are_kept_leave_the_run_in_doubt(app, monkeypatch):
    monkeypatch.setattr(limits, "LOST_CALL_KINDS", 4)
    with app.fan_out(EACH):
        finish("a")
        for name in ("a", "b", "c", "d", "e"):
            with no_context(), app.tool(name) as span:
                span.set_status(StatusCode.ERROR)
    with app.fan_out(EACH):
        finish("a")
    assert [each.reason for each in app.verdicts] == ["limit_exceeded", "covered"]


def test_a_late_span_that_changes_only_the_overlap_is_a_correction(app):
    given = manifest({"id": "a", "authority": "first_success"}, proof="status", overlap=[{"name": "g", "max_peak": 1}])
    with app.fan_out(given):
        slow = app.tracer.start_span("a", attributes=tool_attributes("a"))
        with app.tool("a"):
            pass
        over = time.time_ns()
    slow.end(over)
    found = [(each.state, each.overlap.status, each.corrected) for each in app.verdicts]
    assert found == [("complete", "inconclusive", False), ("complete", "fail", True)]


def test_a_linked_span_with_the_id_of_another_hides_nothing():
    parent = raw_span(1, None, "p", 10, 99, {"fanout.manifest": EACH.to_json()})
    link = {"traceId": f"{1:032x}", "spanId": f"{1:016x}"}
    twin = raw_span(2, None, "a", 20, 30, tool_attributes("a"), trace_id=2, links=[link], status={"code": 2})
    (run,) = check(document(parent, raw_span(2, 1, "a", 20, 30, tool_attributes("a")), twin))["runs"]
    assert run["reason"] == "required_failed"
