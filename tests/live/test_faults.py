"""The application never notices, nothing deadlocks, and no run is falsely complete."""

import asyncio
import contextvars
import gc
import os
import signal
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from opentelemetry import trace
from opentelemetry.metrics import NoOpMeter, NoOpMeterProvider
from opentelemetry.sdk.trace import (
    ConcurrentMultiSpanProcessor,
    ReadableSpan,
    SpanProcessor,
    SynchronousMultiSpanProcessor,
    TracerProvider,
)
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

from otel_fanout import FanoutProcessor, branch, current_verdict, fan_out
from otel_fanout._live.tracking.tree import NODES
from otel_fanout._model import limits
from tests.support import eventually, finish, manifest, outcome

COMPLETE = ("complete", "covered")
pytestmark = pytest.mark.faults


def explode(*args, **options):
    raise RuntimeError("injected")


class Broken:
    add = record = emit = staticmethod(explode)
    resource = "any"

    def get_logger(self, *args):
        return self


class BrokenMeters(NoOpMeterProvider):
    def get_meter(self, name):
        meter = NoOpMeter(name)
        meter.create_counter = meter.create_histogram = lambda *args, **options: Broken()
        return meter


class NoMeters(NoOpMeterProvider):
    get_meter = explode


@pytest.mark.parametrize(
    "options",
    [
        {"meter_provider": BrokenMeters()},
        {"meter_provider": NoMeters()},
        {"logger_provider": Broken()},
        {"on_verdict": explode},
    ],
)
def test_a_broken_sink_costs_one_log_line_and_no_verdict(make_app, caplog, options):
    app = make_app(**options)
    for _ in range(3):
        with app.parent(manifest("a")):
            finish("a")
    assert [span.attributes["fanout.state"] for span in app.spans if span.name == "parent"] == ["complete"] * 3
    assert len([record for record in caplog.records if record.name == "otel_fanout"]) == 1


def test_a_broken_exporter(app):
    class Exporter(SpanExporter):
        export = explode

    app.provider.add_span_processor(SimpleSpanProcessor(Exporter()))
    with app.parent(manifest("a", "b")):
        finish("a")
    assert app.last == ("false_complete", "required_missing")


@pytest.mark.parametrize(
    "place",
    [
        "otel_fanout._live.tracking.span_end.record_of",
        "otel_fanout._live.state.spans.RunSpans.admit",
        "otel_fanout._live.state.run.judge",
        "otel_fanout._runs.catalog.Catalog.resolve",
        "otel_fanout._live.state.registry.RunRegistry._follow",
        "otel_fanout._ledger.journal.Journal.open",
        "otel_fanout._live.state.run.with_outcome",
    ],
)
def test_an_internal_fault_gives_uncertain_and_one_log_line(make_app, monkeypatch, caplog, place):
    app = make_app(manifest("a", proof="status", optional=["b"]))
    monkeypatch.setattr(place, explode)
    with app.fan_out("job", "id"):
        finish("a", "b")
    assert app.last == ("uncertain", "internal_error")
    assert app.exported("fan_out job").attributes["fanout.state"] == "uncertain"
    assert len([record for record in caplog.records if record.name == "otel_fanout"]) == 1


def test_a_helper_that_fails_does_not_leave_its_run_green(app, monkeypatch):
    from otel_fanout import verify

    with app.fan_out(manifest("a")):
        finish("a")
        monkeypatch.setattr("otel_fanout._sdk.start_child", explode)
        verify("a", False)
    assert app.last == ("uncertain", "internal_error")


def test_end_called_twice_or_from_many_threads_gives_one_verdict(app):
    for _ in range(50):
        with app.parent(manifest("a"), end_on_exit=False) as parent:
            finish("a")
        end, barrier = parent.end, threading.Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            for future in [pool.submit(lambda end=end, barrier=barrier: (barrier.wait(), end())) for _ in range(4)]:
                future.result()
        parent.end()
    assert [outcome(verdict) for verdict in app.verdicts] == [COMPLETE] * 50
    assert [span.attributes["fanout.state"] for span in app.spans if span.name == "parent"] == ["complete"] * 50


