"""Freezing, membership and the ways in which spans end."""

import asyncio
import contextvars
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from opentelemetry import propagate, trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

from otel_fanout import FanoutProcessor, attest, branch, current_verdict
from tests.support import codes, finish, manifest, no_context, outcome, tool_attributes

COMPLETE = ("complete", "covered")


@pytest.mark.parametrize("first", [True, False])
def test_an_exporter_sees_the_verdict_whichever_was_added_first(first):
    seen = []

    class Exporter(InMemorySpanExporter):
        def export(self, spans):
            seen.extend(span.attributes.get("fanout.state") for span in spans)

    provider = TracerProvider(shutdown_on_exit=False)
    for processor in [FanoutProcessor(), SimpleSpanProcessor(Exporter())][:: 1 if first else -1]:
        provider.add_span_processor(processor)
    with provider.get_tracer("app").start_as_current_span("p", attributes={"fanout.manifest": manifest("a").to_json()}):
        finish("a")
    assert seen == [None, "complete"]


def test_a_span_outside_any_run_is_left_as_it_was(app):
    app.tracer.start_span("plain", attributes={"k": 1}, start_time=5).end(end_time=9)
    (span,) = app.spans
    assert (dict(span.attributes), span.events, span.end_time, app.verdicts) == ({"k": 1}, (), 9, [])


@pytest.mark.parametrize("planning_has_ended", [True, False])
def test_a_manifest_set_after_planning_is_frozen_by_the_next_descendant(app, planning_has_ended):
    with app.span("parent") as parent, app.span("agent"), app.span("turn", end_on_exit=False) as turn:
        finish("a", "unknown")
        if planning_has_ended:
            turn.end()
        parent.set_attribute("fanout.manifest", manifest("a", "b").to_json())
        finish("b")
        if not planning_has_ended:
            turn.end()
    assert app.verdicts[0].missing == ("a",)
    assert app.replayed() == [app.last] == [("false_complete", "required_missing")]


def test_the_deadline_runs_from_a_late_freeze(app):
    with app.span("parent", start_time=time.time_ns() - 3600 * 10**9) as parent:
        parent.set_attribute("fanout.manifest", manifest("a").to_json())
        finish("a")
    assert app.replayed() == [app.last] == [COMPLETE]


def test_what_started_before_an_inner_freeze_is_the_outer_runs(app):
    with app.parent(manifest("a")), app.span("inner") as inner:
        finish("a")
        time.sleep(0.001)
        inner.set_attribute("fanout.manifest", manifest("b", name="inner").to_json())
        finish("b")
    assert app.replayed() == [outcome(verdict) for verdict in app.verdicts] == [COMPLETE] * 2


def test_threads_that_start_together_after_a_late_manifest_all_count(make_app, tmp_path):
    app, ids = make_app(ledger=f"sqlite:///{tmp_path}/l.db"), list("abcdefgh")
    barrier = threading.Barrier(len(ids))
    with app.span("parent") as parent, ThreadPoolExecutor(len(ids)) as pool:
        parent.set_attribute("fanout.manifest", manifest(*ids).to_json())
        for id in ids:
            pool.submit(contextvars.copy_context().run, lambda id=id: (barrier.wait(), finish(id)))
    assert app.replayed() == [outcome(verdict) for verdict in app.verdicts] == [COMPLETE]


@pytest.mark.parametrize("ledger", ["memory", "sqlite:///{}/l.db"])
def test_a_thread_that_is_overtaken_after_a_late_manifest_still_counts(make_app, tmp_path, ledger):
    started, overtaken = threading.Event(), threading.Event()

    class HoldUp(SpanProcessor):
        def on_start(self, span, parent_context=None):
            if span.name == "branch slow":
                started.set()
                overtaken.wait(10)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(HoldUp())
    app = make_app(provider=provider, ledger=ledger.format(tmp_path))
    with app.span("parent") as parent, ThreadPoolExecutor(1) as pool:
        finish("slow.before")
        parent.set_attribute("fanout.manifest", manifest("slow", "quick", forbidden=["slow.before"]).to_json())
        pool.submit(contextvars.copy_context().run, finish, "slow")
        started.wait(10)
        finish("quick")
        overtaken.set()
    assert app.replayed() == [app.last] == [COMPLETE]


