"""`otel-fanout explain` shows a run as the judge saw it."""

import json
import re

import pytest

from tests.conformance.player import load_cases, record
from tests.live.test_plans import PLANNED, plan, research
from tests.live.test_rules import without_content
from tests.support import otlp

PLAN = {"tool": "plan", "result": {"topics": ["pricing", "churn"]}, "at": [10, 100]}
PRICING = {"tool": "research", "args": {"topic": "pricing"}, "result": {"n": 1}, "at": [110, 300]}
RESEARCH = {"id": "research", "key": "args.topic", "items": {"from": "plan", "value": "result.topics"}}


def trace_of(*spans, branch=RESEARCH, first="plan"):
    return otlp(record({"manifest": {"proof": "status", "required": [first, branch]}, "spans": list(spans)})[1])


def lines_of(output):
    return re.sub(r"\b[0-9a-f]{16}(?:[0-9a-f]{16})?\b", "ID", output).splitlines()


def test_the_tree_the_content_the_values_and_the_findings(cli):
    code, output, errors = cli("explain", trace_of(PLAN, PRICING, {"tool": "other", "error": True, "at": [400, 500]}))
    assert (code, errors) == (0, "")
    lines = lines_of(output)
    assert lines[0] == "false_complete (required_missing): case@1"
    assert lines[lines.index("Spans") + 1 : lines.index("Findings")] == [
        "  parent  [parent]  at 0 ms for 1 s, span ID",
        "    execute_tool plan  [tool 'plan', branch 'plan']  at 10 ms for 90 ms, span ID  <- required_missing",
        "      | args: not recorded",
        '      | result: {"topics": ["pricing", "churn"]}',
        '      | items of \'research\' `result.topics`: ["pricing", "churn"]',
        "    execute_tool research  [tool 'research', branch 'research']  at 110 ms for 190 ms, span ID",
        '      | args: {"topic": "pricing"}',
        '      | result: {"n": 1}',
        '      | key `args.topic`: "pricing"',
        "    execute_tool other  [tool 'other', no branch, failed]  at 400 ms for 100 ms, span ID",
        "      | args: not recorded",
        "      | result: not recorded",
        "",
        "Branches",
        "  'plan': required, covered, 1 attempt",
        "  'research': required, missing (items_missing), 1 attempt",
        "    'pricing': covered",
        "    'churn': missing (never_started)",
        "",
    ]
    assert lines[-1].startswith(
        "  required_missing (span ID): required branch 'research' (for 'churn') was never called"
    )


def test_an_error_and_a_wrong_type_are_shown_where_they_happened(cli):
    trace = trace_of(PLAN | {"result": {"topics": "all"}}, PRICING, branch=RESEARCH | {"expect": "result.hits > 0"})
    output = cli("explain", trace)[1]
    assert '`result.topics`: "all", which gave no answer: it must give a list of keys' in output
    assert "expect `result.hits > 0`: error: the field 'hits' is missing" in output


def test_an_agent_shows_what_it_takes_from_its_model_calls(cli):
    chat = {"chat": {}, "prompt": "What now?", "says": '{"topics": []}', "at": [20, 90]}
    output = cli("explain", trace_of({"agent": "plan", "at": [10, 100], "spans": [chat]}))[1]
    assert '| args, from its first model call: "What now?"' in output
    assert '| result, from its last model output: {"topics": []}' in output
    assert "| items of 'research' `result.topics`: []" in output


def test_calls_without_spans_show_on_the_model_calls(cli):
    asks = {"chat": {"c1": ["plan", {"goal": "grow"}]}, "at": [10, 20]}
    output = cli("explain", trace_of(asks, {"chat": {}, "replies": {"c1": PLAN["result"]}, "at": [30, 40]}))[1]
    assert """| asks for 'plan': {"goal": "grow"}""" in output
    assert """`result.topics`: ["pricing", "churn"]""" in output


def test_without_content_it_shows_what_the_processor_found(cli, app):
    with app.fan_out(PLANNED):
        plan(app, "pricing", "churn")
        research(app, "pricing")
    output = cli("explain", without_content(app.spans))[1]
    assert "`result.topics`: 2 items, as digests" in output
    assert "key `args.topic`: sha256:" in output
    assert "item 2 of 2" in output


def test_it_chooses_the_worst_run_unless_a_trace_is_named(cli):
    good, bad = trace_of(PLAN | {"result": {"topics": []}}), trace_of(PLAN)
    trace_id = good["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["traceId"]
    _, output, errors = cli("explain", good, bad)
    assert (output.split()[0], "1 more trace; choose one with --trace-id" in errors) == ("false_complete", True)
    for given in (trace_id, trace_id[:12].upper(), f"0x{trace_id}"):
        _, output, errors = cli("explain", good, bad, "--trace-id", given)
        assert (output.split()[0], errors) == ("complete", "")
    assert cli("explain", good, "--trace-id", "nothing") == (
        2,
        "",
        "otel-fanout: --trace-id 'nothing' fits no trace of the input\n",
    )


def test_a_trace_without_a_run_still_shows_its_spans(cli):
    trace = trace_of(PRICING)
    for part in trace["resourceSpans"]:
        span = part["scopeSpans"][0]["spans"][0]
        span["attributes"] = [pair for pair in span["attributes"] if pair["key"] != "fanout.manifest"]
    code, output, _ = cli("explain", trace)
    assert (code, output.startswith("no run: "), '{"topic": "pricing"}' in output) == (2, True, True)
    given = {"name": "m", "deadline": "1m", "proof": "status", "required": ["research"]}
    assert cli("explain", trace, "-m", given)[1].startswith("complete (covered): m@1")


def test_content_is_cut_and_cannot_steer_the_terminal(cli):
    text = "\x1b[2J\x9b\u202e\n" + "x" * 1000
    trace = trace_of(PLAN | {"result": {"topics": [text]}}, PRICING | {"tool": "a\x1b[0m", "result": json.dumps(text)})
    output = cli("explain", trace)[1]
    assert (output.replace("\n", "").isprintable(), "x" * 500 in output, "--all shows" in output) == (True, False, True)
    assert "x" * 1000 in cli("explain", trace, "--all")[1]


@pytest.mark.parametrize("part", range(4))
def test_it_gives_the_verdict_of_every_worked_case(cli, part):
    for case in [case for case in load_cases() if not case.get("live_only") and "state" in case["expect"]][part::12]:
        parent, spans = record(case)
        code, output, _ = cli("explain", otlp(spans), "--trace-id", f"{parent.context.trace_id:032x}")
        assert (code, f"\n{case['expect']['state']} (" in f"\n{output}") == (0, True), case["case"]