def test_a_span_ended_past_the_hook_is_not_taken_for_a_success(app):
    with app.parent(manifest("a")):
        finish("a")
        retry = app.tracer.start_span("a", attributes={"fanout.branch.id": "a", "error.type": "X"})
        type(retry).end(retry)
    assert app.last == ("uncertain", "conflicting_receipts")


@pytest.mark.parametrize("forwards", [False, True])
def test_another_library_may_wrap_or_replace_a_spans_processor(app, forwards):
    class Wrapper(SpanProcessor):
        def __init__(self, inner):
            self.on_start, self.on_end = inner.on_start, inner.on_end if forwards else lambda span: None

    with app.fan_out(manifest("a")), suppress(asyncio.CancelledError), app.tool("a") as tool:
        tool._span_processor = Wrapper(tool._span_processor)
        finish("a")
        raise asyncio.CancelledError
    assert app.last == ("incomplete", "required_failed")


@pytest.mark.parametrize("whole_provider", [False, True])
def test_another_library_may_pass_on_a_copy_of_a_span(caplog, whole_provider):
    class Copying(SpanProcessor):
        def __init__(self, inner):
            self.inner, self.on_start = inner, inner.on_start

        def on_end(self, span):
            self.inner.on_end(ReadableSpan(span.name, span.context, span.parent, attributes=dict(span.attributes)))

    verdicts, provider = [], TracerProvider(shutdown_on_exit=False)
    processor = FanoutProcessor(manifest("a"), on_verdict=verdicts.append)
    provider.add_span_processor(processor if whole_provider else Copying(processor))
    with provider.get_tracer("app").start_as_current_span("p", attributes={"fanout.manifest": "job"}) as parent:
        if whole_provider:
            parent._span_processor = Copying(parent._span_processor)
        finish("a")
    assert [outcome(verdict) for verdict in verdicts] == [COMPLETE]
    assert not caplog.records


@pytest.mark.parametrize("multi", [SynchronousMultiSpanProcessor, ConcurrentMultiSpanProcessor])
def test_an_earlier_exporter_sees_the_verdict_on_a_span_that_was_left_alone_until_its_end(multi):
    seen, processor = [], FanoutProcessor(manifest("a"))

    class Snapshot(SpanProcessor):
        def on_end(self, span):
            seen.append(span.attributes.get("fanout.reason"))

    providers = [TracerProvider(shutdown_on_exit=False, active_span_processor=multi()) for _ in range(2)]
    for provider in providers:
        provider.add_span_processor(Snapshot())
        provider.add_span_processor(processor)
    # More turns than the stack has room for, should each leave a wrapper behind.
    for provider in providers * 1100:
        with provider.get_tracer("app").start_as_current_span("p") as span:
            assert "end" not in vars(span)
            span.set_attribute("fanout.manifest", "job")
    assert seen == ["manifest_late"] * 2200


def test_a_later_patch_of_the_sdks_class_takes_effect(app, monkeypatch):
    app.tracer.start_span("first").end()
    seen = []
    monkeypatch.setattr(SynchronousMultiSpanProcessor, "on_end", lambda self, span: seen.append(span.name))
    app.tracer.start_span("second").end()
    assert seen == ["second"]


def test_a_span_that_another_processor_holds_up_at_its_end_has_counted_by_then(make_app):
    held, release = threading.Event(), threading.Event()

    class Slow(SpanProcessor):
        def on_end(self, span):
            if span.name == "retry":
                held.set()
                release.wait(10)

        _on_ending = on_end

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Slow())
    app = make_app(provider=provider)
    with ThreadPoolExecutor() as pool:
        with app.fan_out(manifest("a")):
            finish("a")
            pool.submit(app.tracer.start_span("retry", attributes={"fanout.branch.id": "a", "error.type": "X"}).end)
            held.wait(10)
        release.set()
    assert app.last == ("uncertain", "conflicting_receipts")