@pytest.mark.parametrize("changed_to", [manifest("a").to_json(), "nonsense"])
def test_a_manifest_changed_after_dispatch_is_uncertain(app, changed_to):
    with app.parent(manifest("a", "b")) as parent:
        finish("a")
        parent.set_attribute("fanout.manifest", changed_to)
        assert outcome(current_verdict()) == ("uncertain", "manifest_changed")
    assert app.replayed() == [app.last] == [("uncertain", "manifest_changed")]


@pytest.mark.parametrize("status_ok", [False, True])
def test_a_cancelled_branch_has_failed_though_its_span_shows_no_error(app, status_ok):
    async def tool():
        with app.tool("a") as span:
            attest("early", verified=True)
            if status_ok:
                span.set_status(StatusCode.OK)
            await asyncio.sleep(60)

    async def main():
        with app.parent(manifest("a")), suppress(asyncio.TimeoutError):
            await asyncio.wait_for(tool(), 0.01)

    asyncio.run(main())
    assert app.replayed() == [app.last] == [("incomplete", "required_failed")]
    assert "was cancelled" in app.verdicts[0].summary
    assert app.exported("execute_tool a").status.is_ok


def test_a_cancelled_parent_is_not_complete(app):
    async def run():
        with app.parent(manifest("a")):
            finish("a")
            await asyncio.sleep(60)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(run(), 0.01))
    assert app.replayed() == [app.last] == [("incomplete", "parent_failed")]


def test_an_exception_after_status_ok_is_a_failure(app):
    with app.parent(manifest("a", proof="status")), suppress(ValueError), app.tool("a") as span:
        span.set_status(StatusCode.OK)
        raise ValueError
    assert app.replayed() == [app.last] == [("incomplete", "required_failed")]


@pytest.mark.parametrize("exception", [ValueError, asyncio.CancelledError])
def test_a_healthy_run_inside_an_except_block(app, exception):
    try:
        raise exception
    except exception:
        with app.parent(manifest("a")):
            finish("a")
    assert app.last == COMPLETE


def test_an_exception_that_a_branch_recorded_and_got_over_is_no_failure(app):
    with app.parent(manifest("a", "b", proof="status")):
        with app.tool("a") as span:
            span.record_exception(ValueError())
        stream = app.tracer.start_span("b", attributes=tool_attributes("b"))
        try:
            raise StopAsyncIteration
        except StopAsyncIteration:
            stream.end()
    assert app.replayed() == [app.last] == [COMPLETE]


def test_a_span_that_never_ends_is_still_running_in_the_replay(app):
    with app.parent(manifest("a", authority="each", optional=["b"])):
        finish("a")
        with app.span("never ends", end_on_exit=False):
            finish("b")
        app.tracer.start_span("a", attributes=tool_attributes("a"))
        gc.collect()
    assert app.replayed() == [app.last] == [("false_complete", "required_missing")]
    assert "still running" in app.verdicts[0].summary


def test_a_context_that_comes_in_a_carrier_after_its_span_is_gone(app):
    carrier = {}
    with app.parent(manifest("a", proof="status")):
        with app.span("enqueue"):
            propagate.inject(carrier)
        gc.collect()
        with app.tool("a", context=propagate.extract(carrier)):
            pass
    assert app.last == COMPLETE


def test_a_straggler_of_an_inner_run_does_not_cover_the_outer_one(app):
    with app.parent(manifest("a")):
        with app.fan_out(manifest("a", name="inner")):
            context = contextvars.copy_context()
        context.run(finish, "a")
    assert app.replayed() == [outcome(each) for each in app.verdicts] == [("false_complete", "required_missing")] * 2


