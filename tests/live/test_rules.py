"""Expectations, keys, order and limits: at a gate, across parents and processors, and from a file."""

import asyncio
import json
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from opentelemetry import propagate, trace

from otel_fanout import (
    Manifest,
    ManifestError,
    aallows,
    acurrent_verdict,
    allows,
    attest,
    branch,
    digest,
    merged,
    verify,
)
from otel_fanout.testing import check
from tests.support import APPROVAL, codes, finish, logs, manifest, no_context, otlp, outcome, tool_attributes

COMPLETE, OUT_OF_ORDER = ("complete", "covered"), ("false_complete", "out_of_order")
NO_CONTENT = ("unverified", "content_unavailable")
ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
CHECK = {"id": "check", "key": "args.order", "expect": "result.risk == 'low'"}
REFUND = {"id": "refund", "key": "args.order", "after": ["check"], "max_calls": 1}
SUPPORT = manifest(proof="status", optional=[CHECK, REFUND], forbidden=["delete_*"])


@contextmanager
def calling(app, name, result=None, context=None, **args):
    with app.span(
        f"execute_tool {name}", tool_attributes(name) | {ARGUMENTS: json.dumps(args)}, context=context
    ) as span:
        yield span
        if result is not None:
            span.set_attribute(RESULT, result if isinstance(result, str) else json.dumps(result))


def call(app, name, result=None, **args):
    with calling(app, name, result, **args):
        pass


def gated_refund(app, order):
    with calling(app, "refund", order=order):
        return allows("refund")


def without_content(spans):
    document = otlp(spans)
    for part in document["resourceSpans"]:
        for span in part["scopeSpans"][0]["spans"]:
            span["attributes"] = [each for each in span["attributes"] if each["key"] not in (ARGUMENTS, RESULT)]
    return document


def test_a_gate_turns_down_what_would_break_a_rule_and_the_run_stays_whole(app):
    with app.fan_out(SUPPORT):
        early = gated_refund(app, 7)
        call(app, "check", {"risk": "low"}, order=7)
        call(app, "check", {"risk": "high"}, order=8)
        answers = [gated_refund(app, order) for order in (8, "7", 7)]
    assert (bool(early), early.reason, "'check'" in str(early)) == (False, "out_of_order", True)
    assert [each.reason for each in answers] == ["out_of_order", None, "too_many_calls"]
    assert app.replayed() == [app.last] == [COMPLETE]
    assert [span.attributes.get("fanout.attempt.refused") for span in app.spans if "refund" in span.name] == [
        True,
        True,
        None,
        True,
    ]
    assert [(row.id, len(row.attempts)) for row in app.verdicts[0].branches] == [("check", 2), ("refund", 1)]


def test_a_gate_before_the_call_marks_nothing(app):
    with app.fan_out(SUPPORT) as run, app.tool("planner"):
        assert allows("refund", {"order": 7}).reason == "out_of_order"
        call(app, "check", {"risk": "low"}, order=7)
        with no_context():
            assert run.allows("refund", {"order": 7})
        assert allows("planner")
        assert allows("weather")
        assert [allows(name).reason for name in ("refund", "refnud", "delete_user")] == [
            "content_unavailable",
            "unknown_branch",
            "forbidden_call",
        ]
    assert not any("fanout.attempt.refused" in span.attributes for span in app.spans)
    assert outcome(run.verdict()) == COMPLETE


def test_a_no_for_another_key_does_not_erase_a_call_that_went_ahead(app):
    with app.fan_out(SUPPORT.replace(required=[{"id": "notify", "when": "refund"}])):
        call(app, "check", {"risk": "low"}, order=7)
        with app.tool("refund"):
            assert [allows("refund", {"order": order}).reason for order in (7, 7, 8)] == [None, None, "out_of_order"]
    assert app.replayed() == [app.last] == [("false_complete", "required_missing")]


def test_an_expectation_that_fails_without_a_trace_context_is_not_lost(app):
    with app.fan_out(manifest(CHECK)):
        call(app, "check", {"risk": "low"}, order=7)
        with no_context():
            call(app, "check", {"risk": "high"}, order=7)
    assert app.last == ("uncertain", "context_lost")


