"""Strands Agents.

Its hooks belong to one agent each, and one hook can undo what another has seen. So this reads each hook event after
all of its callbacks, a tool's events before any middleware, and what Strands hands to its own tracer.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from opentelemetry import trace
from strands.hooks import AfterToolCallEvent, BeforeInvocationEvent, BeforeModelCallEvent
from strands.middleware import ToolResultEvent
from wrapt import wrap_function_wrapper

from .._dialects.table import BYPASS, CANCELLATION, EXCEPTION, PAUSE, TOOL_OPERATION
from .._live.api import messages, observed
from .._model.record import Request
from ._agents import UNANSWERED, report_agent_ending
from ._arguments import after_validation, report_arguments
from ._delivery import Delivery
from ._guard import doubt, guarded
from ._wrapping import Args, Kwargs, before

_STOP_REASONS = {
    "end_turn": None,
    "stop_sequence": None,
    "tool_use": None,
    "interrupt": PAUSE,
    "checkpoint": PAUSE,
    "content_filtered": BYPASS,
    "guardrail_intervened": BYPASS,
    "refusal": BYPASS,
}
"""Any other reason, such as `cancelled` or `limit_turns`, has cut the agent short."""

_states: WeakKeyDictionary[trace.Span, str | None] = WeakKeyDictionary()
"""For each agent's span, its ending so far, or `UNANSWERED` if the model itself did not answer its last turn."""
_asking: WeakValueDictionary[tuple[int, int], trace.Span] = WeakValueDictionary()
"""The agent spans that wait for their model, by the ids of the cycle's span, which is the parent of the model's."""
_calling_tool: ContextVar[trace.Span | None] = ContextVar("otel_fanout_strands_tool", default=None)
"""The span of the tool that the code runs in."""
_deliveries: ContextVar[dict[str, Delivery]] = ContextVar("otel_fanout_strands_deliveries")
"""The result that a tool has just given in this task, under the id of its call."""


def attach() -> None:
    wrap_function_wrapper("strands.hooks", "HookRegistry.invoke_callbacks_async", _invoke_hooks)
    wrap_function_wrapper("strands.tools.executors._executor", "_run_tool", _run_tool)
    wrap_function_wrapper(
        "strands.tools.decorator", "FunctionToolMetadata.validate_input", after_validation(_validated)
    )
    wrap_function_wrapper("strands.telemetry.tracer", "Tracer.start_model_invoke_span", _start_model_span)
    for method, read in (("end_model_invoke_span", _model_ends), ("end_agent_span", _agent_ends)):
        wrapper = before(read, "reading how a Strands span ends", _span_that_ends)
        wrap_function_wrapper("strands.telemetry.tracer", f"Tracer.{method}", wrapper)


def _validated(metadata: object, args: Args, arguments: object) -> object:
    return arguments


def _span_that_ends(span: trace.Span = trace.INVALID_SPAN, *_: object, **__: object) -> trace.Span:
    return span


async def _invoke_hooks(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    result = await wrapped(*args, **kwargs)
    with guarded("reading a Strands hook event"):
        if isinstance(event := result[0], BeforeInvocationEvent | BeforeModelCallEvent):
            _hooks_have_run(event, getattr(event.agent, "trace_span", None) or trace.INVALID_SPAN)
        elif isinstance(event, AfterToolCallEvent) and (
            delivery := _deliveries.get({}).get(event.tool_use["toolUseId"])
        ):
            delivery.delivered(_with_call_id(event.result, event.tool_use))
    return result


def _with_call_id(result: Any, use: Any) -> object:
    """A tool of the application's own class may leave out the id by which the envelope is known."""
    return {"toolUseId": use["toolUseId"], **result}


def _hooks_have_run(event: Any, span: trace.Span) -> None:
    if not observed.in_run(span):
        return
    if event.cancel:
        _states[span] = BYPASS
    elif isinstance(event, BeforeModelCallEvent):
        _states[span] = UNANSWERED
        cycle = event.invocation_state["event_loop_cycle_span"].get_span_context()
        _asking[cycle.trace_id, cycle.span_id] = span


def _start_model_span(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    span = wrapped(*args, **kwargs)
    with guarded("reading what a Strands model is asked"):
        history = args[0] if args else kwargs["messages"]
        messages.set_prompt(span, (message["content"] for message in history if message["role"] == "user"))
    return span


def _model_ends(span: Any, message: Any, *_: object, **__: object) -> None:
    if span.parent is not None and (agent := _asking.get((span.parent.trace_id, span.parent.span_id))) is not None:
        _states[agent] = None
    uses = (block["toolUse"] for block in message["content"] if "toolUse" in block)
    owed = (use for use in uses if use.get("type") != "server_tool_use")
    observed.set_requests(span, (Request(use["toolUseId"], use["name"]) for use in owed), always=True)
    messages.set_output(span, message["content"])


def _agent_ends(span: trace.Span, response: Any = None, *_: object, **__: object) -> None:
    if response is not None:
        _states[span] = _STOP_REASONS.get(response.stop_reason, CANCELLATION) or _states.get(span)
        report_agent_ending(span, _states[span])
        if response.structured_output is not None:
            messages.set_agent_output(span, response.structured_output)
        # The agent returns as if it were done, so a tool that delegates to it is likely to pass on half an answer.
        if _states[span] in (CANCELLATION, BYPASS) and (caller := _calling_tool.get()) is not None:
            doubt(caller)


def _run_tool(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    """Strands calls this in the tool's span, inside all middleware."""
    events, span = wrapped(*args, **kwargs), trace.get_current_span()
    with guarded("following a Strands tool", span):
        # A tool that the application calls itself has no span, and the current one is then its caller's.
        if observed.in_run(span) and getattr(span, "name", None) == f"{TOOL_OPERATION} {args[0].tool_use['name']}":
            report_arguments(span, args[0].tool_use["input"])
            _calling_tool.set(span)
            return _follow(events, args[0], span)
        report_arguments(None, None)
    return events


async def _follow(events: AsyncGenerator[Any], call: Any, span: trace.Span) -> AsyncGenerator[Any]:
    async with aclosing(events):
        async for event in events:
            with guarded("reading a Strands tool's result", span):
                if isinstance(event, ToolResultEvent):
                    _tool_ends(call, span, event.tool_result)
                elif "tool_interrupt_event" in event:
                    observed.set_ending(span, PAUSE)
            yield event


def _tool_ends(call: Any, span: trace.Span, result: Any) -> None:
    registry, name = call.agent.tool_registry, call.tool_use["name"]
    _deliveries.set({call.tool_use["toolUseId"]: (delivery := Delivery(name))})
    if result.get("status") == "error":
        observed.set_ending(span, EXCEPTION)
    elif call.tool is not registry.dynamic_tools.get(name, registry.registry.get(name)):
        # A hook has put another tool in its place, and the span keeps the name that the model asked for.
        observed.set_ending(span, BYPASS)
    else:
        delivery.tool_ended(name, span, succeeded=observed.set_result(span, _with_call_id(result, call.tool_use)))
        if call.tool.tool_type == "agent" and (agent := getattr(call.tool, "agent", None)) is not None:
            report_agent_ending(span, _states.get(agent.trace_span or trace.INVALID_SPAN))