def test_a_straggler_of_a_finished_inner_run_does_not_cover_the_outer_one(app):
    with app.fan_out(manifest("a")):
        with app.fan_out(manifest("a", name="inner")):
            straggler = app.tracer.start_span("worker")
        gc.collect()
        with trace.use_span(straggler, end_on_exit=True):
            finish("a")
        assert current_verdict().state == "waiting"
    assert app.last == ("false_complete", "required_missing")


def test_a_very_deep_tree(app):
    with app.parent(manifest("a")) as span:
        spans = [span := app.tracer.start_span("step", trace.set_span_in_context(span)) for _ in range(3000)]
        with trace.use_span(span):
            finish("a")
        for span in reversed(spans):
            span.end()
    assert app.replayed() == [app.last] == [COMPLETE]


def test_ten_thousand_branches_with_gates_on_the_way(app):
    ids = [f"b{number}" for number in range(10_000)]
    with app.fan_out(manifest(*ids)) as run:
        for number, id in enumerate(ids[:-1], 1):
            finish(id)
            assert number % 2500 or run.verdict().coverage.required_covered == number
    assert app.verdicts[0].missing == ("b9999",)


@pytest.mark.parametrize("selector", [{}, {"span": "execute_tool a"}, {"attributes": {"gen_ai.tool.name": "a"}}])
def test_a_lost_context_is_named_with_its_remedy(app, selector):
    def work():
        with app.tool("a"):
            pass

    with app.parent(manifest({"id": "a", **selector}, "b")), ThreadPoolExecutor() as pool:
        pool.submit(work).result()
    lost, skipped = app.verdicts[0].findings
    assert "without a parent" in lost.message
    assert "copy_context" in lost.message
    assert skipped.message.startswith("required branch 'b' never started; no tool or agent was recognized")


@pytest.mark.parametrize(
    ("branches", "lost", "outcome"),
    [
        (["a", "b"], "ab", ("inconclusive", "context_lost")),
        (["a", "b"], "a", ("fail", "required_missing")),
        ([{"id": "a", "authority": "each", "min_calls": 3}], "aaa", ("inconclusive", "context_lost")),
        ([{"id": "a", "authority": "each", "min_calls": 3}], "aa", ("fail", "required_missing")),
        ([{"id": "a", "key": "args.k", "items": [1, 2]}], "aa", ("inconclusive", "context_lost")),
        (list(map(str, range(100))), list(map(str, range(100))), ("inconclusive", "context_lost")),
    ],
)
def test_a_run_that_lacks_only_calls_without_context_is_inconclusive(app, branches, lost, outcome):
    with app.parent(manifest(*branches, proof="status")):
        for name in lost:
            with no_context(), app.tool(name):
                pass
    assert (app.verdicts[0].status, app.verdicts[0].reason) == outcome
    assert app.replayed() == [app.last]


def test_a_prerequisite_without_context_is_no_breach_of_order(app):
    with app.parent(manifest("a", {"id": "b", "after": ["a"]}, proof="status")):
        with no_context(), app.tool("a"):
            pass
        with app.tool("b"):
            pass
    assert (app.verdicts[0].status, app.verdicts[0].reason) == ("inconclusive", "context_lost")


def test_an_orphan_from_before_the_run_is_not_blamed(app):
    with app.fan_out(manifest("x")):
        with no_context(), app.tool("a"):
            pass
        time.sleep(0.001)
        with app.fan_out(manifest("a")):
            pass
    assert "without a parent" not in app.verdicts[0].summary


def test_a_sampled_out_run_does_no_harm_and_is_never_green(make_app):
    app = make_app(provider=TracerProvider(ALWAYS_OFF, shutdown_on_exit=False))
    with app.fan_out(manifest("a")) as run:
        finish("a")
        gates = [current_verdict(), run.verdict()]
        run.suspend()
    assert [outcome(each) for each in (*gates, run.verdict())] == [("uncertain", "not_recording")] * 3
    assert not any(gates)
    assert (app.spans, app.verdicts) == ([], [])


def test_a_misspelt_tool_is_named_as_a_hint(app):
    with app.parent(manifest("review")), app.tool("reveiw"):
        pass
    assert "required branch 'review' never started" in app.verdicts[0].summary
    assert "'reveiw'" in app.verdicts[0].summary
    assert app.verdicts[0].unmatched == ("reveiw",)