def test_arguments_that_cannot_be_read_are_not_quoted(app, caplog):
    class Model:
        def model_dump(self, **options):
            raise RuntimeError("s3cret")

    with app.fan_out(SUPPORT):
        assert allows("refund", Model()).reason == "content_unavailable"
    assert caplog.text == ""


def test_without_any_model_output_the_tools_that_ran_still_get_their_rows(app):
    with app.fan_out(Manifest.auto()), suppress(OSError):
        call(app, "a")
        with app.tool("b"):
            raise OSError
    rows = [(row.id, row.status) for row in app.verdicts[0].branches]
    assert (app.last, rows) == (("incomplete", "required_failed"), [("a", "covered"), ("b", "failed")])


def test_outside_a_recorded_run_nothing_is_allowed(app):
    with app.fan_out(SUPPORT) as run:
        pass
    assert [each.reason for each in (allows("check"), run.allows("check"))] == ["not_recording"] * 2


def test_a_forbidden_call_that_was_turned_down_breaks_nothing(app):
    with app.fan_out(SUPPORT), app.tool("delete_user"), app.span("guard"):
        assert allows("delete_user").reason == "forbidden_call"
    assert app.replayed() == [app.last] == [COMPLETE]


def test_a_call_that_started_too_soon_is_turned_down_though_the_check_has_ended_since(app):
    with app.fan_out(SUPPORT) as run, calling(app, "refund", order=7):
        call(app, "check", {"risk": "low"}, context=trace.set_span_in_context(run.span), order=7)
        assert allows("refund").reason == "out_of_order"
    assert app.last == COMPLETE


def test_of_calls_that_ask_at_once_as_many_as_the_limit_go_ahead(app):
    barrier = threading.Barrier(4)

    def refund(run):
        with run.branch("refund"):
            barrier.wait()
            return bool(allows("refund", {"order": 7}))

    for _ in range(20):
        with app.fan_out(SUPPORT) as run, ThreadPoolExecutor(4) as pool:
            call(app, "check", {"risk": "low"}, order=7)
            allowed = sum(pool.map(refund, [run] * 4))
        assert (allowed, app.last) == (1, COMPLETE)


def test_a_check_that_came_after_the_call_had_started_is_too_late_for_it(app):
    given = manifest("check", optional=[{"id": "refund", "after": ["check"], "proof": "status"}])
    for verified_first, expected in ((True, COMPLETE), (False, OUT_OF_ORDER)):
        with app.fan_out(given):
            call(app, "check")
            steps = [lambda: verify("check", True, "report"), lambda: call(app, "refund")]
            for step in steps if verified_first else reversed(steps):
                step()
        assert app.last == expected


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize(("order", "expected"), [(7, COMPLETE), (8, OUT_OF_ORDER)])
def test_rules_hold_across_a_resume(make_app, tmp_path, durable, order, expected):
    first = make_app(ledger=f"sqlite:///{tmp_path}/l.db" if durable else None)
    second = make_app(ledger=f"sqlite:///{tmp_path}/l.db") if durable else first
    with first.fan_out(SUPPORT, "id") as run:
        call(first, "check", {"risk": "low"}, order=7)
        run.suspend()
    with second.fan_out(SUPPORT, "id"):
        assert bool(allows("refund", {"order": order})) is (expected == COMPLETE)
        call(second, "refund", order=order)
    assert second.last == expected


WORKER = """
import json, sys
from opentelemetry import context, propagate
from tests.live.test_rules import call, gated_refund
from tests.support import App
app = App(ledger=sys.argv[1])
context.attach(propagate.extract(json.loads(sys.argv[2])))
print(gated_refund(app, 7).reason, gated_refund(app, 7).reason)
call(app, sys.argv[3], order=7)
"""


@pytest.mark.parametrize(
    ("extra", "reason"), [("other", "covered"), ("refund", "too_many_calls"), ("delete_x", "forbidden_call")]
)
def test_rules_hold_across_workers(make_app, tmp_path, extra, reason):
    app = make_app(ledger=(url := f"sqlite:///{tmp_path}/l.db"))
    with app.fan_out(SUPPORT):
        call(app, "check", {"risk": "low"}, order=7)
        propagate.inject(headers := {})
        printed = subprocess.check_output([sys.executable, "-c", WORKER, url, json.dumps(headers), extra], text=True)
    assert (printed, app.verdicts[0].reason) == ("None too_many_calls\n", reason)


