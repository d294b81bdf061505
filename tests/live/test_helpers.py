import asyncio
import contextvars
import functools
import inspect
import random
import subprocess
import sys
import threading
import time
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta, timezone

import pytest
from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from otel_fanout import State, attest, branch, current_verdict, digest, fan_out, merged, verify
from tests.support import codes, finish, manifest, outcome, tool_attributes

COMPLETE = ("complete", "covered")


def test_fan_out_finds_a_provider_that_is_not_the_global_one(make_app):
    app = make_app(manifest("a"))
    with fan_out("job") as run:
        assert outcome(run.verdict()) == ("waiting", "required_missing")
        finish("a")
        assert current_verdict().state is State.READY_TO_FINALIZE
    assert run.verdict() is app.verdicts[0]
    assert (str(run.verdict().state), f"{State.WAITING}", run.verdict().run_id) == ("complete", "waiting", run.id)


def test_without_tracing_the_helpers_do_no_harm_and_the_gate_is_uncertain():
    program = """
from otel_fanout import *
with fan_out("job") as run, branch("a"), run.branch("b"):
    attest(object(), verified=True), verify("a", True), merged([1]), run.suspend()
    print(current_verdict().reason, run.verdict().state, branch("a")(lambda: 7)())
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("not_recording uncertain 7\n", "")


def test_a_gates_verdict_does_not_change_afterwards(app):
    with app.fan_out(manifest("a", "b")) as run:
        finish("a")
        before = run.verdict()
        finish("b")
        assert run.verdict()
    assert (bool(before), before.missing, before.overlap.peak) == (False, ("b",), 1)


def test_the_gate_sees_an_attempt_whose_attributes_came_after_it_last_looked(app):
    with app.fan_out(manifest("a", authority="each")) as run:
        finish("a")
        late = app.tracer.start_span("unknown so far")
        assert run.verdict().ok
        late.set_attributes(tool_attributes("a"))
        assert outcome(run.verdict()) == ("waiting", "required_missing")
        late.end()


def test_run_branch_works_from_threads_without_the_context(app):
    barrier = threading.Barrier(3)
    with app.fan_out(manifest("a", "b", "c", overlap=[{"name": "all", "min_peak": 3}])) as run:

        def work(id):
            with run.branch(id):
                barrier.wait()
                attest(id, verified=True)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, "abc"))
    assert (app.last, app.verdicts[0].overlap.status) == (COMPLETE, "pass")


def test_inside_a_semaphore_a_branch_measures_admitted_work(app):
    async def main():
        semaphore = asyncio.Semaphore(2)

        async def work(number):
            async with semaphore, branch("a"):
                await asyncio.sleep(0.01)
                attest(number, verified=True)

        async with app.fan_out(manifest({"id": "a", "authority": "each", "min_calls": 6})):
            await asyncio.gather(*map(work, range(6)))

    asyncio.run(main())
    assert (app.last, app.verdicts[0].overlap.peak) == (COMPLETE, 2)


def body(fails):
    attest("result", verified=True)
    if fails:
        raise KeyError("secret")
    return 7


async def coroutine(fails):
    await asyncio.sleep(0)
    return body(fails)


def generator(fails):
    yield (yield 1)
    yield body(fails)


async def async_generator(fails):
    yield (yield 1)
    yield body(fails)


class Awaitable:
    def __init__(self, fails):
        self.fails = fails

    def __await__(self):
        return coroutine(self.fails).__await__()


def drain(items):
    assert next(items) == 1
    assert "branch" not in trace.get_current_span().name
    assert items.send("sent") == "sent"
    return list(items)[-1]


async def drain_async(items):
    assert await anext(items) == 1
    assert "branch" not in trace.get_current_span().name
    assert await items.asend("sent") == "sent"
    return [item async for item in items][-1]


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize(
    ("function", "consume"),
    [
        (body, lambda result: result),
        (coroutine, asyncio.run),
        (functools.wraps(coroutine)(lambda fails: coroutine(fails)), asyncio.run),
        (generator, drain),
        (functools.wraps(generator)(lambda fails: generator(fails)), drain),
        (
            functools.wraps(async_generator)(lambda fails: async_generator(fails)),
            lambda items: asyncio.run(drain_async(items)),
        ),
        (lambda fails: Awaitable(fails), asyncio.run),
        (async_generator, lambda items: asyncio.run(drain_async(items))),
    ],
)
def test_a_decorated_function_is_an_attempt_until_its_work_is_done(app, function, consume, fails):
    decorated = branch("a")(function)
    with app.fan_out(manifest("a")), suppress(KeyError):
        assert consume(decorated(fails)) == 7
    assert app.last == (("incomplete", "required_failed") if fails else COMPLETE)
    assert "secret" not in "".join(span.to_json() for span in app.spans)
    for kind in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
        inspect.signature,
    ):
        assert kind(decorated) == kind(function)


def test_a_decorated_function_that_hands_back_a_future_lasts_as_long(app):
    release = threading.Event()
    with app.fan_out(manifest("a", proof="status")) as run, ThreadPoolExecutor() as pool:
        branch("a")(pool.submit)(lambda: release.wait(10) / 0)
        assert run.verdict().state == "waiting"
        release.set()
    assert app.last == ("incomplete", "required_failed")


@pytest.mark.parametrize("gate", [False, True])
@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("wait", [Future.result, lambda future: futures.wait([future])])
def test_a_future_that_is_seen_done_counts_with_what_its_callbacks_attest(app, monkeypatch, wait, passed, gate):
    monkeypatch.setattr("otel_fanout._live.state.futures.GRACE", 10)
    go, seen = threading.Event(), threading.Event()

    def late(done, context):
        seen.wait(10)
        time.sleep(0.02)
        context.run(attest, done.result(), verified=passed)

    @branch("a")
    def submit(pool):
        future, context = pool.submit(go.wait, 10), contextvars.copy_context()
        future.add_done_callback(lambda done: late(done, context))
        return future

    with ThreadPoolExecutor() as pool, app.fan_out(manifest("a")) as run:
        future = submit(pool)
        go.set()
        wait(future)
        seen.set()
        assert not gate or run.verdict().reason == ("covered" if passed else "check_failed")
    assert app.replayed() == [app.last] == [("complete", "covered") if passed else ("unverified", "check_failed")]


def test_a_callback_that_hangs_holds_up_neither_the_future_nor_the_parent(app):
    go, parent_ended = threading.Event(), threading.Event()

    @branch("a")
    def submit(pool):
        future = pool.submit(go.wait, 10)
        future.add_done_callback(lambda done: parent_ended.wait(60))
        return future

    with ThreadPoolExecutor() as pool:
        with app.fan_out(manifest("a", proof="status")):
            future = submit(pool)
            go.set()
            future.result()
        parent_ended.set()
    assert app.replayed() == [app.last] == [("false_complete", "required_missing")]


def test_a_runs_branch_keeps_to_its_provider_under_the_context_of_a_span_that_is_gone(app, make_app):
    other, carrier = make_app(), {}
    with app.fan_out(manifest("a", proof="status")) as run:
        with app.span("enqueue"):
            propagate.inject(carrier)
        with trace.use_span(trace.get_current_span(propagate.extract(carrier))), run.branch("a"):
            pass
    assert (app.replayed(), other.spans) == ([("complete", "covered")], [])


def test_a_future_that_is_cancelled_in_the_queue_has_failed(app):
    go = threading.Event()
    with ThreadPoolExecutor(1) as pool, app.fan_out(manifest("a", proof="status")):
        pool.submit(go.wait, 10)
        assert branch("a")(pool.submit)(print).cancel()
        go.set()
    assert app.last == ("incomplete", "required_failed")


def test_a_generator_that_is_dropped_half_way_has_failed(app):
    with app.fan_out(manifest("a", proof="status")):
        items = branch("a")(generator)(False)
        next(items)
        items.close()
    assert app.last == ("incomplete", "required_failed")


def attested(app, *calls):
    with app.fan_out(manifest("a")), app.tool("a"):
        for evidence, options in calls:
            attest(evidence, **options)
    return app.verdicts[0].reason


NOW = datetime.now(timezone.utc)


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([(None, {"verified": True})], "missing_digest"),
        ([(object(), {"verified": True})], "missing_digest"),
        ([([], {"verified": True})], "covered"),
        ([("x", {"verified": "true"})], "missing_check"),
        ([("x", {"verified": 1})], "missing_check"),
        ([("x", {"verified": False})], "check_failed"),
        ([("x", {}), (None, {"verified": True})], "covered"),
        ([("x", {"verified": True}), ("y", {})], "missing_check"),
        ([("x", {"verified": True}), (object(), {"verified": True})], "missing_digest"),
        ([("x", {"verified": False}), ("y", {"verified": True})], "check_failed"),
        ([("x", {"verified": False}), ("x", {"verified": True})], "check_failed"),
        ([(None, {"verified": False}), ("x", {"verified": True})], "check_failed"),
        ([(object(), {"verified": True}), ("x", {})], "missing_check"),
        ([("x", {"verified": True, "observed_at": NOW - timedelta(hours=1)})], "stale_evidence"),
        ([("x", {"verified": True, "observed_at": "2020-01-01T00:00:00Z"})], "stale_evidence"),
        ([("x", {"verified": True, "observed_at": NOW + timedelta(days=9)})], "clock_untrusted"),
        ([("x", {"verified": True, "observed_at": datetime(2020, 1, 1)})], "clock_untrusted"),
        ([("x", {"verified": True, "observed_at": time.time()})], "clock_untrusted"),
    ],
)
def test_attest(app, calls, reason):
    assert attested(app, *calls) == reason


def test_an_un_awaited_check_is_no_check(app, caplog):
    check = coroutine(False)
    assert attested(app, ("x", {"verified": check})) == "missing_check"
    assert "await it" in caplog.text
    check.close()


def test_only_the_digest_leaves_the_process(app):
    attested(app, ({"secret": 1}, {"verified": True}))
    assert app.exported("execute_tool a").attributes["fanout.evidence.digest"] == digest({"secret": 1})
    assert "secret" not in "".join(span.to_json() for span in app.spans)


@pytest.mark.parametrize("below", [False, True])
def test_evidence_outside_any_branch_gets_a_finding_that_names_branch(app, below):
    with app.parent(manifest("a")), app.span("plain") if below else nullcontext():
        attest("x", verified=True)
    assert codes(app.verdicts[0]) == ["required_missing", "evidence_unattached"]
    assert "branch(" in app.verdicts[0].findings[1].message
    assert "fanout.evidence.digest" not in app.exported("parent").attributes


def test_evidence_on_an_inner_parent_reaches_the_outer_branch(app):
    with app.fan_out(manifest("team")), branch("team"), app.fan_out(manifest("a", name="inner")):
        finish("a")
        attest("report", verified=current_verdict().ok)
    assert app.last == COMPLETE


def test_a_failed_check_survives_the_limits_of_a_full_span(make_app):
    limits = SpanLimits(max_span_attributes=4, max_attribute_length=20)
    app = make_app(provider=TracerProvider(span_limits=limits, shutdown_on_exit=False))
    with app.fan_out(manifest("a", "b", proof="status")):
        finish("b")
        with branch("a") as span:
            span.set_attributes({f"before.{n}": n for n in range(9)})
            attest("x", verified=False)
            span.set_attributes({f"after.{n}": n for n in range(9)})
    assert codes(app.verdicts[0]) == ["check_failed"]


@pytest.mark.parametrize(
    ("passed", "evidence", "reason"),
    [
        (True, "x", "covered"),
        (False, "x", "check_failed"),
        (True, None, "missing_digest"),
        ("yes", "x", "missing_check"),
    ],
)
def test_verify_checks_a_tool_whose_body_cannot_be_edited(app, passed, evidence, reason):
    with app.fan_out(manifest("a")):
        with app.tool("a"):
            pass
        verify("a", passed, evidence)
    assert app.verdicts[0].reason == reason


def test_a_check_of_something_that_has_no_digest_passes_nothing(app):
    with app.fan_out(manifest("a")), app.tool("a"):
        attest("x")
        verify("a", True, object())
    assert app.verdicts[0].reason == "missing_check"


@pytest.mark.parametrize(
    ("used", "reason"),
    [
        ([["a", "ok"], None, ["b", "ok"]], "covered"),
        ([["a", "ok"]], "result_dropped"),
        ([], "result_dropped"),
        ([object()], "unknown_result"),
    ],
)
def test_merged(app, used, reason):
    with app.fan_out(manifest("a", "b")):
        finish("a", "b")
        merged(used)
    assert app.verdicts[0].reason == reason


def test_the_helpers_leave_the_applications_random_sequence_alone(make_app):
    app = make_app(meter_provider=None)  # an older SDK draws exemplars from it

    with app.parent(manifest("a", "missing")):
        before = random.getstate()
        finish("a")
        verify("a", True)
    assert random.getstate() == before