def test_findings_list_every_problem_with_the_deciding_one_first(app):
    with app.parent(manifest("missing", "bare", "failed", "twice", optional=["idle"])):
        finish("twice")
        finish("twice", result="other")
        with app.tool("bare"):
            pass
        with suppress(KeyError), branch("failed"):
            raise KeyError
    verdict = app.verdicts[0]
    assert codes(verdict) == [
        "conflicting_receipts",
        "required_failed",
        "missing_digest",
        "missing_check",
        "required_missing",
    ]
    assert [finding.branch for finding in verdict.findings] == ["twice", "failed", "bare", "bare", "missing"]
    assert all(finding.message in str(verdict) for finding in verdict.findings)
    assert "`authority: each`" in verdict.summary


def test_the_summary_names_the_remedy_for_a_retry(app):
    with app.parent(manifest("a")):
        with suppress(KeyError), branch("a"):
            raise KeyError
        finish("a")
    assert "`authority: last_attempt`" in app.verdicts[0].summary


class TestParentSelector:
    AGENT = (("gen_ai.operation.name", "invoke_agent"), ("gen_ai.agent.name", "lead"))

    @pytest.mark.parametrize(("name", "early"), [("invoke_agent lead", False), ("anything", True)])
    def test_it_fits_by_attributes_or_else_by_name(self, make_app, name, early):
        loaded = manifest("a", parent={"agent": "lead"})
        app = make_app(loaded)
        with app.span(name, dict(self.AGENT) if early else None) as span:
            with app.span("chat", {"gen_ai.operation.name": "chat", "gen_ai.agent.name": "lead"}):
                finish("a")
            span.set_attributes(dict(self.AGENT))
        assert app.replayed(loaded) == [outcome(each) for each in app.verdicts] == [COMPLETE]

    def test_a_second_span_of_one_agent_is_no_second_run_but_a_call_through_a_tool_is(self, make_app):
        loaded = manifest("a", parent={"agent": "lead"})
        app = make_app(loaded)
        with app.parent("job"), app.span("x", dict(self.AGENT)), app.tool("delegate"), app.span("y", dict(self.AGENT)):
            finish("a")
        assert (
            app.replayed(loaded)
            == [outcome(each) for each in app.verdicts]
            == [COMPLETE, ("false_complete", "required_missing")]
        )

    @pytest.mark.parametrize(
        ("selector", "name", "attributes"),
        [({"tool": "t"}, "execute_tool t", {}), ({"attributes": {"job.kind": "x"}}, "any", {"job.kind": "x"})],
    )
    def test_a_tool_or_attributes_select_a_parent(self, make_app, selector, name, attributes):
        app = make_app(manifest("a", parent=selector))
        with app.span(name, attributes):
            finish("a")
        assert app.last == COMPLETE

    def test_two_manifests_for_one_span_are_uncertain(self, make_app):
        app = make_app([manifest("a", name=name, parent={"span": "job"}) for name in "xy"])
        with app.span("job"):
            finish("a")
        assert app.last == ("uncertain", "manifest_invalid")


class TestAddedTwice:
    def test_the_same_processor(self, app):
        app.provider.add_span_processor(app.processor)
        with app.parent(manifest("a")):
            pass
        assert (len(app.verdicts), len(app.exported("parent").events), len(app.spans)) == (1, 1, 2)

    @pytest.mark.parametrize("attributes", [{"fanout.manifest": "job"}, {}])
    def test_a_second_one_adds_its_manifests_and_its_callback(self, app, attributes):
        heard = []
        app.provider.add_span_processor(
            FanoutProcessor(manifest("a", parent={"span": "parent"}), on_verdict=heard.append)
        )
        with app.span("parent", attributes):
            finish("a")
        assert [outcome(each) for each in app.verdicts + heard] == [COMPLETE] * 2
        assert app.counts("fanout.runs", "fanout.state") == {"complete": 1}
