import json
import time
from asyncio import CancelledError
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.trace import StatusCode

from otel_fanout import FanoutProcessor, attest, branch
from otel_fanout._ledger.processor_runs import judge_facts
from otel_fanout._model.history import Freeze, ReportedVerdict
from otel_fanout._model.record import SpanRecord
from otel_fanout.testing import check
from tests.conformance.player import describe, record
from tests.strategies import cases
from tests.support import (
    APPROVAL,
    App,
    document,
    finish,
    manifest,
    otlp,
    pairs,
    raw_span,
    replay,
    resource_spans,
    run_of,
    tool_attributes,
)

CAPTURES = Path(__file__).parents[1] / "data" / "captures"
INDEX = json.loads((CAPTURES / "index.json").read_text())


def replayed(parent, spans):
    run = run_of(parent, check(otlp(spans))["runs"])
    return run["state"], run["reason"], run["overlap"]["status"]


def live(parent):
    return tuple(parent.attributes.get(f"fanout.{key}") for key in ("state", "reason", "overlap.status"))


@given(cases())
def test_a_replay_gives_the_live_verdict(case):
    parent, spans = record(case, FanoutProcessor())
    assert replayed(parent, spans) == live(parent)


endings = st.sampled_from(["ok", "ok", "ok", "cancelled", "raises", "raises after OK", "never", "bare"])
calls = st.recursive(
    st.tuples(st.sampled_from("abx"), endings, st.just([])),
    lambda inner: st.tuples(st.sampled_from("abx"), endings, st.lists(inner, max_size=2)),
    max_leaves=4,
)


@given(
    st.lists(calls, max_size=4), st.integers(-1, 4), st.sampled_from(["unique", "last_attempt", "each"]), st.booleans()
)
def test_also_with_cancellations_and_late_freezes(script, freeze_before, authority, parent_cancelled):
    app = App()
    text = manifest(
        "a", optional=["b"], authority=authority, overlap=[{"name": "g", "members": ["a"], "max_peak": 1}]
    ).to_json()

    def call(name, ending, inner):
        with suppress(CancelledError, KeyError), app.tool(name, end_on_exit=ending != "never") as span:
            for each in inner:
                call(*each)
            if ending != "bare":
                attest(name, verified=True)
            if ending == "raises after OK":
                span.set_status(StatusCode.OK)
            if ending == "cancelled" or ending.startswith("raises"):
                raise CancelledError if ending == "cancelled" else KeyError

    with (
        suppress(CancelledError),
        app.span("parent", {"fanout.manifest": text} if freeze_before < 0 else None) as parent,
    ):
        with app.span("agent"):
            for number, each in enumerate(script):
                if number == freeze_before:
                    parent.set_attribute("fanout.manifest", text)
                call(*each)
        parent.set_attribute("fanout.manifest", text)
        if parent_cancelled:
            raise CancelledError
    assert replayed(parent, app.spans) == live(app.exported("parent"))


@pytest.mark.parametrize("name", INDEX)
def test_a_capture_agrees_with_what_the_bodies_did(name):
    truth, trace = INDEX[name], json.loads((CAPTURES / name).read_text())
    variant = truth["variant"]
    owed = [{"id": "docs", "authority": "each", "min_calls": 3}] if variant == "same" else ["docs", "code", "tests"]
    for branches in [
        owed,
        *([[f"{id}_agent" for id in owed], [{"id": id, "tool": f"{id}_agent"} for id in owed]] * (variant == "sub")),
    ]:
        given = manifest(*branches, proof="status", parent={"span": "run"}, overlap=[{"name": "g", "min_peak": 3}])
        (run,) = check(trace, manifests=given)["runs"]
        healthy = len(truth["bodies_succeeded"]) == 3 and variant != "send"
        assert (run["state"] == "complete") == healthy
        early = name.startswith(("langgraph", "openai")) or branches is not owed
        expected = "fail" if not healthy or truth["span_peak"] < 3 else "inconclusive" if early else "pass"
        assert run["overlap"]["status"] in (
            {expected, "pass"} if "agent_framework-builtin-cancel" in name else {expected}
        )
        assert run["overlap"]["status"] != "pass" or truth["body_peak"] == 3


