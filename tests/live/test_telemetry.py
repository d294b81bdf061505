import asyncio
import gc
import threading
import time
from contextlib import suppress

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import StatusCode

from otel_fanout import attributes as wire
from otel_fanout import branch, verify
from tests.support import event_name, eventually, finish, logs, manifest, outcome


def test_the_verdict_is_an_event_and_attributes_and_a_log_event(make_app):
    provider, records = logs()
    app = make_app(logger_provider=provider)
    given = manifest(
        "a", "b", optional=["c"], optional_quorum=1, overlap=[{"name": "g", "members": ["a"], "max_peak": 1}]
    )
    with app.fan_out(given, "run-1"):
        finish("a", "c")
    parent = app.exported("fan_out job")
    group, completion = parent.events
    expected = {
        "fanout.state": "false_complete",
        "fanout.reason": "required_missing",
        "fanout.summary": app.verdicts[0].summary,
        "fanout.proof": "verified",
        "fanout.run.id": "run-1",
        "fanout.run.manifest": "job@1",
        "fanout.run.manifest_digest": given.digest,
        "fanout.required.total": 2,
        "fanout.required.covered": 1,
        "fanout.optional.quorum": 1,
        "fanout.optional.covered": 1,
        "fanout.branches.missing": ("b",),
        "fanout.overlap.peak": 1,
        "fanout.overlap.status": "pass",
    }
    (record,) = records
    for facts in (parent.attributes, completion.attributes, record.attributes):
        assert {key: facts.get(key) for key in expected} == expected
        assert "fanout.branches.failed" not in facts
    assert (completion.name, completion.timestamp) == ("fanout.completion", parent.end_time)
    assert (group.name, group.attributes["fanout.group.name"], group.attributes["fanout.overlap.ratio"]) == (
        "fanout.overlap",
        "g",
        1,
    )
    assert event_name(record) == "fanout.completion"
    assert (record.span_id, record.severity_number.name) == (parent.context.span_id, "WARN")
    assert parent.status.status_code is StatusCode.UNSET


def ours(record):
    return {key: value for key, value in record.attributes.items() if key != "event.name"}


@pytest.mark.parametrize(
    ("work", "state", "rest"),
    [
        (lambda run: finish("a"), "complete", {"gen_ai.evaluation.score.value": 1.0}),
        (lambda run: None, "false_complete", {"gen_ai.evaluation.score.value": 0.0}),
        (lambda run: run.fail("no stock"), "incomplete", {"gen_ai.evaluation.score.value": 0.0}),
        (lambda run: finish("a") or verify("a", False), "unverified", {"gen_ai.evaluation.score.value": 0.0}),
        (lambda run: run.suspend(), "waiting", {}),
        (lambda run: finish("a") or run.suspend(), "ready_to_finalize", {}),
        (lambda run: finish("stranger"), "uncertain", {"error.type": "unknown_branch"}),
    ],
)
def test_each_verdict_is_an_evaluation_result(make_app, work, state, rest):
    provider, records = logs(only=["gen_ai.evaluation.result"])
    app = make_app(logger_provider=provider)
    with app.fan_out(manifest("a", {"id": "b", "when": "c"}, optional=["c"]), "run-1") as run:
        work(run)
    (record,) = records
    assert ours(record) == rest | {
        "gen_ai.evaluation.name": "fanout.completion",
        "gen_ai.evaluation.score.label": state,
        "gen_ai.evaluation.explanation": app.verdicts[0].summary,
        "fanout.run.id": "run-1",
        "fanout.run.manifest": "job@1",
    }
    assert (record.span_id, record.severity_number.name) == (run.span.get_span_context().span_id, "INFO")


def test_each_groups_overlap_is_a_log_event_once_the_run_is_over(make_app):
    provider, records = logs(only=["fanout.overlap"])
    app = make_app(logger_provider=provider)
    given = manifest("a", "b", overlap=[{"name": "together", "min_peak": 2}, {"name": "apart", "max_peak": 1}])
    with app.fan_out(given, "run-1") as run:
        run.suspend()
    assert records == []
    with app.fan_out(given, "run-1"):
        finish("a", "b")
    parent = app.spans[-1]
    about = {"fanout.run.id": "run-1", "fanout.run.manifest": "job@1"}
    assert list(map(ours, records)) == [{**it.attributes, **about} for it in parent.events[:2]]
    assert [(it.attributes["fanout.group.name"], it.severity_number.name, it.span_id) for it in records] == [
        ("together", "WARN", parent.context.span_id),
        ("apart", "INFO", parent.context.span_id),
    ]
    assert records[0].body == parent.attributes["fanout.overlap.finding"]


def test_no_attributes_name_is_anothers_namespace():
    names = {value for key, value in vars(wire).items() if key.isupper() and not key.endswith(("_EVENT", "_METRIC"))}
    assert not [(one, other) for one in names for other in names if other.startswith(one + ".")]


