"""An exception means the same ending whether it is seen in flight or read from a recorded span."""

import asyncio
import concurrent.futures

import pytest

from otel_fanout._dialects.endings import ending_of_exception
from otel_fanout._dialects.events import attributes_from_events
from otel_fanout.testing import check
from tests.support import document, manifest, raw_span, tool_attributes

MS = 10**6


class GraphInterrupt(Exception):
    pass


@pytest.mark.parametrize(
    ("exception", "ending"),
    [
        (OSError(), "exception"),
        (GraphInterrupt(), "pause"),
        (asyncio.CancelledError(), "cancellation"),
        (concurrent.futures.CancelledError(), "cancellation"),
        (KeyboardInterrupt(), "cancellation"),
        (GeneratorExit(), "cancellation"),
        (SystemExit(1), "cancellation"),
    ],
)
def test_an_exception_and_its_recorded_type_agree(exception, ending):
    event = "exception", {"exception.type": f"{type(exception).__module__}.{type(exception).__name__}"}
    assert ending_of_exception(exception) == ending
    assert attributes_from_events([event], True) == {"fanout.replay.ended_by": ending}


def test_a_subclass_means_what_its_base_does_and_a_clean_exit_is_no_ending():
    assert ending_of_exception(type("AskAPerson", (GraphInterrupt,), {})()) == "pause"
    assert ending_of_exception(SystemExit(0)) is None


@pytest.mark.parametrize(
    ("agent_end", "content", "reason"),
    [
        (300 * MS, {}, "covered"),
        (101 * MS, {}, "ending_unseen"),
        (300 * MS, {"gen_ai.tool.call.arguments": '{"query": "a"}'}, "ending_unseen"),
        (101 * MS, {"gen_ai.tool.call.arguments": '{"query": "a"}', "gen_ai.tool.call.result": "found"}, "covered"),
    ],
)
def test_cancel_run_of_llama_index_leaves_no_mark_but_an_agent_that_stops_with_its_tool(agent_end, content, reason):
    spans = [
        raw_span(1, None, "invoke_agent lead", 1, agent_end, {"gen_ai.operation.name": "invoke_agent"}),
        raw_span(2, 1, "docs", 7, 100 * MS, tool_attributes("docs") | {"gen_ai.tool.type": "function"} | content),
    ]
    trace = document(*spans, scope="opentelemetry.instrumentation.genai.llama_index")
    assert [run["reason"] for run in check(trace, manifests=manifest("docs", proof="status"))["runs"]] == [reason]


@pytest.mark.parametrize(
    ("scope", "tool", "arguments", "result"),
    [
        (
            "openinference.instrumentation.openai_agents",
            {"openinference.span.kind": "TOOL", "tool.name": "pay"},
            {"input.value": "{}"},
            {"output.value": "paid"},
        ),
        (
            "opentelemetry.instrumentation.genai.openai_agents",
            tool_attributes("pay") | {"gen_ai.tool.type": "function"},
            {"gen_ai.tool.call.arguments": "{}"},
            {"gen_ai.tool.call.result": "paid"},
        ),
    ],
    ids=["openinference", "otel"],
)
def test_an_openai_agents_tool_that_waits_for_approval_is_not_taken_for_done(scope, tool, arguments, result):
    def reason(content, *turns):
        spans = [
            raw_span(1, None, "invoke_agent lead", 1, 900 * MS, {"gen_ai.operation.name": "invoke_agent"}),
            raw_span(2, 1, "pay", 200 * MS, 300 * MS, tool | content, status={"code": 1}),
            *(raw_span(at, 1, "chat", at * MS, (at + 50) * MS, {"gen_ai.operation.name": "chat"}) for at in turns),
        ]
        (run,) = check(document(*spans, scope=scope), manifests=manifest("pay", proof="status"))["runs"]
        return run["reason"]

    assert reason(arguments, 100) == "ending_unseen"
    assert reason(arguments, 100, 400) == "covered"  # The tool returned None, and the model got that.
    assert reason(arguments | result, 100) == "covered"  # The tool's result is the agent's answer.
    assert reason({}, 100) == "ending_unseen"  # Content is off, and the agent never went back to the model.
    assert reason({}, 100, 400) == "covered"
    assert reason(arguments) == "ending_unseen"  # The model's calls have no spans, but a result would be recorded.
    assert reason(arguments | result) == "covered"