JOB = manifest("a", proof="status")
PARENT = raw_span(1, None, "p", 10, 99, {"fanout.manifest": JOB.to_json()})


def tool(id, above, name="a", start=20, end=30, **more):
    return raw_span(id, above, name, start, end, tool_attributes(name), **more)


def judged(*spans, manifests=None):
    return [run["reason"] for run in check(document(*spans), manifests=manifests)["runs"]]


def test_a_gap_above_a_span_that_fits_a_branch_is_named():
    (run,) = check(document(PARENT, tool(2, 1), raw_span(3, 0xBAD, "x", 20, 30), tool(4, 3)))["runs"]
    assert (run["state"], run["reason"]) == ("uncertain", "trace_broken")
    assert "0000000000000bad" in run["findings"][0]["message"]


def test_gaps_that_hide_nothing_do_no_harm():
    assert judged(PARENT, tool(2, 1), tool(3, 77, "other")) == ["covered"]
    assert judged(PARENT | {"parentSpanId": f"{77:016x}"}, tool(2, 1), tool(3, 77)) == ["covered"]


@pytest.mark.parametrize(
    ("span", "manifests"),
    [
        (tool(2, 77), JOB),
        (tool(2, 77), [JOB, manifest("b", name="other")]),
        (raw_span(2, 77, "x", 20, 30, {"fanout.branch.id": "a"}), None),
    ],
)
def test_a_trace_whose_parent_is_missing_is_reported(span, manifests):
    assert judged(span, manifests=manifests) == ["trace_broken"]


def test_a_crashed_outer_run_is_reported_though_an_inner_one_finished():
    outer = raw_span(9, 77, "x", 5, 100, {"fanout.branch.id": "team"})
    assert judged(outer, PARENT | {"parentSpanId": f"{9:016x}"}, tool(2, 1)) == ["trace_broken", "covered"]


def test_an_inner_run_that_never_ended_keeps_its_branches(app):
    with app.parent(manifest("a")), app.parent(manifest("a", name="inner"), end_on_exit=False) as inner:
        finish("a")
    assert app.replayed() == [app.last] == [("false_complete", "required_missing")]
    assert inner.is_recording()


@pytest.mark.parametrize(
    ("start", "end", "reason"), [(20, 100, "clock_untrusted"), (1, 5, "clock_untrusted"), (20, 10**11, "covered")]
)
def test_another_hosts_clock_cannot_hide_a_failure(start, end, reason):
    def later(span):
        return span | {key: str(int(span[key]) + 10**10) for key in ("startTimeUnixNano", "endTimeUnixNano")}

    failed = tool(3, 1, start=start, end=end, status={"code": 2})
    parts = [
        resource_spans([later(PARENT), later(tool(2, 1))], resource={"host.name": "x"}),
        resource_spans([later(failed) if start > 1 else failed], resource={"host.name": "y"}),
    ]
    assert check({"resourceSpans": parts})["runs"][0]["reason"] == reason


def test_a_crash_beside_good_runs_fails_the_check():
    by_name = raw_span(1, None, "p", 10, 99, {"fanout.manifest": "job"})
    assert judged(
        by_name, tool(2, 1), tool(2, 1, trace_id=2), raw_span(1, None, "health", 1, 2, trace_id=3), manifests=JOB
    ) == ["trace_broken", "covered"]