@pytest.mark.parametrize("given_at_start", [True, False])
def test_the_verdict_survives_a_parent_at_its_limits(make_app, given_at_start):
    app = make_app(manifest("a"), TracerProvider(span_limits=SpanLimits(max_events=2), shutdown_on_exit=False))
    with app.span("parent", {"fanout.manifest": "job"} if given_at_start else None) as parent:
        parent.set_attribute("fanout.manifest", "job")
        finish("a")
        parent.set_attributes({f"k{n}": n for n in range(300)})
        for _ in range(3):
            parent.add_event("noise")
    exported = app.exported("parent")
    assert (exported.attributes["fanout.state"], exported.events[-1].name) == ("complete", "fanout.completion")
    assert len([key for key in exported.attributes if key.startswith("k")]) >= 127
    assert app.replayed(manifest("a")) == [("complete", "covered")]


def test_a_run_id_and_a_suspension_survive_a_full_parent(app):
    with app.fan_out(manifest("a")) as run:
        run.suspend()
        run.span.set_attributes({f"k{n}": n for n in range(300)})
    assert app.replayed() == [app.last] == [("waiting", "required_missing")]


def test_a_failure_that_is_set_on_a_full_span_is_seen(app):
    with app.fan_out(manifest("a", proof="status")), app.tool("a") as span:
        span.set_attribute("error.type", "")
        span.set_attributes({f"k{n}": n for n in range(300)})
        span.set_attribute("error.type", "Timeout")
    assert app.replayed() == [app.last] == [("incomplete", "required_failed")]


def test_a_length_limit_that_cuts_an_inline_manifest_is_named(make_app):
    app = make_app(provider=TracerProvider(span_limits=SpanLimits(max_attribute_length=30), shutdown_on_exit=False))
    with app.parent(manifest("a")):
        finish("a")
    assert app.last == ("uncertain", "manifest_invalid")
    assert "length limit" in app.verdicts[0].summary
    assert len(app.exported("parent").attributes["fanout.summary"]) == 30


def test_placeholders_stand_in_for_the_first_twenty_branches_that_never_started(app):
    ids = [f"b{n}" for n in range(30)]
    with app.parent(manifest(*ids, optional=["idle"])), suppress(KeyError), branch("b0"):
        raise KeyError
    parent = app.exported("parent")
    stand_ins = [span for span in app.spans if "fanout.placeholder.branch" in span.attributes]
    assert [span.attributes["fanout.placeholder.branch"] for span in stand_ins] == ids[1:21]
    for span in stand_ins:
        assert (span.parent.span_id, span.start_time, span.status.status_code) == (
            parent.context.span_id,
            span.end_time,
            StatusCode.ERROR,
        )
    assert len(parent.attributes["fanout.branches.missing"]) == 20
    assert app.replayed() == [app.last]


def test_a_placeholder_is_never_an_attempt(app):
    with app.parent(manifest({"id": "a", "attributes": {"fanout.placeholder.branch": "a"}})):
        pass
    assert app.replayed() == [app.last] == [("false_complete", "required_missing")]


def test_no_placeholders_when_switched_off_or_suspended(make_app):
    off, on = make_app(placeholders=False), make_app()
    with off.fan_out(manifest("a")):
        pass
    with on.fan_out(manifest("a")) as run:
        run.suspend()
    assert len(off.spans) == len(on.spans) == 1


def test_metrics_of_a_loaded_manifest(make_app):
    app = make_app(manifest("a", "b", overlap=[{"name": "g", "min_peak": 2}]))
    start = time.time_ns()
    with app.parent("job", start_time=start, end_on_exit=False) as parent:
        assert app.counts("fanout.open_runs", "fanout.state") == {"waiting": 1}
        app.tracer.start_span("a", attributes={"fanout.branch.id": "a"}, start_time=start).end(start + 250 * 10**6)
    parent.end(start + 10**9)
    (runs,) = app.points("fanout.runs")
    labels = {"fanout.manifest": "job", "fanout.state": "unverified", "fanout.reason": "missing_digest"}
    assert (runs.value, runs.attributes) == (1, labels | {"fanout.status": "fail", "fanout.parent.outcome": "success"})
    gaps = {
        (point.attributes["fanout.branch.id"], point.attributes["fanout.gap"])
        for point in app.points("fanout.branch.gaps")
    }
    assert gaps == {("a", "unverified"), ("b", "missing")}
    assert app.counts("fanout.overlap.checks", "fanout.overlap.status") == {"fail": 1}
    assert app.counts("fanout.open_runs", "fanout.state") == {"waiting": 0}
    sums = {
        name: app.points(f"fanout.overlap.{name}")[0].sum
        for name in ("peak", "ratio", "duration", "launch_skew", "group_duration")
    }
    assert sums == {"peak": 1, "ratio": 1, "duration": 0.25, "launch_skew": 0, "group_duration": 0.25}
    assert app.points("fanout.overlap.ratio")[0].explicit_bounds[-1] == 1


