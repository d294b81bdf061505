"""Google's Agent Development Kit.

A plugin is not told whether a later callback answered in a tool's place, and belongs to one runner. So this wraps the
functions that run a tool and an agent, and reads what ADK hands to its own telemetry.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from google.adk.agents import BaseAgent
from google.adk.flows.llm_flows.tools import _caller, _live_caller
from google.adk.plugins.plugin_manager import PluginManager
from google.adk.telemetry import _instrumentation, tracing
from google.adk.tools import FunctionTool
from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._dialects.table import BYPASS, CALL_ID, EXCEPTION, HANDOFF, OPERATION, PAUSE, TOOL_NAME, TOOL_OPERATION
from .._live.api import messages, observed
from .._model.record import Request
from ._agents import UNANSWERED, report_agent_ending
from ._arguments import after_validation
from ._calls import ToolCall
from ._guard import doubt, guarded
from ._wrapping import Args, Kwargs, before

_READING = "reading an ADK event"
_HANDOFF_AND_OUTPUT_TOOLS = frozenset({"transfer_to_agent", "set_model_response"})
# What an answer of a long-running tool has under `status`.
_UNFINISHED = frozenset({"pending", "queued", "started", "running", "in_progress", "processing", "working", "waiting"})
_FINISHED = frozenset({"complete", "completed", "done", "finished", "success", "succeeded", "approved"})


class _Agent:
    """One invocation of an agent, in a run."""

    def __init__(self) -> None:
        self.last_turn: str | None = None
        """`EXCEPTION` if its last model call gave an error, whatever a callback made of that, or `UNANSWERED`."""


_agents: WeakValueDictionary[tuple[object, ...], _Agent] = WeakValueDictionary()
_requests: WeakKeyDictionary[trace.Span, list[Request]] = WeakKeyDictionary()
_texts: WeakKeyDictionary[trace.Span, list[str]] = WeakKeyDictionary()
"""What each model call has said so far, without the fragments that a stream repeats in a whole response."""


def attach() -> None:
    for module in (_caller, _live_caller):
        wrap_function_wrapper(module, "_execute_single_prepared_call", _execute_call)
    wrap_function_wrapper(FunctionTool, "_preprocess_args_with_validation", after_validation(_validated))
    wrap_function_wrapper(_instrumentation, "record_tool_execution", _tool_span)
    wrap_function_wrapper(_instrumentation, "record_response_source", before(_callback_answered, _READING))
    wrap_function_wrapper(tracing, "trace_inference_result", before(_model_answered, _READING))
    wrap_function_wrapper(BaseAgent, "_run_with_lifecycle", _run_agent)
    wrap_function_wrapper(PluginManager, "run_before_agent_callback", before(_agent_starts, _READING))
    wrap_function_wrapper(PluginManager, "run_on_user_message_callback", before(_message_arrives, _READING))


@asynccontextmanager
async def _tool_span(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> AsyncIterator[object]:
    async with wrapped(*args, **kwargs) as scope:
        with guarded("following an ADK tool", span := trace.get_current_span()):
            observed.set_ending(span, BYPASS)
            observed.set_arguments(span, args[2])
        yield scope
        with guarded("reading an ADK tool's actions", span):
            event = scope.function_response_event
            if event and (event.actions.requested_tool_confirmations or event.actions.requested_auth_configs):
                observed.set_ending(span, PAUSE)


def _execute_call(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    """If this cannot reach the runner of the tool, the span goes on saying that the tool never ran."""
    with guarded("following an ADK tool"):
        kwargs = kwargs | {"tool_runner": partial(_run_tool, kwargs["tool_runner"], args[1])}
    return wrapped(*args, **kwargs)


async def _run_tool(runner: Callable[[], Any], prepared: Any) -> object:
    call = None
    with guarded("following an ADK tool", span := trace.get_current_span()):
        if observed.in_run(span):
            call = ToolCall(span, None, prepared.function_args)
    if call is None:
        return await runner()
    result, tool = await call.watch(runner()), prepared.tool
    with guarded("reading an ADK tool's result", span):
        # Each kind of tool has its own test for an error. ADK applies it only after a callback may have reworded it.
        if hasattr(tool, "_detect_error_in_response") and tool._detect_error_in_response(result):
            observed.set_ending(span, EXCEPTION)
        elif tool.is_long_running:
            observed.set_ending(span, PAUSE)
    return result


def _validated(tool: object, args: Args, result: Any) -> object:
    arguments, _errors = result
    return arguments


def _message_arrives(*, user_message: Any, invocation_context: Any) -> None:
    """The result of a long-running tool comes in a later message, for which ADK makes no span."""
    parts = user_message.parts or ()
    answers = {part.function_response.id: part.function_response for part in parts if part.function_response}
    for event in invocation_context.session.events if answers else ():
        for call in event.get_function_calls():
            # ADK's own calls, such as `adk_request_confirmation`, make the real tool run again.
            if (
                call.id in answers
                and call.id in (event.long_running_tool_ids or ())
                and not call.name.startswith("adk_")
            ):
                _add_result(call, answers[call.id])


def _add_result(call: Any, answer: Any) -> None:
    result = answer.response or {}
    attributes = {OPERATION: TOOL_OPERATION, TOOL_NAME: call.name, CALL_ID: call.id}
    span = tracing.tracer.start_span(f"{TOOL_OPERATION} {call.name}", attributes=attributes)
    with guarded("reading a long-running tool's result", span):
        observed.set_arguments(span, call.args)
        is_final = _is_final(answer.will_continue, str(result.get("status", "")).lower())
        if is_final is False:
            observed.set_ending(span, PAUSE)
        elif observed.set_result(span, result) and is_final is None:
            doubt(span)
    span.end()


def _is_final(will_continue: bool | None, status: str) -> bool | None:
    """Whether an answer is the result or only a report of progress. ADK itself makes no difference between them."""
    if will_continue or status.replace(" ", "_").replace("-", "_") in _UNFINISHED:
        return False
    return True if will_continue is False or status in _FINISHED else None


def _agent_starts(**_: object) -> None:
    observed.set_ending(trace.get_current_span(), BYPASS)


def _run_agent(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("following an ADK agent"):
        context, body = args
        args = context, partial(_start_body, body)
    return wrapped(*args, **kwargs)


def _start_body(body: Callable[[Any], Any], context: Any) -> object:
    """ADK calls this in the agent's span, unless a callback has answered for the agent."""
    events = body(context)
    with guarded("following an ADK agent", span := trace.get_current_span()):
        if observed.in_run(span):
            observed.set_ending(span, None)
            return _follow(events, span, _agents.setdefault(_key(context), _Agent()))
    return events