def test_a_single_manifest_applies_to_each_root_with_a_span_that_fits_it_whatever_else_is_in_the_input():
    both = manifest("a", "b", proof="status")
    named = [raw_span(1, None, "p", 10, 99, {"fanout.manifest": "job"}), tool(2, 1), tool(3, 1, "b")]
    entry = [raw_span(1, 77, "server", 10, 99, trace_id=2, flags=0x301), tool(2, 1, trace_id=2)]
    unrelated = [raw_span(1, None, "health", 10, 99, trace_id=3), tool(2, 1, "other", trace_id=3)]
    assert judged(*entry, manifests=both) == ["required_missing"]
    assert judged(*unrelated, manifests=both) == []
    assert sorted(judged(*named, *entry, *unrelated, manifests=both)) == ["covered", "required_missing"]
    assert judged(*unrelated, manifests=manifest("other", parent={"agent": "lead"})) == []


def test_a_single_manifest_applies_to_a_trace_whose_model_only_claims_the_work():
    claimed = manifest({"id": "refund", "when": {"value": "result.contains('Refunded')"}}, proof="status")
    name, attributes = describe({"chat": {}, "says": "Refunded in full."}, 0)
    spans = raw_span(1, None, "server", 10, 99), raw_span(2, 1, name, 20, 90, attributes)
    assert judged(*spans, manifests=claimed) == ["required_missing"]


def test_a_replay_is_never_greener_than_the_live_run_for_lack_of_spans(app):
    with app.parent(manifest("a")):
        finish("a")
        finish("a", result="other")
    assert replay(app.spans[1:]) == [("uncertain", "trace_broken")]


def test_the_version_that_a_run_was_frozen_with_is_used_though_a_newer_one_is_loaded(make_app):
    app = make_app(manifest("a"))
    with app.parent("job"):
        finish("a")
    assert app.replayed([manifest("a"), manifest("a", "b", version=2)]) == [("complete", "covered")]
    assert app.replayed() == [("uncertain", "manifest_invalid")]


def test_one_run_id_in_two_processes_without_a_ledger_is_two_runs(make_app):
    apps = make_app(), make_app()
    for app in apps:
        with app.fan_out(manifest("a"), "same"):
            finish("a")
    assert replay(apps[0].spans + apps[1].spans) == [("complete", "covered")] * 2


def test_runs_of_another_language_resume_and_finalize_by_their_id():
    def parent(trace, given, outcome="success"):
        attributes = {"fanout.manifest": given.to_json(), "fanout.run.id": "r", "fanout.parent.outcome": outcome}
        return raw_span(1, None, "p", trace * 100, trace * 100 + 50, attributes, trace)

    first = [parent(1, JOB, "suspended"), tool(2, 1, start=110, end=120)]
    assert judged(*first, parent(2, JOB)) == ["covered"]
    assert judged(*first, parent(2, JOB), parent(3, JOB)) == ["run_finalized", "covered"]
    assert judged(*first, parent(2, manifest("b"))) == ["manifest_changed", "covered"]
    revised = JOB.replace(version=2, required=["a", "b"], revision={"reason": "r", "approved_by": "x"})
    assert judged(*first, parent(2, JOB), parent(3, revised)) == ["required_missing"]


def test_a_lost_context_is_named():
    (run,) = check(document(PARENT, tool(2, None, trace_id=2)))["runs"]
    assert (run["status"], run["reason"]) == ("inconclusive", "context_lost")
    assert "without a parent" in run["summary"]


def test_an_escaped_exception_is_a_failure_whatever_the_status():
    event = {"name": "exception", "attributes": pairs({"exception.type": "X", "exception.escaped": "True"})}
    assert judged(PARENT, tool(2, 1, events=[event], status={"code": 1})) == ["required_failed"]


def test_a_branch_on_a_host_whose_clock_is_a_little_behind_counts():
    def on(host):
        parts = [
            resource_spans([PARENT], resource={"host.name": "x"}),
            resource_spans([tool(2, 1, start=5)], resource={"host.name": host}),
        ]
        return check({"resourceSpans": parts})["runs"][0]

    assert on("y")["state"] == "complete"
    assert "after the freeze" in on("x")["summary"]


def test_an_unfinished_parent_is_waiting():
    assert (
        check(document(raw_span(1, None, "p", 10, None, {"fanout.manifest": JOB.to_json()})))["runs"][0]["state"]
        == "waiting"
    )


