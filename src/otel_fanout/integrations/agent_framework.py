"""Microsoft Agent Framework.

Its middleware runs outside the span of what it wraps, and belongs to one agent. So this wraps the functions that run
inside the spans of a tool, an agent and a model, and the three that run middleware.
"""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from agent_framework import (
    BaseChatClient,
    Content,
    FunctionInvocationContext,
    FunctionTool,
    MiddlewareTermination,
    ResponseStream,
)
from agent_framework.observability import AgentTelemetryLayer
from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._dialects.table import AGENT_OPERATION, BYPASS, CANCELLATION, EXCEPTION, OPERATION, PAUSE, TOOL_OPERATION
from .._live.api import messages, observed
from .._model.record import Request
from ._agents import UNANSWERED, report_agent_ending
from ._delivery import delivering, report_result
from ._guard import guarded
from ._wrapping import Args, Kwargs

_turns: WeakKeyDictionary[trace.Span, str | None] = WeakKeyDictionary()
"""For each agent's span, whether its last model call failed or middleware answered in the model's place."""


def attach() -> None:
    wrap_function_wrapper(FunctionTool, "_invoke_function", _invoke_function)
    wrap_function_wrapper("agent_framework._tools", "_auto_invoke_function", _function_middleware)
    wrap_function_wrapper(AgentTelemetryLayer, "_trace_agent_invocation", _trace_agent)
    wrap_function_wrapper(BaseChatClient, "get_response", _call_model)
    wrap_function_wrapper("agent_framework._middleware", "AgentMiddlewarePipeline.execute", _agent_middleware)
    wrap_function_wrapper("agent_framework._middleware", "ChatMiddlewarePipeline.execute", _chat_middleware)


def _current(operation: str) -> trace.Span | None:
    """The current span, if it is the framework's span for that operation and is in a run."""
    span: Any = trace.get_current_span()
    if observed.in_run(span) and span.is_recording() and observed.scope_of(span) == "agent_framework":
        return span if span.attributes.get(OPERATION) == operation else None
    return None


def _when_done(work: Any, span: trace.Span, done: Callable[[Any], None]) -> Any:
    """Call `done` with the response of an awaitable, or of a stream once it has been read to its end."""
    exhausted = False

    def report(response: object) -> None:
        with guarded("reading an Agent Framework response", span):
            done(response)

    @contextmanager
    def pulling() -> Iterator[None]:
        nonlocal exhausted
        try:
            yield
        except StopAsyncIteration:
            exhausted = True
            raise

    async def awaited() -> object:
        response = await work
        report(response)
        return response

    if not isinstance(work, ResponseStream):
        return awaited()
    # A stream that is closed early also gets a final response.
    return work.with_pull_context_manager(pulling).with_result_hook(lambda final: report(final) if exhausted else None)


async def _invoke_function(wrapped: Callable[..., Any], tool: Any, args: Args, kwargs: Kwargs) -> object:
    span = None
    with guarded("reading an Agent Framework tool's arguments"):
        if (span := _current(TOOL_OPERATION)) is not None:
            given = {key: value for key, value in args[0].items() if not isinstance(value, FunctionInvocationContext)}
            observed.set_validated_arguments(span, given)
    result = await wrapped(*args, **kwargs)
    if span is not None:
        with guarded("reading an Agent Framework tool's result", span):
            report_result(tool.name, span, _as_mcp_result(result))
    return result


