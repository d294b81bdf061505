"""Endings of the OpenAI Agents SDK's tools that their spans do not show."""

import asyncio

import pytest
from agents import Agent, RunConfig, RunHooks, Runner, ShellTool, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseFunctionShellToolCall

from .stage import manifest, outcome
from .test_scenarios import COMPLETE, FAILED

pytestmark = pytest.mark.only("openai_agents")

DOCS = function_call("docs", {"query": ""}, call_id="docs")
SHELL = ResponseFunctionShellToolCall(
    type="shell_call", id="shell", call_id="shell", status="completed", action={"commands": ["true"]}
)


def agent_with(tool, call=DOCS):
    return Agent(name="lead", tools=[tool], model=ScriptedModel([[call], [assistant_message("done")]]))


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