@pytest.mark.parametrize("durable", [False, True])
def test_the_awaitable_gates_give_the_same_answers(make_app, tmp_path, durable):
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db" if durable else None)

    async def main():
        async with app.fan_out(manifest(CHECK, optional=[REFUND], proof="status")) as run:
            with calling(app, "refund", order=7):
                assert (await aallows("refund")).reason == "out_of_order"
            assert (await run.averdict()).todo == ("check",)
            call(app, "check", {"risk": "low"}, order=7)
            assert await run.aallows("refund", {"order": 7})
            assert (await acurrent_verdict()).ok
        assert await run.averdict() is app.verdicts[0]

    asyncio.run(main())
    assert app.replayed() == [app.last] == [COMPLETE]


def test_a_replay_needs_no_content_unless_the_expressions_have_changed(make_app):
    given = manifest(CHECK)
    app = make_app(given)
    for risk in ("low", "high"):
        with app.fan_out("job"):
            call(app, "check", {"risk": risk}, order=7)
    stricter = manifest(CHECK | {"expect": "result.risk == 'none'"})
    assert [
        sorted(run["reason"] for run in check(spans, manifests=each)["runs"])
        for each in (given, stricter)
        for spans in (otlp(app.spans), without_content(app.spans))
    ] == [["check_failed", "covered"]] * 2 + [["check_failed"] * 2, ["content_unavailable"] * 2]


def test_a_revision_cannot_reuse_the_outcome_of_other_expressions(app):
    with app.fan_out(manifest(CHECK)) as run:
        call(app, "check", {"risk": "low"}, order=7)
        run.revise(manifest(CHECK | {"expect": "result.score > 1"}, version=2, revision=APPROVAL))
    assert app.last == NO_CONTENT


def test_feedback_names_the_items_that_are_left_and_nothing_once_they_are_done(app):
    plan = {"id": "crawl", "tool": "fetch", "key": "args.region", "items": ["eu", "us", "ap"], "expect": "result.ok"}
    given = manifest(plan, optional=["x", "y"], optional_quorum=1, authority="last_attempt")
    with app.fan_out(given) as run:
        call(app, "fetch", {"ok": False}, region="eu")
        with suppress(OSError), calling(app, "fetch", region="us"):
            raise OSError
        call(app, "fetch", {"ok": True}, region="mars")
        before = run.verdict()
        for region in plan["items"]:
            call(app, "fetch", {"ok": True}, region=region)
        finish("x")
    assert before.todo == ("crawl", "x", "y")
    assert before.feedback().splitlines()[1:] == [
        "- 'crawl' (by calling 'fetch') failed for 'us'",
        "- 'crawl' (by calling 'fetch') gave a result that did not pass its check for 'eu'; it must meet `result.ok`",
        "- 'crawl' (by calling 'fetch') has not been called for 'ap'",
        "- 1 more of 'x', 'y'",
    ]
    assert (run.verdict().todo, run.verdict().feedback(), codes(run.verdict())) == ((), "", ["unplanned_calls"])


def test_a_parent_that_gives_up_is_not_falsely_complete(app):
    with app.fan_out(manifest("a")) as run:
        run.fail("out of budget")
        run.suspend()
        assert outcome(run.verdict()) == ("incomplete", "parent_failed")
    assert app.replayed() == [app.last] == [("incomplete", "parent_failed")]
    assert "out of budget" in app.verdicts[0].summary
    assert app.exported("fan_out job").status.is_ok


@pytest.mark.parametrize(("first", "second", "reason"), [("a", "b", "covered"), ("b", "a", "unknown_result")])
def test_a_result_that_is_merged_as_another_branchs_names_both(app, first, second, reason):
    with app.fan_out(manifest("a", "b")):
        finish("a", "b")
        merged(by_branch={"a": [first, "ok"], "b": [second, "ok"]})
    assert [each[1] for each in app.replayed()] == [app.last[1]] == [reason]
    assert reason == "covered" or ("'a'" in app.verdicts[0].summary and "'b'" in app.verdicts[0].summary)


def test_an_expectations_digest_is_that_of_the_value_and_one_from_attest_stays(app):
    with app.fan_out(manifest({"id": "a", "expect": "result.n > 0"}, {"id": "b", "expect": "result.n > 0"})):
        call(app, "a", {"n": 1})
        with calling(app, "b", {"n": 2}):
            attest("mine")
        merged([{"n": 1}, "mine"])
    assert app.last == COMPLETE
    assert app.exported("execute_tool a").attributes["fanout.evidence.digest"] == digest({"n": 1})