async def _follow(events: AsyncGenerator[Any], span: trace.Span, agent: _Agent) -> AsyncGenerator[Any]:
    async with aclosing(events):
        async for event in events:
            try:
                yield event
            except GeneratorExit:
                # ADK closes an agent that has handed off, just as it closes one that is abandoned.
                with guarded(_READING, span):
                    if event.actions.transfer_to_agent:
                        observed.set_ending(span, HANDOFF)
                raise
    with guarded("noting how an ADK agent ended", span):
        report_agent_ending(span, agent.last_turn)


def _key(context: Any) -> tuple[object, ...]:
    return context.invocation_id, context.branch, context.agent.name


def _callback_answered(span: object, source: str, invocation_context: Any) -> None:
    if source in ("before_model_callback", "on_model_error_callback"):
        agent = _agents.get(_key(invocation_context), _Agent())
        agent.last_turn = EXCEPTION if source == "on_model_error_callback" else UNANSWERED


def _model_answered(invocation_context: Any, span: Any, llm_response: Any) -> None:
    agent = _agents.get(_key(invocation_context), _Agent())
    agent.last_turn = EXCEPTION if llm_response.error_code and not llm_response.content else None
    if span is not None and messages.wants_messages(span := getattr(span, "span", span)) and not llm_response.partial:
        _report_messages(span, getattr(invocation_context, "user_content", None), llm_response)
    if span is not None and observed.wants_requests(span):
        # One call of a model can give several responses.
        requests = _requests.setdefault(span, [])
        calls = llm_response.get_function_calls()
        requests += [Request(call.id, call.name) for call in calls if call.name not in _HANDOFF_AND_OUTPUT_TOOLS]
        observed.set_requests(span, requests)


def _report_messages(span: trace.Span, user_content: Any, llm_response: Any) -> None:
    def texts_in(content: Any) -> list[str]:
        return [part.text for part in (content and content.parts) or () if part.text and not part.thought]

    messages.set_prompt(span, [texts_in(user_content)])
    texts = _texts.setdefault(span, [])
    texts += texts_in(llm_response.content)
    answer = next((call.args for call in llm_response.get_function_calls() if call.name == "set_model_response"), None)
    messages.set_output(span, texts, answer)
