"""Endings of the OpenAI Agents SDK's tools that their spans do not show."""

import asyncio

import pytest
from agents import (
    Agent,
    RunConfig,
    RunHooks,
    Runner,
    ShellTool,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    tool_input_guardrail,
)
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionShellToolCall

from otel_fanout import allows

from .adapters.openai_agents import mcp_server
from .stage import manifest, outcome
from .test_mcp import SERVER
from .test_rules import ASKED
from .test_scenarios import COMPLETE, FAILED

pytestmark = pytest.mark.only("openai_agents")

DOCS = function_call("docs", {"query": ""}, call_id="docs")
SHELL = ResponseFunctionShellToolCall(
    type="shell_call", id="shell", call_id="shell", status="completed", action={"commands": ["true"]}
)


def agent_with(tool, call=DOCS):
    return Agent(
        name="lead", tools=[tool], model=ScriptedModel([[call], [assistant_message("done")]], emit_traces=True)
    )


def play(stage, agent, name="docs", run_id=None, **options):
    asyncio.run(stage.under(manifest([name], proof="status"), lambda: Runner.run(agent, "go", **options), run_id))
    return outcome(stage.verdict())


def test_slow_hooks_do_not_make_a_tool_time_out(stage):
    class Slow(RunHooks):
        async def on_tool_start(self, context, agent, tool):
            await asyncio.sleep(1.1)

    tool = function_tool(stage.bodies.tool("docs", proof=None), timeout=1, timeout_error_function=lambda *_: "late")
    assert play(stage, agent_with(tool), hooks=Slow()) == COMPLETE


def test_a_tool_that_attested_before_it_timed_out_has_failed(stage):
    async def docs(query: str) -> str:
        await stage.bodies.tool("docs")(query)
        return await asyncio.sleep(60, "found")

    assert play(stage, agent_with(function_tool(docs, timeout=0.2, timeout_error_function=lambda *_: "late"))) == FAILED


def test_a_result_that_reads_like_a_timeout_is_a_result(stage):
    def docs(query: str) -> str:
        return "Tool 'other' timed out after 5 seconds."

    assert play(stage, agent_with(function_tool(docs))) == COMPLETE


def test_an_inner_run_without_spans_leaves_the_tool_around_it_alone(stage):
    async def docs(query: str) -> str:
        inner = agent_with(function_tool(stage.bodies.tool("docs"), needs_approval=True))
        return str((await Runner.run(inner, "go", run_config=RunConfig(tracing_disabled=True))).interruptions)

    assert play(stage, agent_with(function_tool(docs))) == COMPLETE


@pytest.mark.parametrize(
    ("approve", "expected"), [(True, COMPLETE), (False, FAILED), (None, ("waiting", "required_missing"))]
)
def test_a_shell_tool_counts_only_once_it_was_approved(stage, request, approve, expected):
    ran = []
    answer = None if approve is None else lambda *_: {"approve": approve}
    shell = ShellTool(executor=lambda call: ran.append(call) or "ok", needs_approval=True, on_approval=answer)
    assert play(stage, agent_with(shell, SHELL), "shell", request.node.name) == expected
    assert len(ran) == bool(approve)


@pytest.mark.parametrize(("approve", "expected"), [(True, COMPLETE), (False, FAILED)])
def test_a_shell_call_that_the_model_asked_for_is_owed(stage, approve, expected):
    shell = ShellTool(executor=lambda call: "ok", needs_approval=True, on_approval=lambda *_: {"approve": approve})
    assert outcome(stage.play(ASKED, lambda: Runner.run(agent_with(shell, SHELL), "go"))) == expected


def test_a_handoff_under_a_name_of_its_own_is_not_owed(stage):
    second = Agent(name="second", model=ScriptedModel([[assistant_message("done")]]))
    lead = agent_with(function_tool(stage.bodies.tool("docs")), function_call("escalate", {}, call_id="escalate"))
    lead.handoffs = [handoff(second, tool_name_override="escalate")]
    assert outcome(stage.play(ASKED, lambda: Runner.run(lead, "go"))) == COMPLETE


def test_a_guardrail_gates_an_mcp_servers_tools(stage):
    @tool_input_guardrail
    def gate(data):
        if answer := allows(data.context.tool_name, data.context.tool_arguments):
            return ToolGuardrailFunctionOutput.allow()
        return ToolGuardrailFunctionOutput.reject_content(answer.message)

    code = {"id": "code", "key": "args.query", "expect": "result.hits > 0", "after": ["docs"], "max_calls": 1}
    owed = manifest([{"id": "docs", "key": "args.query", "expect": "result.hits > 0"}, code])

    async def main():
        async with mcp_server(SERVER, tool_input_guardrails=[gate]) as server:
            lead = stage.lead([], ["code:a"], ["docs:a"], ["code:a"], ["code:a"], servers=[server], content=False)
            await stage.under(owed, lead.run)

    asyncio.run(main())
    assert outcome(stage.verdict()) == COMPLETE
    assert sum("fanout.attempt.refused" in span.attributes for span in stage.exporter.get_finished_spans()) == 2
