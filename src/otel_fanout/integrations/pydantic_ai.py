"""pydantic-ai. Hooks and wrapper toolsets run inside a tool's span, and can hide that the tool raised or never ran.

A capability cannot be added to all agents at once. So this wraps the hooks of `Instrumentation`, the capability that
opens the spans, two hooks of the capability that combines all others, and `call_tool` of the toolset with the tool.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import trace
from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.capabilities import CombinedCapability, Instrumentation
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, PrefixedToolset, RenamedToolset, WrapperToolset
from wrapt import wrap_function_wrapper

from .._dialects.table import BYPASS, EXCEPTION, PAUSE
from .._live.api import messages, observed
from .._model.record import Request
from ._calls import CURRENT_CALL, ToolCall, call_mcp_server
from ._guard import guarded
from ._wrapping import Args, Kwargs, setting, wrap_once

Handler = Callable[..., Awaitable[Any]]

_WITHOUT_SPAN = ("output", "external")
"""Kinds of tools that the agent does not run."""
_endings: ContextVar[dict[str, str | None]] = ContextVar("otel_fanout_agent_endings")
"""How the current agent's run has gone so far, under its run id."""
_rejected: ContextVar[Any] = ContextVar("otel_fanout_rejected_call", default=None)
"""The call whose arguments have just failed their validation."""


def attach() -> None:
    observed.START_HOOKS["pydantic-ai"] = _span_starts
    wrap_function_wrapper(Instrumentation, "on_tool_validate_error", _reject_arguments)
    wrap_function_wrapper(CombinedCapability, "before_run", partial(_note_ending, None))
    wrap_function_wrapper(CombinedCapability, "on_run_error", partial(_note_ending, EXCEPTION))
    hooks: dict[str, Handler] = {"wrap_run": _run, "wrap_model_request": _ask_model, "wrap_tool_execute": _execute_tool}
    for name, inside in hooks.items():
        wrap_function_wrapper(Instrumentation, name, partial(_enter_span, inside))


def _enter_span(inside: Handler, wrapped: Handler, instance: object, args: Args, kwargs: Kwargs) -> object:
    """A hook calls its `handler` inside the span that it has opened. Have it call `inside` instead."""
    with guarded("entering a pydantic-ai span"):
        kwargs = kwargs | {"handler": partial(inside, kwargs["handler"], _context_in(args, kwargs), kwargs)}
    return wrapped(*args, **kwargs)


async def _run(handler: Handler, ctx: Any, hook: Kwargs) -> object:
    """Follow one run of an agent. Each run has its own task, so the context variable is its alone."""
    span = trace.get_current_span()
    endings: dict[str, str | None] = {}
    _endings.set(endings)
    with guarded("following a pydantic-ai run", span):
        endings[ctx.run_id] = BYPASS
    result = await handler()
    with guarded("reading a pydantic-ai run's result", span):
        how = PAUSE if isinstance(result.output, DeferredToolRequests) else endings[ctx.run_id]
        if how is not None and span.is_recording():
            observed.set_ending(span, how)
        elif span.is_recording():
            messages.set_agent_output(span, result.output)
    return result


