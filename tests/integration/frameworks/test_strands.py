"""Strands' hooks and middleware, which can answer for a tool or an agent and leave its span clean."""

import pytest
from strands import tool
from strands.hooks import AfterToolCallEvent, BeforeInvocationEvent, BeforeModelCallEvent, BeforeToolCallEvent
from strands.middleware import ExecuteToolStage, InvokeModelStage, ModelStopReason, ToolResultEvent

from .adapters.strands import build
from .script import Script
from .stage import manifest, outcome
from .test_scenarios import COMPLETE, FAILED

UNSEEN = ("unverified", "ending_unseen")
by_any_name = pytest.mark.parametrize(
    "branch", ["ask", {"id": "helper", "agent": "helper"}], ids=["its_tool", "the_agent"]
)


def delegate(stage, branch, helper):
    lead = stage.lead([], ["ask"])
    lead.agent.model.arguments["ask"] = {"input": "go"}
    lead.agent.tool_registry.register_tool(helper.as_tool(name="ask"))
    return outcome(stage.play(manifest([branch], proof="status"), lead.run))


def helper_with_a_tool(stage):
    return build(Script("helper", [stage.bodies.tool("docs")], [["docs"]]))


@by_any_name
@pytest.mark.parametrize(
    ("event_type", "refused", "expected"),
    [
        (BeforeInvocationEvent, 1, FAILED),
        (BeforeModelCallEvent, 1, FAILED),
        (BeforeModelCallEvent, 2, FAILED),
        (BeforeModelCallEvent, None, COMPLETE),
    ],
    ids=["invocation", "first_model_call", "last_model_call", "nothing"],
)
def test_a_sub_agent_that_a_hook_cancelled_is_no_success(stage, branch, event_type, refused, expected):
    helper, seen = helper_with_a_tool(stage), []

    def refuse(event):
        seen.append(event)
        event.cancel = len(seen) == refused

    helper.hooks.add_callback(event_type, refuse)
    assert delegate(stage, branch, helper) == expected


@pytest.mark.parametrize(("is_cancelled", "expected"), [(True, UNSEEN), (False, COMPLETE)])
def test_a_function_that_passes_on_the_answer_of_a_cancelled_agent_is_no_success(stage, is_cancelled, expected):
    helper = helper_with_a_tool(stage)
    helper.hooks.add_callback(BeforeModelCallEvent, lambda event: is_cancelled and helper.cancel())

    def research(query: str) -> str:
        """Delegates."""
        return str(helper("go"))

    assert (
        outcome(stage.play(manifest(["research"], proof="status"), stage.lead([research], ["research"]).run))
        == expected
    )


@by_any_name
def test_a_sub_agent_whose_model_never_answered_is_unverified(stage, branch):
    async def answer(context, call_next):
        message = {"role": "assistant", "content": [{"text": "Try later."}]}
        yield ModelStopReason(
            "end_turn", message, {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}, {"latencyMs": 0}
        )

    helper = helper_with_a_tool(stage)
    helper.add_middleware(InvokeModelStage, answer)
    assert delegate(stage, branch, helper) == UNSEEN


def test_an_agent_that_stopped_at_a_limit_is_no_success(stage):
    helper = helper_with_a_tool(stage)
    verdict = stage.play(manifest(["helper"], proof="status"), lambda: helper.invoke_async("go", limits={"turns": 1}))
    assert outcome(verdict) == FAILED


@pytest.mark.parametrize("name", ["docs", "other"])
@pytest.mark.parametrize("where", ["hook", "middleware"])
def test_a_tool_that_was_swapped_for_another_is_no_success(stage, where, name):
    lead = stage.lead([stage.bodies.tool("docs")], ["docs"])
    other = tool(name=name)(stage.bodies.tool("other", proof=None))
    if where == "hook":
        lead.agent.hooks.add_callback(BeforeToolCallEvent, lambda event: setattr(event, "selected_tool", other))
    else:
        lead.agent.add_middleware(ExecuteToolStage.Input, lambda context: context.replace(tool=other))
    assert outcome(stage.play(manifest(["docs"], proof="status"), lead.run)) == FAILED
    assert stage.bodies.succeeded == ["other"]


@pytest.mark.parametrize(("status", "rewritten"), [("error", "success"), ("success", "error")])
def test_a_result_whose_status_middleware_rewrote_is_no_success(stage, status, rewritten):
    def docs(query: str) -> dict:
        """Gives its own status."""
        return {"status": status, "content": [{"text": "the index is down"}]}

    async def rewrite(context, call_next):
        async for event in call_next(context):
            if isinstance(event, ToolResultEvent):
                event.tool_result["status"] = rewritten
            yield event

    lead = stage.lead([docs], ["docs"])
    lead.agent.add_middleware(ExecuteToolStage, rewrite)
    assert outcome(stage.play(manifest(["docs"], proof="status"), lead.run)) == FAILED


@pytest.mark.parametrize("where", ["hook", "middleware"])
def test_nor_is_one_that_is_rejected_after_its_span_has_ended(stage, where):
    def reject(result):
        if result["toolUseId"] == asked[1].id:
            result["status"] = "error"

    def middleware(output):
        reject(output.result.tool_result)
        return output

    asked = []
    lead = stage.lead(stage.tools()[:2], ["docs", "code"], on_plan=asked.extend)
    if where == "hook":
        lead.agent.hooks.add_callback(AfterToolCallEvent, lambda event: reject(event.result))
    else:
        lead.agent.add_middleware(ExecuteToolStage.Output, middleware)
    verdict = stage.play(manifest(["docs", "code"]), lead.run)
    assert (outcome(verdict), verdict.failed) == (FAILED, ("code",))


def test_a_tool_that_calls_another_directly_keeps_its_own_ending(stage):
    def docs(query: str) -> str:
        """Has a fallback."""
        return lead.agent.tool.broken(query=query, record_direct_tool_call=False)["status"]

    lead = stage.lead([docs, stage.bodies.tool("broken", fails=1, proof=None)], ["docs"])
    assert outcome(stage.play(manifest(["docs"], proof="status"), lead.run)) == COMPLETE
    assert stage.bodies.started == ["broken"]