def test_a_failed_attest_beats_an_expectation_that_holds(app):
    with app.fan_out(manifest({"id": "a", "expect": "true"})), calling(app, "a", "text"):
        attest(None, verified=False)
    assert app.replayed() == [app.last] == [("unverified", "check_failed")]


@pytest.mark.parametrize("same_result", [False, True])
def test_repeated_successes_get_a_finding_whose_advice_hides_nothing(app, same_result):
    with app.fan_out(manifest("charge")):
        for number in range(3):
            finish("charge", result=same_result or number)
    (finding,) = app.verdicts[0].findings
    assert finding.code == ("repeated_calls" if same_result else "conflicting_receipts")
    assert ("max_calls" in finding.message, "each" in finding.message) == (True, True)


def test_no_argument_result_or_key_leaves_the_process(make_app, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    marker, (logger_provider, records) = "s3cret-marker", logs(only=None)
    app = make_app(ledger=f"sqlite:///{tmp_path}/l.db", logger_provider=logger_provider)
    given = manifest(
        {"id": "erring", "key": "int(args.order)", "expect": "result.text.matches('(' + args.order)"},
        {"id": "planned", "key": "args.order", "items": ["own-item"], "expect": "result[args.order]"},
        CHECK,
        REFUND,
    )
    with app.fan_out(given) as run:
        for name in ("erring", "planned", "check", "refund", "refund"):
            call(app, name, {"text": marker, marker: marker}, order=marker)
        said = [allows("refund", {"order": marker}), run.verdict().feedback()]
    app.processor.shutdown()
    verdict = run.verdict()
    assert {"too_many_calls", "out_of_order", "check_failed", "content_unavailable"} <= set(codes(verdict))
    assert "result.risk == 'low'" in str(verdict)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    metrics = app.reader.get_metrics_data().to_json()
    everything = [*said, verdict.findings, verdict.branches, without_content(app.spans), stored, metrics, caplog.text]
    assert marker not in repr([*everything, [(record.body, dict(record.attributes)) for record in records]])


@pytest.mark.parametrize(
    ("expect", "result", "expected"),
    [
        ("result.ok", {"ok": True, "id": 2**80, "more": [-(2**70)]}, COMPLETE),
        ("result.id > 1000", {"id": 2**80}, COMPLETE),
        ("result.ok", {"ok": True, "text": "\ud83d"}, COMPLETE),
        ("result.ok", {"ok": True, "text": "x" * 10 * 2**20}, NO_CONTENT),
        ("size(result) > 0", "[" * 5000 + "]" * 5000, NO_CONTENT),
        ("result.word == 'ok'", {"word": "ok\0 not"}, ("unverified", "check_failed")),
        ("result.ok", {"ok": "true"}, ("unverified", "check_failed")),
        ("result.args == 1", {"args": 1}, COMPLETE),
        ("size(result) > 0 && result.all(x, x.n >= 0)", [{"n": n} for n in range(5000)], COMPLETE),
        ("result.all(x, x >= 0)", list(range(20_000)), NO_CONTENT),
        ("result.map(x, result + result).size() > 0", list(range(9000)), NO_CONTENT),
        ("[result]" + ".map(a, a + a)" * 5 + ".size() > 0", "text" * 10**6, NO_CONTENT),
        ("[1]" + ".map(a, result.map(b, a))" * 20 + ".size() > 0", [1, 2, 3], NO_CONTENT),
        ("result.rows.all(x, result.text.contains('y'))", {"rows": [0] * 9000, "text": "x" * 10**6 + "y"}, NO_CONTENT),
    ],
    ids=range(14),
)
def test_odd_large_and_costly_content(app, expect, result, expected):
    with app.fan_out(manifest({"id": "a", "expect": expect})):
        call(app, "a", result)
    assert app.last == expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([{"order": 1}, {"order": 2}], COMPLETE),
        ([{"order": 1}, {"order": 1.0}], ("false_complete", "required_missing")),
        ([{"order": 1}, {"order": 2}, {}], NO_CONTENT),
    ],
)
def test_min_calls_counts_keys_and_a_call_without_one_is_not_waved_through(app, calls, expected):
    with app.fan_out(manifest({"id": "a", "key": "args.order", "min_calls": 2}, proof="status")):
        for args in calls:
            call(app, "a", **args)
    assert app.replayed() == [app.last] == [expected]


