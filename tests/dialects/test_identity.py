"""Which spans are tools and agents, and which of them can prove overlap, where no capture shows it."""

import pytest

from otel_fanout.testing import check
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
    (run,) = check(trace, manifests=manifest(*required, proof="status", **rules))["runs"]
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