async def _function_middleware(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    def tool_name() -> str:
        request = args[0] if args else kwargs["function_call_content"]
        return str((request.function_call or request).name)  # An approval holds the call that it approves.

    termination = None
    with delivering(tool_name) as delivery:
        try:
            answer = await wrapped(*args, **kwargs)
        except MiddlewareTermination as error:  # It ends the agent's loop, which is no error of the tool's.
            answer, termination = error.result, error
    with guarded("reading what Agent Framework middleware made of a result"):
        if isinstance(answer, Content) and answer.exception is not None:
            delivery.rejected()
        elif isinstance(answer, Content):
            delivery.delivered(answer.result)
    if termination is not None:
        raise termination
    return answer


def _as_mcp_result(result: object) -> object:
    """Return a list of `Content` in the form in which an MCP server sent it. Any other result stays as it is."""
    items: list[Any] = result if isinstance(result, list) else [result]
    if not (items and all(isinstance(item, Content) for item in items)):
        return result
    # The framework's MCP client gives a server's structured content as text, still under the server's key.
    if len(items) == 1 and (items[0].text or "").startswith('{"result": '):
        with suppress(ValueError):
            return {"content": [], "structuredContent": json.loads(items[0].text)}
    return {"content": [item.to_dict() for item in items]}


def _trace_agent(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("following an Agent Framework agent"):
        kwargs = kwargs | {"execute": partial(_run_agent, kwargs["execute"], _current(TOOL_OPERATION))}
    return wrapped(*args, **kwargs)


def _run_agent(execute: Callable[[], Any], caller: trace.Span | None) -> object:
    """The framework calls this in the agent's span. `caller` is the tool that delegates to the agent."""
    work = execute()
    with guarded("following an Agent Framework agent", trace.get_current_span()):
        if (span := _current(AGENT_OPERATION)) is not None:
            # A stream that is dropped ends its span from the garbage collector, without any hook.
            observed.set_ending(span, CANCELLATION if isinstance(work, ResponseStream) else None)
            return _when_done(work, span, partial(_agent_ends, span, caller))
    return work


def _agent_ends(span: trace.Span, caller: trace.Span | None, response: Any) -> None:
    for each in filter(None, (span, caller)):
        observed.set_ending(each, None)
        report_agent_ending(each, _turns.get(span))
    if response.user_input_requests:
        observed.set_ending(span, PAUSE)


async def _agent_middleware(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    """A tool that delegates has not done its work until the agent behind the middleware has finished."""
    caller = None
    with guarded("following Agent Framework middleware"):
        if isinstance(kwargs["context"].agent, AgentTelemetryLayer) and (caller := _current(TOOL_OPERATION)):
            observed.set_ending(caller, BYPASS)
    try:
        return await wrapped(*args, **kwargs)
    except Exception:
        # The error is the tool's own to handle.
        if caller is not None:
            observed.set_ending(caller, None)
        raise


def _chat_middleware(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("following Agent Framework middleware", trace.get_current_span()):
        if (span := _current(AGENT_OPERATION)) is not None:
            _turns[span] = UNANSWERED
            kwargs = kwargs | {"final_handler": partial(_ask_model, kwargs["final_handler"], span)}
    return wrapped(*args, **kwargs)


def _ask_model(handler: Callable[[Any], Awaitable[object]], agent: trace.Span, context: object) -> object:
    _turns[agent] = EXCEPTION
    work = handler(context)
    with guarded("following an Agent Framework model call", agent):
        return _when_done(work, agent, lambda _: _turns.update({agent: None}))
    return work


def _call_model(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    work = wrapped(*args, **kwargs)
    with guarded("following an Agent Framework model call"):
        if (span := _current("chat")) is not None and (observed.wants_requests(span) or messages.wants_messages(span)):
            history = args[0] if args else kwargs["messages"]
            messages.set_prompt(span, (message.text for message in history if message.role == "user"))
            tools = (kwargs.get("options") or {}).get("tools") or ()
            handoffs = {tool.name for tool in tools if _hands_off(tool)}
            return _when_done(work, span, partial(_model_ends, span, handoffs))
    return work


def _hands_off(tool: object) -> bool:
    return isinstance(tool, FunctionTool) and str(getattr(tool.func, "__module__", "")).endswith(
        "orchestrations._handoff"
    )


def _model_ends(span: trace.Span, handoffs: set[str], response: Any) -> None:
    calls = [each for message in response.messages for each in message.contents if each.type == "function_call"]
    owed = [call for call in calls if not (call.informational_only or call.hosted or call.name in handoffs)]
    observed.set_requests(span, [Request(call.call_id, call.name) for call in owed])
    messages.set_output(span, (message.text for message in response.messages))
