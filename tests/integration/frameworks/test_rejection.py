"""A hook or middleware turns a tool's success into an error, so the model never gets the result."""

import pytest

from otel_fanout import Manifest

from .script import Script
from .stage import manifest, outcome
from .test_scenarios import COMPLETE, FAILED

OWED = manifest(["docs", "code"], proof="status")
OWED_BY_KEY = manifest([{"id": "code", "key": "args.query", "items": ["a"]}], proof="status")
ASKED = Manifest(name="asked", deadline="2m", requested_calls=True)
ERROR_RESULT = ("unverified", "error_result")


def langchain_lead(stage, how):
    from langchain.agents import create_agent
    from langchain.agents.middleware import AgentMiddleware
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import tool

    from .adapters.langgraph import CarryOn, model

    def review(request, message):
        if request.tool_call["name"] == "docs":
            return message
        if how == "raises":
            raise RuntimeError("the result is off topic")
        content = '{"error": "off topic"}' if how == "rewords" else "shortened"
        return ToolMessage(content, tool_call_id=message.tool_call_id, status="error" if how == "marks" else "success")

    class Review(AgentMiddleware):
        def wrap_tool_call(self, request, handler):
            return review(request, handler(request))

        async def awrap_tool_call(self, request, handler):
            return review(request, await handler(request))

    script = Script("lead", turns=[["docs", "code:a"]])
    lead = stage.lead([])
    lead.agent = create_agent(model(script), list(map(tool, tools())), middleware=[CarryOn(), Review()])
    return lead


def agent_framework_lead(stage, how):
    from agent_framework import MiddlewareTermination, function_middleware

    from .adapters.agent_framework import build

    @function_middleware
    async def review(context, call_next):
        await call_next()
        if context.function.name == "docs":
            return
        if how in ("raises", "marks"):
            raise RuntimeError("the result is off topic")
        context.result = '{"error": "off topic"}' if how == "rewords" else "shortened"
        if how == "ends_the_loop":
            raise MiddlewareTermination

    lead = stage.lead([])
    lead.agent = build(Script("lead", tools(), [["docs", "code:a"]]), middleware=[review])
    return lead


def tools():
    def docs(query: str) -> str:
        """Looks something up."""
        return "found"

    def code(query: str) -> str:
        """Looks something up."""
        return "found"

    return [docs, code]


@pytest.mark.only("langgraph", "agent_framework")
@pytest.mark.parametrize("owed", [OWED, OWED_BY_KEY, ASKED], ids=["branches", "keys", "requests"])
@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("marks", FAILED),
        ("raises", FAILED),
        ("rewords", ERROR_RESULT),
        ("shortens", COMPLETE),
        ("ends_the_loop", COMPLETE),
    ],
)
def test_middleware_around_the_span(stage, pytestconfig, owed, how, expected):
    build = langchain_lead if pytestconfig.getoption("setup").startswith("langgraph") else agent_framework_lead
    verdict = stage.play(owed, build(stage, how).run)
    assert outcome(verdict) == expected, str(verdict)
    assert "docs" not in verdict.failed + verdict.unverified


@pytest.mark.only("langgraph")
def test_middleware_of_a_synchronous_agent(stage):
    with stage.parent(OWED):
        langchain_lead(stage, "marks").run_sync()
    assert stage.verdict().failed == ("code",)


@pytest.mark.only("pydantic_ai")
def test_a_hook_after_the_tool(stage):
    from pydantic_ai import Agent, ToolFailed
    from pydantic_ai.capabilities import AbstractCapability

    from .adapters.pydantic_ai import model

    class Review(AbstractCapability):
        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            if call.tool_name == "code":
                raise ToolFailed("the result is off topic")
            return result

    agent = Agent(model(Script("lead", turns=[["docs", "code"]])), tools=tools(), capabilities=[Review()])
    assert stage.play(OWED, lambda: agent.run("go")).failed == ("code",)


@pytest.mark.only("openai_agents")
def test_an_output_guardrail(stage):
    from agents import ToolGuardrailFunctionOutput, tool_output_guardrail

    @tool_output_guardrail
    def review(data):
        return ToolGuardrailFunctionOutput.reject_content("Error: the result is off topic.")

    lead = stage.lead(tools(), ["docs", "code"])
    lead.agent.tools[1].tool_output_guardrails = [review]
    assert stage.play(OWED, lead.run).unverified == ("code",)


@pytest.mark.only("google_adk")
def test_a_callback_after_the_tool(stage):
    lead = stage.lead(tools(), ["docs", "code"])
    lead.runner.agent.after_tool_callback = lambda tool, **_: {"error": "off topic"} if tool.name == "code" else None
    verdict = stage.play(OWED, lead.run)
    assert verdict.failed + verdict.unverified == ("code",)