def test_deep_trees_of_spans_and_of_runs_do_not_recurse():
    now = time.time_ns()
    chain = [raw_span(id, id - 1, "x", 20, 30) for id in range(2, 20_000)]
    assert judged(PARENT, *chain, tool(20_000, 19_999)) == ["covered"]
    nested = [
        raw_span(id, id - 1, "p", now, now, {"fanout.manifest": JOB.to_json(), **tool_attributes("a")})
        for id in range(1, 3000)
    ]
    assert judged(*nested, tool(3000, 2999, start=now, end=now)) == ["covered"] * 2999


def test_a_pause_after_an_inner_runs_end_does_not_undo_it_when_the_run_is_reopened(app):
    inner = manifest("x", name="inner", optional=["y"])
    with app.fan_out(manifest("a", proof="status")):
        with branch("a"):
            with app.fan_out(inner, "id"):
                finish("x")
                straggler = app.tracer.start_span("y", attributes={"fanout.branch.id": "y"})
            straggler.set_attribute("error.type", "GraphInterrupt")
            straggler.end()
        with app.fan_out(inner.replace(version=2, revision=APPROVAL), "id"):
            pass
    assert app.replayed() == [app.last] * 2 == [("complete", "covered")] * 2


def test_a_pause_that_a_workers_clock_puts_after_the_parents_end_still_suspends_it():
    run, tool = {"fanout.manifest": "job", "fanout.run.id": "id"}, tool_attributes("a")
    home = [
        raw_span(1, None, "run", 10, 20, run),
        raw_span(3, None, "run", 40, 50, run),
        raw_span(4, 3, "a", 41, 42, tool),
    ]
    worker = [raw_span(2, 1, "a", 11, 25, tool | {"error.type": "GraphInterrupt"})]
    parts = [resource_spans(spans, resource={"host.name": host}) for host, spans in (("x", home), ("y", worker))]
    report = check({"resourceSpans": parts}, manifests=manifest("a", proof="status"))
    assert [run["state"] for run in report["runs"]] == ["complete"]


def test_a_failed_expectation_without_a_trace_context_touches_only_the_runs_that_have_it():
    def call(id, above, result):
        return raw_span(id, above, "a", 10, 20, tool_attributes("a") | {"gen_ai.tool.call.result": result})

    spans = [call(9, None, "2")]
    for id, expect in ((1, "result < 2"), (3, "result < 3")):
        given = manifest({"id": "a", "expect": expect}).to_json()
        spans += [raw_span(id, None, "run", id, 100, {"fanout.manifest": given}), call(id + 1, id, "1")]
    reasons = {int(run["span_id"], 16): run["reason"] for run in check(document(*spans))["runs"]}
    assert reasons == {1: "context_lost", 3: "covered"}


AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "helper"}


@pytest.mark.parametrize(
    ("rules", "attributes"),
    [
        ({"forbidden": ["wipe"]}, {"fanout.branch.id": "wipe"}),
        ({"requested_calls": True}, AGENT),
        ({"requested_calls": True}, {"gen_ai.operation.name": "chat"}),
    ],
)
def test_anything_that_a_run_could_owe_or_forbid_marks_it_from_below_a_gap(rules, attributes):
    parent = raw_span(1, None, "p", 10, 99, {"fanout.manifest": manifest("a", proof="status", **rules).to_json()})
    assert judged(parent, tool(2, 1), raw_span(3, 77, "x", 40, 50, attributes)) == ["trace_broken"]


def test_a_verdict_that_lacked_spans_does_not_read_back_from_a_ledger_as_complete():
    final = ReportedVerdict("final", 1, "uncertain", "trace_broken", "same ids", "success", 99, "x", 0, "inconclusive")
    call = SpanRecord(2, 1, "a", 20, 30, tool="a")
    _, verdict = judge_facts([Freeze("r", manifest("a", proof="status").to_json(), 10), call, final], 200)
    assert (verdict.reason, verdict.corrected) == ("trace_broken", False)
