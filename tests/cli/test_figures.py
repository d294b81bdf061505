"""The figures of reports: serial work, peaks, counts of calls and runs, gaps in the set-up, and the baseline."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout import Manifest
from otel_fanout.testing import check
from tests.cli.test_captures import CAPTURES
from tests.fleet import asks_for
from tests.manual import ROOT
from tests.runs import MS, UNREAD, agent, blind, by_status, chat, healthy, run, tool
from tests.support import document, raw_span


def report(*runs):
    return check(document(*(span for spans in runs for span in spans)), auto=True)


def overlap(*nodes, given=None):
    return report(run(*nodes, given=given))["runs"][0]["overlap"]


def test_a_serial_turn_costs_its_waits_whether_or_not_the_models_output_was_read():
    for asked in (chat(0, 10, "a", "b", "c"), chat(0, 10, attributes=UNREAD)):
        found = overlap(asked, tool("a", 10, 110, call=0), tool("b", 110, 210, call=1), tool("c", 215, 315, call=2))
        assert (found["excess_ms"], found["serial_cause"], found["peak"]) == (200, "one_by_one", 1)


@pytest.mark.parametrize("between", [[chat(110, 30_000, attributes=UNREAD)], [chat(110, 30_000, "b")], []])
def test_the_models_time_is_no_serial_work(between):
    calls = tool("a", 10, 110), *between, tool("b", 30_000, 30_100)
    assert overlap(*calls, given=by_status("a", "b"))["excess_ms"] == 0
    grouped = overlap(*calls, given=by_status("a", "b", overlap=[{"name": "g", "min_peak": 2}]))
    assert (grouped["excess_ms"], grouped["groups"][0]["excess_ms"]) == (100, 100)


def test_waits_that_the_manifest_or_a_failure_demands_are_no_serial_work():
    steps = tool("a", 0, 100), tool("b", 100, 200), tool("c", 200, 300)
    ordered = by_status("a", {"id": "b", "after": ["a"]}, {"id": "c", "after": ["b"]})
    assert overlap(*steps, given=ordered)["excess_ms"] == 0
    assert overlap(*steps, given=by_status("a", {"id": "b", "after": ["a"]}, "c"))["excess_ms"] == 100
    retried = tool("a", 0, 100, failed=True), tool("a", 150, 250), tool("b", 0, 120)
    assert overlap(*retried, given=by_status("a", "b", authority="last_attempt"))["excess_ms"] == 50 - 30


def test_serial_calls_that_follow_no_model_span_are_named_and_may_be_steps(cli):
    steps = tool("write", 10, 110), tool("publish", 110, 210)
    out = cli("check", document(*run(*steps, given=by_status("write", "publish"))))[1]
    assert "calls of 'write', 'publish': the calls ran one by one" in out
    assert "say so with `after`" in out
    asked = run(chat(0, 10, "write", "publish"), *steps, given=by_status("write", "publish"))
    out = cli("check", document(*asked))[1]
    assert ("turn 1: the calls ran one by one" in out, "`after`" in out) == (True, False)


def test_a_wait_for_approval_is_no_serial_work():
    given = by_status("a", "b", overlap=[{"name": "g", "max_peak": 2}])
    before, after = run(tool("a", 10, 110), given=given), run(tool("b", 120, 220), given=given)
    for spans, start, end, outcome in ((before, 0, 112, "suspended"), (after, 115, 230, "success")):
        attributes = {"fanout.manifest": given.to_json(), "fanout.run.id": "r", "fanout.parent.outcome": outcome}
        spans[0] = raw_span(int(spans[0]["spanId"], 16) + start, None, "p", start * MS, end * MS, attributes)
        spans[0]["traceId"], spans[1]["parentSpanId"] = spans[1]["traceId"], spans[0]["spanId"]
        spans[1]["spanId"] = f"{start + 2:016x}"
    (found,) = report(before, after)["runs"]
    assert (found["state"], found["overlap"]["excess_ms"]) == ("complete", 0)


def test_a_tool_and_its_sub_agent_are_one_call_and_time_lost_at_once_counts_once():
    def delegated(call):
        work = chat(20, 30, "x", "y"), tool("x", 30, 130, call=0), tool("y", 130, 230, call=1), chat(230, 240)
        return tool("task", 10, 250, agent("worker", 15, 245, *work), call=call)

    found = overlap(chat(0, 10, *["task"] * 3), *map(delegated, range(3)), chat(250, 260))
    assert (found["peak"], found["excess_ms"]) == (3, 100)
    assert [batch["excess_ms"] for batch in found["batches"]] == [0, 100, 100, 100]


def test_serial_sub_agents_do_not_pass_a_group_by_overlapping_their_own_tools():
    given = by_status("task", "worker", overlap=[{"name": "g", "min_peak": 2}])
    assert overlap(tool("task", 10, 250, agent("worker", 15, 245)), given=given)["status"] == "fail"


def test_a_cap_is_told_from_a_loop():
    calls = [tool("a", start, start + 100, call=call) for call, start in enumerate([10, 10, 110, 110])]
    assert overlap(chat(0, 10, *"aaaa"), *calls)["serial_cause"] == "limited_concurrency"


@pytest.mark.parametrize(
    ("capture", "peak", "least", "cause"),
    [
        ("google_adk-builtin-blocking", 1, 100, "one_by_one"),
        ("py-mcp_pydantic_ai-builtin-blocking", 1, 700, "server_queue"),
        ("langgraph-otel-blocking", 3, None, None),
        ("langgraph-traceloop-sub", 3, None, None),
    ],
)
def test_real_captures(cli, capture, peak, least, cause):
    file = CAPTURES[capture]["trace"] if capture in CAPTURES else ROOT / f"tests/data/captures/{capture}.json"
    (found,) = json.loads(cli("check", file, "--auto", "--format", "json")[1])["runs"]
    assert (found["overlap"]["peak"], found["overlap"]["serial_cause"]) == (peak, cause)
    if least is None:
        assert found["overlap"]["excess_ms"] is None
        assert "<strong>not measured</strong>" in cli("check", file, "--auto", "--format", "html")[1]
    else:
        assert least <= found["overlap"]["excess_ms"] < least + 20
        calls = [call for row in found["branches"] for call in row["attempts"] if call["turn"] == 0]
        bars = sorted((call["start_ms"], call["end_ms"]) for call in calls)
        assert (len(bars), bars[0][1] <= bars[1][0], bars[1][1] <= bars[2][0]) == (3, True, True)


@given(st.lists(st.tuples(st.integers(10, 500), st.integers(1, 300)), min_size=1, max_size=6))
def test_the_serial_work_of_a_turn_is_its_busy_time_less_its_longest_call(calls):
    spans = [tool("a", start, start + length, call=call) for call, (start, length) in enumerate(calls)]
    busy = {moment for start, length in calls for moment in range(start, start + length)}
    assert overlap(chat(0, 10, *"a" * len(calls)), *spans)["excess_ms"] == len(busy) - max(it for _, it in calls)


def test_a_branch_that_is_not_named_like_its_tool_counts_each_call_once():
    given = by_status({"id": "lookup", "tool": "a", "authority": "each"}, requested_calls=True)
    found = report(run(chat(0, 10, *"aaa"), tool("a", 10, 20, call=0), tool("a", 10, 20, call=1), given=given))
    (branch,) = found["summary"]["manifests"][0]["branches"]
    assert [branch[key] for key in ("id", "calls", "never_ran", "never_ran_calls")] == ["lookup", 2, 1, 1]


def test_dropped_calls_are_counted_as_calls_and_as_runs(cli):
    spans = run(chat(0, 10, *"aaaaaa"), tool("a", 10, 20, call=0), chat(20, 30))
    items = by_status({"id": "b", "authority": "each", "min_calls": 4})
    out = cli("check", document(*spans, *run(tool("b", 0, 10), given=items)), "--auto")[1]
    assert "5 calls of 'a' in 1 run" in out
    assert "│ 5 calls asked for, never ran" in out
    assert "3 calls of 'b' in 1 run" in out


def test_each_group_is_described_by_its_own_peak(cli):
    groups = [{"name": name, "members": list(name), "min_peak": 2} for name in ("ab", "cd")]
    calls = tool("a", 0, 100), tool("b", 0, 100), tool("c", 0, 50), tool("d", 50, 100)
    out = cli("check", document(*run(*calls, given=by_status(*"abcd", overlap=groups))))[1]
    assert "group 'cd' overlap fail: peak 1," in out
    assert "peak 3" not in out


def test_only_the_call_that_broke_a_rule_is_marked():
    given = by_status("a", {"id": "b", "after": ["a"], "authority": "each", "max_calls": 2}, forbidden=["rm"])
    calls = tool("b", 0, 10), tool("a", 10, 20), tool("b", 20, 30), tool("b", 30, 40), tool("rm", 40, 50)
    (found,) = report(run(*calls, given=given))["runs"]
    assert [[call["fault"] for call in row["attempts"]] for row in found["branches"] + found["forbidden"]] == [
        [None],
        ["out_of_order", None, "too_many_calls"],
        ["forbidden_call"],
    ]


def test_a_group_per_turn_cannot_tell_without_a_model_span():
    given = by_status("a", "b", overlap=[{"name": "g", "per": "turn", "min_peak": "all"}])
    calls = tool("a", 10, 20), tool("b", 5000, 5010)
    assert overlap(*calls, given=given)["status"] == "inconclusive"
    assert overlap(chat(0, 10, "a"), chat(20, 5000, "b"), *calls, given=given)["status"] == "pass"
    assert overlap(chat(0, 10, "a", "b"), *calls, given=given)["status"] == "fail"


@pytest.mark.parametrize("limit", [{"max_peak": 1}, {"min_peak": 2}, {"max_group_ms": 5}, {"max_launch_skew_ms": 5}])
def test_replies_neither_keep_nor_break_a_limit(limit):
    replies = [{"type": "tool_call_response", "id": f"call_{call}", "response": "ok"} for call in range(2)]
    answered = asks_for() | {"gen_ai.input.messages": json.dumps([{"role": "tool", "parts": replies}])}
    given = by_status("a", "b", overlap=[{"name": "g", **limit}])
    found = report(run(chat(0, 10, "a", "b"), chat(500, 510, attributes=answered), given=given))
    assert [found["runs"][0]["overlap"][key] for key in ("status", "excess_ms")] == ["inconclusive", None]
    assert [(it["calls"], it["p50_ms"]) for it in found["summary"]["manifests"][0]["branches"]] == [(1, None)] * 2


def test_serial_work_is_not_measured_where_no_call_was_seen():
    assert overlap(chat(0, 10, "a", "b"))["excess_ms"] is None
    assert report(run(chat(0, 10, attributes=UNREAD)))["summary"]["manifests"][0]["excess_ms"] is None


def test_inconclusive_runs_are_gaps_in_the_setup_and_no_faults(cli):
    spans = document(*blind(), *blind(), *healthy("a"))
    summary = json.loads(cli("check", spans, "--auto", "--format", "json")[1])["summary"]
    assert [(gap["reason"], gap["runs"]) for gap in summary["gaps"]] == [("content_unavailable", 2)]
    for format in ("text", "markdown", "html"):
        code, out, _ = cli("check", spans, "--auto", "--format", format)
        assert (code, "Gaps in the set-up" in out, "What to change" in out) == (2, True, False)
    suite = ElementTree.fromstring(cli("check", spans, "--auto", "--format", "junit")[1].encode())
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "0", "2"]


def test_auto_runs_are_summed_up_by_service_and_agent_and_traces_without_a_run_are_counted(cli):
    files = document(*healthy("a"), *healthy("a", name="other")), document(*healthy("a"), raw_span(1, None, "s", 0, 1))
    files[1]["resourceSpans"][0]["scopeSpans"][0]["spans"][-1]["traceId"] = "f" * 32
    for file, service in zip(files, ("shop", "bank"), strict=True):
        name = {"key": "service.name", "value": {"stringValue": service}}
        file["resourceSpans"][0]["resource"] = {"attributes": [name]}
    found = json.loads(cli("check", *files, "--auto", "--format", "json")[1])
    expected = [("bank", "lead"), ("shop", "lead"), ("shop", "other")]
    for entries in (found["summary"]["manifests"], found["runs"]):
        assert sorted((each["service"], each["agent"]) for each in entries) == expected
    assert found["summary"]["traces_without_run"] == 1
    out = cli("check", *files, "--auto")[1]
    assert ("lead in bank (auto@1)  1 run" in out, "1 trace had no run" in out) == (True, True)


def worse(cli, before, after):
    before, after = (document(*(span for spans in runs for span in spans)) for runs in (before, after))
    found = json.loads(cli("check", after, "--auto", "--baseline", before, "--format", "json")[1])
    return {(each["branch"], each["measure"]): each["message"] for each in found["baseline"]["worse"]}


def test_a_baseline_sees_a_new_reason_under_an_old_state(cli):
    given = Manifest(name="job", deadline="60s", required=["a"], proof="status", forbidden=["rm"])
    found = worse(cli, [run(given=given)], [run(tool("a", 0, 1), tool("rm", 1, 2), given=given)])
    assert found.keys() == {(None, "forbidden_call"), ("rm", "broke_rule")}


def test_a_baseline_sees_a_tool_or_an_agent_that_became_rare(cli):
    before = [healthy("a", "b") for _ in range(20)]
    found = worse(cli, before, [healthy("a", "b"), *(healthy("a") for _ in range(19))])
    assert found == {("b", "called"): "'b' is called in 1 of 20 runs (5%), down from 100%"}
    assert worse(cli, before, [*before[:19], healthy("a")]) == {}
    assert worse(cli, [*before, healthy("a", name="other")], before).keys() == {(None, "occurs")}


def test_a_baseline_tells_close_shares_apart_and_takes_no_gap_for_a_fault(cli):
    dropped = run(chat(0, 10, "a", "b"), tool("b", 10, 20, call=1), chat(20, 30))
    good = [healthy("a", "b") for _ in range(33)]
    assert "(3.0%), up from 2.9%" in worse(cli, [dropped, *good], [dropped, *good[1:]])["a", "missing"]
    found = worse(cli, [dropped, *good], [dropped, *good, blind()])
    assert found.keys() == {(None, "inconclusive")}