@pytest.mark.parametrize(("step", "reason"), [(-3600, "clock_untrusted"), (3600, "deadline_expired")])
def test_a_wall_clock_that_steps(app, monkeypatch, step, reason):
    real = time.time_ns
    with app.fan_out(manifest("a")):
        finish("a") if step < 0 else None
        for place in ("time.time_ns", "opentelemetry.sdk.trace.time_ns"):
            monkeypatch.setattr(place, lambda: real() + step * 10**9)
        finish("a", result="other")
        assert current_verdict().reason == reason
    assert app.verdicts[-1].reason == reason


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_runs_alone_and_has_its_own(app):
    with app.fan_out(manifest("a")) as run:
        finish("a")
        if not (child := os.fork()):
            code = 1
            try:
                gates = [run.verdict().state, current_verdict().state]
                run.span.end()
                with app.fan_out(manifest("b", deadline="20ms")):
                    eventually(lambda: app.verdicts)
                code = int(
                    gates + [each.reason for each in app.verdicts] != ["uncertain"] * 2 + ["deadline_expired"] * 2
                )
            finally:
                os._exit(code)
        assert os.waitpid(child, 0)[1] == 0
    assert [outcome(verdict) for verdict in app.verdicts] == [COMPLETE]


def test_times_and_names_that_the_sdk_takes_though_they_are_of_the_wrong_type(make_app, tmp_path):
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db")
    with app.parent(
        manifest("a", proof="status", overlap=[{"name": "g", "max_group_ms": 9999}]), start_time=time.time() * 1e9
    ):
        app.tracer.start_span(None, attributes={"fanout.branch.id": "a"}).end(time.time() * 1e9 + 1000)
        time.sleep(0.001)
    assert app.verdicts[0].status == "pass"


def test_the_applications_own_exception_from_a_signal_handler_is_not_swallowed(app, monkeypatch):
    def time_limit(*arguments):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, time_limit)
    try:
        with app.fan_out(manifest("a")), monkeypatch.context() as patch:
            finish("a")
            patch.setattr(
                "otel_fanout._live.tracking.span_end.record_of", lambda *arguments: signal.raise_signal(signal.SIGUSR1)
            )
            with pytest.raises(TimeoutError):
                finish("a", result="other")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert app.last == ("uncertain", "internal_error")


def test_a_parent_that_the_collector_ends_still_gets_its_verdict(app):
    def stream():
        with app.tracer.start_span("parent", attributes={"fanout.manifest": manifest("a").to_json()}):
            yield

    cycle = [stream()]
    next(cycle[0])
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert app.exported("parent").attributes["fanout.reason"] == "parent_failed"


def test_a_callback_may_start_spans_and_runs_of_its_own(make_app):
    states = []

    def callback(verdict):
        states.append((verdict.manifest, verdict.state))
        current_verdict()
        if verdict.manifest == "job@1":
            with fan_out(manifest("page", name="alert"), tracer_provider=app.provider):
                finish("page")

    app = make_app(on_verdict=callback)
    with app.fan_out(manifest("a", deadline="20ms")):
        eventually(lambda: len(states) == 2)
    assert states == [("job@1", "incomplete"), ("alert@1", "complete")] * 2


def test_a_callback_that_exits_does_not_end_the_timer(make_app):
    heard = []

    def callback(verdict):
        heard.append(verdict)
        if verdict.outcome == "open":
            raise SystemExit

    app = make_app(on_verdict=callback)
    with app.fan_out(manifest("a", deadline="10ms")), app.fan_out(manifest("a", deadline="60ms")):
        eventually(lambda: len(heard) == 2)