def _note_ending(how: str | None, wrapped: Handler, instance: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("following a pydantic-ai run"):
        if (run_id := _context_in(args, kwargs).run_id) in (endings := _endings.get({})):
            endings[run_id] = how
    return wrapped(*args, **kwargs)


def _context_in(args: Args, kwargs: Kwargs) -> Any:
    return next((each for each in (*args, *kwargs.values()) if isinstance(each, RunContext)), None)


async def _ask_model(handler: Handler, ctx: Any, hook: Kwargs, request: object) -> object:
    span, response = trace.get_current_span(), await handler(request)
    with guarded("reading the calls that a model asked pydantic-ai for"):
        if span.is_recording() and observed.in_run(span):
            not_owed = {tool.name for tool in ctx.tool_manager.tool_defs if tool.kind in _WITHOUT_SPAN}
            calls = (call for call in response.tool_calls if call.tool_name not in not_owed)
            observed.set_requests(span, [Request(call.tool_call_id, call.tool_name) for call in calls], always=True)
        if span.is_recording() and messages.wants_messages(span):
            _report_messages(span, ctx, request, response)
    return response


def _report_messages(span: trace.Span, ctx: Any, request: Any, response: Any) -> None:
    parts = (part for message in request.messages for part in message.parts)
    messages.set_prompt(span, (part.content for part in parts if part.part_kind == "user-prompt"))
    outputs = {tool.name for tool in ctx.tool_manager.tool_defs if tool.kind == "output"}
    answer = next((call.args for call in response.tool_calls if call.tool_name in outputs), None)
    messages.set_output(span, (part.content for part in response.parts if part.part_kind == "text"), answer)


async def _execute_tool(handler: Handler, ctx: Any, hook: Kwargs, arguments: object) -> object:
    span, call = trace.get_current_span(), None
    with guarded("following a pydantic-ai tool", span):
        if span.is_recording() and observed.in_run(span):
            providers = _providers_of(ctx.tool_manager, hook["call"].tool_name)
            for toolset in providers:
                _watch_class(type(toolset))
            call = ToolCall(span, ctx.tool_call_id, hook["call"].args or {})
            call.providers += providers
            _report_validated(span, ctx.tool_manager.tools[hook["call"].tool_name], arguments)
    with setting(CURRENT_CALL, call):
        return await handler(arguments)


def _report_validated(span: trace.Span, tool: Any, arguments: Any) -> None:
    """If a function's only parameter is an object, the model is offered that object's fields as the arguments."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    function_schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    observed.set_validated_arguments(span, arguments.get(getattr(function_schema, "single_arg_name", None), arguments))


async def _reject_arguments(wrapped: Handler, instance: object, args: Args, kwargs: Kwargs) -> object:
    """This hook opens and ends a tool's span at once, with no `handler` in between."""
    with setting(_rejected, kwargs.get("call")):
        return await wrapped(*args, **kwargs)


def _span_starts(span: trace.Span) -> None:
    if (call := _rejected.get()) is not None:
        with guarded("reading a pydantic-ai tool's arguments"):
            observed.set_arguments(span, call.args or {})


def _providers_of(manager: Any, name: str) -> list[Any]:
    """The toolsets that may run a tool themselves. All others only pass the call on."""
    # Under durable execution, the tool may run in another process.
    found = [each for each in _within(manager.toolset) if type(each).__module__.startswith("pydantic_ai.durable_exec")]
    owner = manager.tools[name].toolset
    owner.apply(found.append)
    if isinstance(owner, WrapperToolset) and not isinstance(owner, PrefixedToolset | RenamedToolset):
        found.append(owner)
    return found


def _within(toolset: Any) -> Iterator[Any]:
    yield toolset
    if isinstance(toolset, WrapperToolset):
        yield from _within(toolset.wrapped)
    elif isinstance(toolset, CombinedToolset):
        for each in toolset.toolsets:
            yield from _within(each)


def _watch_class(toolset: type) -> None:
    """Watch its base classes too, as a subclass can swallow their errors."""
    for family in toolset.__mro__:
        if (family.__module__, family.__name__) == ("pydantic_ai.mcp", "MCPToolset"):
            # Its `call_tool` goes through the application's `process_tool_call`.
            wrap_once(family, "_call_tool_checked", call_mcp_server)
        elif "call_tool" in vars(family) and family not in (AbstractToolset, WrapperToolset):
            wrap_once(family, "call_tool", _call_toolset)


def _call_toolset(wrapped: Handler, toolset: object, args: Args, kwargs: Kwargs) -> object:
    call, work = CURRENT_CALL.get(), wrapped(*args, **kwargs)
    if call is None or not call.is_run_by(toolset):
        return work
    # An agent without instrumentation, run by the tool, may use the same toolset for calls of its own.
    ctx = _context_in(args, kwargs)
    return call.watch(work) if ctx is None or ctx.tool_call_id == call.id else work
