"""ADK's long-running tools, and its callbacks that answer for an agent or a model."""

import asyncio

import pytest
from google.adk.models import LlmResponse
from google.adk.tools import LongRunningFunctionTool
from google.genai.types import Content, FunctionResponse, Part

from otel_fanout import Manifest

from .adapters.google_adk import request
from .script import Script
from .stage import manifest, outcome
from .test_scenarios import COMPLETE, FAILED

WAITING = ("waiting", "required_missing")
FINAL = {"response": {"rows": 3}, "will_continue": False}
SORRY = Content(role="model", parts=[Part(text="Try later.")])


def start_and_answer(stage, run_id, owed, first, *answers):
    """The verdicts after the call of a long-running tool that returns `first`, and after each later answer."""

    def export(query: str):
        """Starts a job."""
        return first

    lead = stage.lead([], ["export"])
    lead.runner.agent.tools.append(LongRunningFunctionTool(export))

    async def send(answer):
        [call] = [call for event in lead.events for call in event.get_function_calls()]
        part = Part(function_response=FunctionResponse(id=call.id, name=call.name, **answer))
        async for _ in lead.runner.run_async(**request(part)):
            pass

    async def main():
        await stage.under(owed, lead.run, run_id)
        verdicts = [stage.verdict()]
        for answer in answers:
            await stage.under(owed, lambda answer=answer: send(answer), run_id)
            verdicts.append(stage.verdict())
        return verdicts

    return asyncio.run(main())


@pytest.mark.parametrize("first", [None, {"ticket": 7}])
def test_a_long_running_tool_waits_until_its_result_is_sent(stage, request, first):
    progress = [{"response": {"done": 0.5}, "will_continue": True}, {"response": {"status": "pending"}}]
    owed = manifest(["export"], proof="status")
    verdicts = start_and_answer(stage, request.node.name, owed, first, *progress, FINAL)
    assert [outcome(verdict) for verdict in verdicts] == [WAITING, WAITING, WAITING, COMPLETE]


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"status": "In progress", "percent": 50}, WAITING),
        ({"status": "completed"}, COMPLETE),
        ({"percent": 50}, ("unverified", "ending_unseen")),
        ({"status": "error"}, ("unverified", "error_result")),
    ],
)
def test_an_answer_without_will_continue_is_the_result_only_if_it_says_so(stage, request, response, expected):
    owed = manifest(["export"], proof="status")
    verdicts = start_and_answer(stage, request.node.name, owed, {"ticket": 7}, {"response": response})
    assert [outcome(verdict) for verdict in verdicts] == [WAITING, expected]


@pytest.mark.parametrize(("rows", "expected"), [(3, COMPLETE), (0, ("unverified", "check_failed"))])
def test_expect_checks_the_result_that_was_sent(stage, request, rows, expected):
    owed = manifest([{"id": "export", "expect": "result.rows > 0 && has(args.query)"}])
    verdicts = start_and_answer(stage, request.node.name, owed, {"rows": 1}, {"response": {"rows": rows}})
    assert [outcome(verdict) for verdict in verdicts] == [WAITING, expected]


def test_the_result_that_was_sent_serves_the_models_request(stage, request):
    owed = Manifest(name="asked", deadline="2m", requested_calls=True)
    verdicts = start_and_answer(stage, request.node.name, owed, {"ticket": 7}, FINAL)
    assert [verdict.state for verdict in verdicts] == ["waiting", "complete"]


async def broken_model(self, llm_request, stream=False):
    raise RuntimeError("the model is down")
    yield


@pytest.mark.parametrize(
    ("callback", "answer", "expected"),
    [
        ("before_agent_callback", SORRY, FAILED),
        ("before_agent_callback", None, COMPLETE),
        ("before_model_callback", LlmResponse(content=SORRY), ("unverified", "ending_unseen")),
        ("before_model_callback", None, COMPLETE),
        ("on_model_error_callback", LlmResponse(content=SORRY), FAILED),
    ],
    ids=["agent_answered", "agent_ran", "model_answered", "model_ran", "model_error"],
)
def test_a_callback_that_answers_for_a_sub_agent_does_not_cover_it(stage, callback, answer, expected):
    lead = stage.lead([], ["helper"], helpers=[Script("helper")])
    helper = lead.runner.agent.tools[0].agent
    setattr(helper, callback, lambda **_: answer)
    if callback == "on_model_error_callback":
        type(helper.model).generate_content_async = broken_model
    assert outcome(stage.play(manifest(["helper"], proof="status"), lead.run)) == expected
