"""Agent Framework's middleware, which can answer for an agent or its model and leave the spans clean."""

import pytest
from agent_framework import (
    AgentResponse,
    AgentResponseUpdate,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    Message,
    ResponseStream,
    agent_middleware,
    chat_middleware,
)

from .adapters.agent_framework import build
from .script import Script
from .stage import manifest, outcome
from .test_scenarios import COMPLETE, FAILED

UNSEEN = ("unverified", "ending_unseen")
AGENT, CHAT = (AgentResponse, AgentResponseUpdate), (ChatResponse, ChatResponseUpdate)


def answer(context, kind, source=None):
    """Set a result that says sorry, or that passes `source` on and says sorry for its error."""
    response, update = kind

    async def updates():
        try:
            if source is not None:
                async for each in source:
                    yield each
                return
        except RuntimeError:
            pass
        yield update(role="assistant", contents=[Content.from_text("Try later.")])

    if context.stream:
        context.result = ResponseStream(updates(), finalizer=response.from_updates)
    else:
        context.result = response(messages=[Message("assistant", ["Try later."])])


def middleware(kind, calls):
    async def process(context, call_next):
        if not calls:
            return answer(context, kind)
        try:
            await call_next()
        except RuntimeError:
            return answer(context, kind)
        return answer(context, kind, context.result) if context.stream else None

    return (agent_middleware if kind is AGENT else chat_middleware)(process)


def helper(kind, calls, broken):
    def fail(calls):
        if broken:
            raise RuntimeError("the model is down")

    def docs(query: str) -> str:
        """Finds it."""
        return "found"

    return build(Script("helper", [docs], [["docs"]], on_plan=fail), middleware=[middleware(kind, calls)])


cases = pytest.mark.parametrize(
    ("kind", "calls", "broken", "expected"),
    [
        (AGENT, False, False, FAILED),
        (AGENT, True, True, FAILED),
        (AGENT, True, False, COMPLETE),
        (CHAT, False, False, UNSEEN),
        (CHAT, True, True, FAILED),
        (CHAT, True, False, COMPLETE),
    ],
    ids=["agent_answered", "agent_error", "agent_ran", "model_answered", "model_error", "model_ran"],
)


@cases
@pytest.mark.parametrize("name", ["helper", "ask"])
def test_middleware_that_answers_for_a_sub_agent_does_not_cover_its_tool(stage, name, kind, calls, broken, expected):
    lead = stage.lead([], [name])
    lead.options["tools"] = [helper(kind, calls, broken).as_tool(name=name, arg_name="query")]
    assert outcome(stage.play(manifest([name], proof="status"), lead.run)) == expected


@cases
def test_nor_does_it_cover_an_agent_that_is_awaited(stage, kind, calls, broken, expected):
    if kind is AGENT and not calls:
        expected = ("false_complete", "required_missing")
    agent = helper(kind, calls, broken)
    assert outcome(stage.play(manifest(["helper"], proof="status"), lambda: agent.run("go"))) == expected


@pytest.mark.parametrize(
    "texts", [['{"result": ["a", "b"]}'], ['["a", "b"]'], ["a", "b"]], ids=["structured", "json", "parts"]
)
def test_expect_reads_a_result_without_its_list_of_contents(stage, texts):
    def docs(query: str) -> list[Content]:
        """Answers as the framework's MCP client does."""
        return [Content.from_text(text) for text in texts]

    owed = manifest([{"id": "docs", "expect": "result == ['a', 'b']"}])
    assert outcome(stage.play(owed, stage.lead([docs], ["docs"]).run)) == COMPLETE
