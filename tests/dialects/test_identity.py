"""Which spans are tools and agents, and which of them can prove overlap, where no capture shows it."""

import json

import pytest

from otel_fanout import attest, branch
from otel_fanout.testing import Recorder, check
from tests.support import document, manifest, raw_span, tool_attributes

MS = 1_000_000
ORIGIN = 1_800_000_000_000 * MS + 123_456


def run_of(*children, required=("a",), resource=None, scope="app", **rules):
    """Each child is a name, attributes and further fields. They all run at once."""
    spans = [
        raw_span(number, 1, name, ORIGIN + MS, ORIGIN + 50 * MS, attributes, **more)
        for number, (name, attributes, more) in enumerate(children, 2)
    ]
    trace = document(raw_span(1, None, "parent", ORIGIN, ORIGIN + 99 * MS), *spans, scope=scope, resource=resource)
    (run,) = check(trace, manifests=manifest(*required, proof="status", parent={"span": "parent"}, **rules))["runs"]
    return run


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("invoke_workflow a", {"gen_ai.operation.name": "invoke_workflow"}),
        ("flow", {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": "a"}),
        ("a.task", {"traceloop.span.kind": "task", "traceloop.entity.name": "a"}),
        ("a", {"langfuse.observation.type": "tool"}),
        ("a", {"langfuse.observation.type": "agent"}),
        ("a", {"mlflow.spanType": '"TOOL"'}),
        ("a", {"mlflow.spanType": '"AGENT"'}),
        ("running tool", {"logfire.msg": "running tool: a", "gen_ai.tool.name": "a"}),
        ("a.__call__", {"openinference.span.kind": "TOOL"}),
    ],
)
def test_a_branch_is_found_by_its_name_in_each_dialect(name, attributes):
    assert run_of((name, attributes, {}))["reason"] == "covered"
    assert run_of((name, attributes, {"status": {"code": 2}}))["reason"] == "required_failed"


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("a", {}),
        ("execute_tool a", {}),
        ("a", {"langfuse.observation.type": "span"}),
        ("haystack.agent.hook.human_in_the_loop.strategy", {"haystack.tool.name": "a"}),
        ("tools/list", {"mcp.method.name": "tools/list", "gen_ai.tool.name": "a"}),
    ],
)
def test_other_spans_cover_nothing(name, attributes):
    assert run_of((name, attributes, {}))["reason"] == "required_missing"


@pytest.mark.parametrize("selector", [{"id": "a._execute_core"}, {"id": "x", "agent": "a._execute_core"}])
def test_the_whole_name_of_a_span_still_selects_it(selector):
    child = ("a._execute_core", {"openinference.span.kind": "AGENT"}, {})
    assert run_of(child, required=[selector])["reason"] == "covered"


def test_a_span_that_lost_attributes_is_known_by_its_name():
    failed = ("execute_tool a", {}, {"droppedAttributesCount": 2, "status": {"code": 2}})
    assert run_of(failed)["reason"] == "required_failed"


@pytest.mark.parametrize(
    ("scope", "extra", "overlap"),
    [
        ("app", {}, "pass"),
        ("", {}, "pass"),
        ("app", {"traceloop.association.properties.langgraph_node": "n", "mlflow.spanType": '"UNKNOWN"'}, "pass"),
        ("opentelemetry.instrumentation.fastapi", {}, "inconclusive"),
        ("app", {"gen_ai.tool.type": "function"}, "inconclusive"),
        ("pydantic-ai", {"gen_ai.tool.type": "function"}, "inconclusive"),
        ("opentelemetry.instrumentation.fastapi", {"gen_ai.agent.call.id": "1"}, "pass"),
    ],
)
def test_spans_prove_overlap_only_if_the_scope_or_the_attributes_vouch_for_them(scope, extra, overlap):
    tools = [(name, tool_attributes(name) | extra, {}) for name in "ab"]
    run = run_of(*tools, required="ab", scope=scope, overlap=[{"name": "g", "min_peak": 2}])
    assert run["overlap"]["status"] == overlap


def model_span(id, parent, start, *tools):
    parts = [{"type": "tool_call", "id": tool, "name": tool} for tool in tools] or [{"type": "text"}]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": json.dumps([{"parts": parts}])}
    return raw_span(id, parent, "chat", ORIGIN + start * MS, ORIGIN + (20 - start) * MS, attributes)


@pytest.mark.parametrize(("inner", "served", "reason"), [(["a"], True, "covered"), ([], False, "call_ambiguous")])
def test_a_request_counts_once_however_many_spans_are_around_the_model_call(inner, served, reason):
    unread = raw_span(3, 2, "chat", ORIGIN + 2 * MS, ORIGIN + 18 * MS, {"gen_ai.operation.name": "generate_content"})
    tool = raw_span(5, 1, "a", ORIGIN + 30 * MS, ORIGIN + 40 * MS, tool_attributes("a"))
    spans = [raw_span(1, None, "parent", ORIGIN, ORIGIN + 99 * MS), model_span(2, 1, 1, "a"), unread]
    trace = document(*spans, model_span(4, 3, 3, *inner), *[tool] * served)
    (run,) = check(trace, manifests=manifest(requested_calls=True))["runs"]
    assert run["reason"] == reason


def test_the_recorder_keeps_what_the_content_showed_and_not_the_content():
    recorder = Recorder()
    result = {"openinference.span.kind": "TOOL", "output.value": '{"error": "secret"}'}
    with recorder.tracer.start_as_current_span("parent"):
        recorder.tracer.start_span("a", attributes=result).end()
    assert "secret" not in json.dumps(recorder.trace())
    assert check(recorder.trace(), manifests=manifest("a", proof="status"))["runs"][0]["reason"] == "error_result"


def test_evidence_rises_through_a_workflow_to_the_branch_around_it(app):
    with app.parent(manifest("a")), branch("a"), app.span("flow", {"gen_ai.operation.name": "invoke_workflow"}):
        attest("found", verified=True)
    assert app.replayed() == [("complete", "covered")]


@pytest.mark.parametrize(
    ("client", "overlap"),
    [("openai", "pass"), ("anthropic", "pass"), ("litellm", "pass"), ("langchain", "inconclusive")],
)
def test_model_calls_of_any_kind_prove_that_agents_overlapped_unless_a_callback_opened_them(client, overlap):
    agents = [
        raw_span(id, 1, name, ORIGIN + MS, ORIGIN + 50 * MS, {"openinference.span.kind": "AGENT"})
        for id, name in ((2, "a"), (3, "b"))
    ]
    calls = [
        raw_span(id + 2, id, "ChatCompletion", ORIGIN + 2 * MS, ORIGIN + 40 * MS, {"openinference.span.kind": "LLM"})
        for id in (2, 3)
    ]
    parent = raw_span(1, None, "crew", ORIGIN, ORIGIN + 99 * MS)
    trace = document(parent, *agents, scope="openinference.instrumentation.crewai")
    trace["resourceSpans"] += document(*calls, scope=f"openinference.instrumentation.{client}")["resourceSpans"]
    given = manifest("a", "b", proof="status", overlap=[{"name": "both", "min_peak": 2}])
    assert [run["overlap"]["status"] for run in check(trace, manifests=given)["runs"]] == [overlap]


def test_tools_that_are_named_after_their_class_leave_a_missing_branch_in_doubt():
    attributes = {"traceloop.span.kind": "tool", "traceloop.entity.name": "DynamicStructuredTool"}
    run = run_of(("DynamicStructuredTool.tool", attributes, {}))
    assert (run["status"], run["reason"]) == ("inconclusive", "trace_broken")