def test_under_a_concurrent_multi_span_processor(make_app):
    app = make_app(
        provider=TracerProvider(active_span_processor=ConcurrentMultiSpanProcessor(), shutdown_on_exit=False)
    )
    app.provider.add_span_processor(FanoutProcessor())

    async def cancelled():
        with app.tool("b"):
            await asyncio.sleep(60)

    async def main():
        for ids in ("a", "ab", "az"):
            with app.fan_out(manifest(*ids)), suppress(asyncio.TimeoutError):
                finish("a")
                await asyncio.wait_for(cancelled(), 0.01)

    asyncio.run(main())
    states = [span.attributes["fanout.reason"] for span in app.spans if span.name == "fan_out job"]
    assert states == ["covered", "required_failed", "required_missing"]


def test_many_runs_on_threads_and_loops_at_once(app):
    def one(number):
        with app.fan_out(manifest("a", "b")) as run:
            context = contextvars.copy_context()

            async def both():
                await asyncio.gather(asyncio.to_thread(context.run, finish, "a"), asyncio.sleep(0))
                finish(*"b"[: number % 2])

            asyncio.run(both())
        return run.verdict().state

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(one, range(300))) == ["false_complete", "complete"] * 150


@pytest.mark.parametrize("limit", ["SPANS_PER_RUN", "ATTEMPTS_PER_BRANCH"])
@pytest.mark.parametrize(("count", "expected"), [(3, COMPLETE), (4, ("uncertain", "limit_exceeded"))])
def test_a_run_past_a_limit_is_uncertain(app, monkeypatch, limit, count, expected):
    monkeypatch.setattr(limits, limit, 3)
    with app.fan_out(manifest("a")):
        finish(*"a" * count)
    assert app.replayed() == [app.last] == [expected]


def test_runs_past_the_limit_on_open_runs_are_uncertain_and_still_reported(app, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_RUNS", 2)
    with app.fan_out(manifest("a")), app.fan_out(manifest("a")), app.fan_out(manifest("a")):
        finish("a")
    with app.fan_out(manifest("a")):
        finish("a")
    assert [each.reason for each in app.verdicts] == [
        "limit_exceeded",
        "required_missing",
        "required_missing",
        "covered",
    ]


def bare_tracer():
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(FanoutProcessor(manifest("a", "b")))
    return provider.get_tracer("app")


def test_an_ended_span_is_freed_without_the_cycle_collector():
    tracer = bare_tracer()
    gc.disable()
    try:
        with tracer.start_as_current_span("p", attributes={"fanout.manifest": "job"}) as parent, branch("a") as child:
            spans = [weakref.ref(parent), weakref.ref(child)]
        del parent, child
        assert [span() for span in spans] == [None, None]
    finally:
        gc.enable()


def test_an_open_run_does_not_keep_its_finished_inner_runs():
    tracer, inner = bare_tracer(), manifest("a", name="inner")
    kept = weakref.ref(inner)
    with tracer.start_as_current_span("p", attributes={"fanout.manifest": "job"}):
        with branch("a"), fan_out(inner):
            finish("a")
        del inner
        gc.collect()
        assert kept() is None


def test_ended_runs_and_abandoned_spans_leave_nothing():
    tracer = bare_tracer()
    gc.collect()
    nodes = set(NODES)

    def work(count):
        last = tracer.start_span("chain")
        for number in range(count):
            with tracer.start_as_current_span("p", attributes={"fanout.manifest": "job"}, end_on_exit=bool(number % 5)):
                finish("a")
                tracer.start_span("abandoned in a run")
            tracer.start_span("abandoned outside")
            # Each span is the next one's parent, as with a task that schedules itself.
            following = tracer.start_span("chain", trace.set_span_in_context(last))
            last.end()
            last = following
        eventually(lambda: gc.collect() is None or len(set(NODES) - nodes) == 1)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = work(1000)
        assert work(2000) - before < 100_000
    finally:
        tracemalloc.stop()