def test_labels_stay_bounded_for_manifests_built_at_run_time(app):
    for number in range(200):
        with app.fan_out(
            manifest(f"id-{number}", name=f"job-{number}", overlap=[{"name": f"id-{number}", "min_peak": 1}])
        ):
            pass
    assert len(app.points("fanout.runs")) == 51
    assert app.counts("fanout.branch.gaps", "fanout.branch.id") == {"(other)": 200}
    assert app.counts("fanout.overlap.checks", "fanout.group.name") == {"(other)": 200}


def test_a_deadline_under_a_parent_that_hangs_is_reported_once(make_app):
    provider, records = logs()
    app = make_app(logger_provider=provider)
    with app.fan_out(manifest("a", "b", deadline="50ms")) as run:
        finish("a")
        eventually(lambda: app.verdicts)
        assert (app.last, app.verdicts[0].outcome) == (("incomplete", "deadline_expired"), "open")
        assert records[0].span_id == run.span.get_span_context().span_id
        time.sleep(0.1)
        assert len(app.verdicts) == 1
    assert app.exported("fan_out job").attributes["fanout.reason"] == "deadline_expired"
    assert app.counts("fanout.runs", "fanout.state") == {"incomplete": 1}


def test_a_run_that_is_covered_at_its_deadline_can_still_complete(app):
    with app.fan_out(manifest("a", deadline="200ms")):
        finish("a")
        eventually(lambda: app.verdicts)
    assert [verdict.state for verdict in app.verdicts] == ["ready_to_finalize", "complete"]
    assert app.counts("fanout.runs", "fanout.state") == {"complete": 1}


def test_one_thread_keeps_all_deadlines_and_ended_runs_are_not_reported_again(app):
    def start(deadline):
        return app.tracer.start_span("p", attributes={"fanout.manifest": manifest("a", deadline=deadline).to_json()})

    spans, threads = [start("1h")], threading.active_count()
    spans += [start(1.5 + number / 1000) for number in range(100)]
    assert threading.active_count() <= threads
    for span in spans[1:61]:
        span.end()
    eventually(lambda: len(app.verdicts) >= 100)
    time.sleep(0.05)
    assert [verdict.outcome for verdict in app.verdicts] == ["success"] * 60 + ["open"] * 40


def test_shutdown_reports_the_open_runs_once(app):
    with app.fan_out(manifest("a")):
        app.provider.shutdown()
        app.processor.shutdown()
        assert [outcome(verdict) for verdict in app.verdicts] == [("waiting", "required_missing")]


def test_a_parent_that_is_dropped_without_ending_is_reported(app):
    app.tracer.start_span("p", attributes={"fanout.manifest": manifest("a").to_json()})
    gc.collect()
    eventually(lambda: app.verdicts)
    assert app.last == ("incomplete", "parent_failed")


def opened_early(app, body, before=0.0):
    """As several frameworks do: all spans first, then the bodies."""

    async def tool(id, barrier):
        with app.tool(id):
            await barrier.wait()
            await body()

    async def main():
        with app.fan_out(manifest("a", "b", "c", proof="status", overlap=[{"name": "all", "min_peak": 3}])):
            await asyncio.sleep(before)
            barrier = asyncio.Event()
            asyncio.get_running_loop().call_later(0.001, barrier.set)
            await asyncio.gather(*(tool(id, barrier) for id in "abc"))
        return asyncio.get_running_loop()

    return asyncio.run(main())


@pytest.mark.parametrize("before", [0, 0.6])
def test_bodies_that_block_the_loop_in_turn_do_not_pass(app, before):
    async def blocks():
        time.sleep(0.04)

    opened_early(app, blocks, before)
    overlap = app.verdicts[0].overlap
    assert (overlap.status, overlap.peak, overlap.unproven) == ("inconclusive", 3, "loop_blocked")
    assert "stalled for" in app.verdicts[0].findings[0].message
    assert app.points("fanout.overlap.peak") == app.points("fanout.overlap.ratio") == []


@pytest.mark.parametrize("body", [lambda: asyncio.sleep(0.3), lambda: asyncio.to_thread(time.sleep, 0.3)])
def test_bodies_that_await_or_run_on_threads_pass(app, body):
    opened_early(app, body)
    assert app.verdicts[0].overlap.status == "pass"


def test_the_heartbeat_stops_with_the_last_run_and_never_keeps_a_loop_alive(app):
    import weakref

    async def main():
        def timers():
            return [handle for handle in asyncio.get_running_loop()._scheduled if not handle.cancelled()]

        with app.fan_out(manifest("a")):
            with app.fan_out(manifest("b")):
                await asyncio.sleep(0.01)
            assert len(timers()) == 1
        await asyncio.sleep(0)
        assert timers() == []
        still_open = app.tracer.start_span("p", attributes={"fanout.manifest": manifest("a").to_json()})
        return still_open, weakref.ref(asyncio.get_running_loop())

    still_open, loop = asyncio.run(main())
    gc.collect()
    assert loop() is None
    still_open.end()