def test_a_branch_inside_its_tool_shares_the_tools_key_and_is_one_call(app):
    with app.fan_out(SUPPORT):
        with calling(app, "check", {"risk": "low"}, order=7), branch("check"):
            pass
        with calling(app, "refund", order=7), branch("refund"):
            assert allows("refund")
    assert app.replayed() == [app.last] == [COMPLETE]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"required": [{"id": "a", "after": ["b"]}, {"id": "b", "after": ["a"]}]}, "cycle"),
        ({"required": [{"id": "a", "after": ["a"]}]}, "cycle"),
        ({"required": ["check", {"id": "a", "after": ["chekc"]}]}, "did you mean 'check'"),
        ({"required": [{"id": "a", "when": "b"}]}, "'b' is no branch"),
        ({"required": ["a"], "optional": [{"id": "b", "when": "a"}]}, "move the branch to `required`"),
        ({"required": [{"id": "a", "items": ["x"]}]}, "add `key`"),
        ({"required": [{"id": "a", "key": "args.x", "authority": "each"}]}, "does not go with `each`"),
        ({"required": [{"id": "a", "evidence": "result"}]}, "add `expect`"),
        ({"required": [{"id": "a", "expect": "reslt.ok"}]}, "reslt"),
        ({"required": [{"id": "a", "expect": "1 + 1"}]}, "never true or false"),
        ({"required": [{"id": "a", "expect": "true || " * 200 + "true"}]}, "limit of 1,000"),
        *(
            ({"required": [{"id": "a", "expect": "[1]" + f".map(a, {copies})" * 25 + ".size() > 0"}]}, "too often")
            for copies in ("a + a", "[a, a]", "{a: a}", "{'x': a, 'y': a}", "[a, 'x', a]")
        ),
        ({"required": [{"id": "a", "max_calls": 0}]}, "`forbidden`"),
        ({"required": ["a"], "overlap": [{"name": "g", "max_peak": 0}]}, "`forbidden`"),
        ({"required": ["a"], "quorums": [{"name": "q", "of": ["a"], "at_least": 1}]}, "no optional branch"),
        ({"optional": ["a"], "quorums": [{"name": "q", "of": ["a"], "at_least": "101%"}]}, "between 1 and 1"),
        ({"forbidden": [{}]}, "the selector is empty"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused_with_its_remedy(keys, said):
    with pytest.raises(ManifestError, match=said):
        Manifest(name="m", deadline=1, **keys)


def test_without_the_extra_an_expression_names_it_and_other_manifests_load_none_of_it():
    program = """
import sys
from otel_fanout import *
Manifest(name="m", deadline=1, required=["a", {"id": "b", "after": ["a"], "max_calls": 1}], forbidden=["x*"])
assert not [name for name in sys.modules if name.startswith("cel")]
sys.modules["cel_expr_python"] = None
try:
    Manifest(name="m", deadline=1, required=[{"id": "a", "expect": "true"}])
except ManifestError as error:
    print(error)
"""
    assert "otel-fanout[cel]" in subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.parametrize(("order", "reason"), [(7, "too_many_calls"), (8, "out_of_order")])
def test_a_gate_before_a_call_does_not_take_one_in_progress_for_it(app, order, reason):
    with app.fan_out(SUPPORT):
        call(app, "check", {"risk": "low"}, order=7)
        in_progress = app.tracer.start_span("refund", attributes=tool_attributes("refund") | {ARGUMENTS: '{"order":7}'})
        assert allows("refund", {"order": order}).reason == reason
        in_progress.end()


def test_a_call_that_paused_before_it_showed_its_key_is_answered_by_the_resumed_one(app):
    given = manifest({"id": "refund", "key": "args.order"}, proof="status")
    with app.fan_out(given, "id"), app.span("refund", tool_attributes("refund") | {"error.type": "GraphInterrupt"}):
        pass
    assert app.last == ("waiting", "required_missing")
    with app.fan_out(given, "id"):
        call(app, "refund", order=7)
    assert [app.last] == app.replayed() == [COMPLETE]
