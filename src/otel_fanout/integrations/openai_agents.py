"""The OpenAI Agents SDK. A tool's span looks the same if the tool ran, timed out, was blocked or waits for approval.

Its public hooks are given per run or per agent, and an instrumentation may replace all tracing processors. So this
wraps the few functions that every call of a tool goes through.
"""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from agents import ToolApprovalItem, ToolOutputText, get_current_span
from agents.mcp import MCPUtil
from agents.run_internal import tool_actions, tool_execution
from opentelemetry import trace
from wrapt import FunctionWrapper, ObjectProxy, wrap_function_wrapper

from .._dialects.table import BYPASS, PAUSE
from .._otel import observed
from ._calls import CURRENT_CALL, Args, Kwargs, ToolCall, wrap_once
from ._guard import guarded
from ._mcp import call_server

Function = Callable[..., Any]

_SCOPES = ("opentelemetry.instrumentation.genai.openai_agents", "openinference.instrumentation.openai_agents")


def attach() -> None:
    wrap_function_wrapper(tool_actions, "with_tool_function_span", _run_local_tool)
    wrap_function_wrapper(tool_actions, "_commit_tool_refusal", _refuse_local_tool)
    wrap_function_wrapper(MCPUtil, "invoke_mcp_tool", _invoke_mcp_tool)
    wrap_function_wrapper(tool_execution, "_invoke_function_tool_with_metadata", _invoke)
    # Last, because it puts a mark on each span that only the wrappers above can take off.
    wrap_function_wrapper(tool_execution, "_FunctionToolBatchExecutor._maybe_execute_tool_approval", _seek_approval)


def _tool_span(theirs: Any) -> trace.Span | None:
    """The OpenTelemetry span for the framework's own function span, if it has one and that is in a run."""
    span: Any = trace.get_current_span()
    if theirs is None or theirs.started_at is None or not observed.in_run(span):
        return None
    scope = getattr(span, "instrumentation_scope", None)
    return span if scope and scope.name in _SCOPES and span.name.endswith(theirs.span_data.name) else None


async def _seek_approval(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """The first thing in a function tool's span. The call has a task of its own, and so a context."""
    CURRENT_CALL.set(None)
    with guarded("following an OpenAI Agents tool", trace.get_current_span()):
        if (span := _tool_span(kwargs["span_fn"])) is not None:
            CURRENT_CALL.set(ToolCall(span, kwargs["tool_call"].call_id, kwargs["tool_call"].arguments or {}))
    answer = await wrapped(*args, **kwargs)
    if answer is not None and (call := CURRENT_CALL.get()) is not None:
        with guarded("reading an OpenAI Agents approval", call.span):
            if isinstance(answer.run_item, ToolApprovalItem):
                observed.set_ending(call.span, PAUSE)
    return answer


def _invoke(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """It turns a timeout into a message, so the watch goes below it, around the tool's `on_invoke_tool`."""
    if (call := CURRENT_CALL.get()) is not None:
        with guarded("watching an OpenAI Agents tool", call.span):
            kwargs = kwargs | {"function_tool": _WatchedTool(kwargs["function_tool"], call)}
    return wrapped(*args, **kwargs)


class _WatchedTool(ObjectProxy):  # type: ignore[type-arg]
    """Stands in for a `FunctionTool` during one call. The application's object is not changed."""

    def __init__(self, tool: object, call: ToolCall) -> None:
        super().__init__(tool)
        self._self_call = call

    @property
    def on_invoke_tool(self) -> object:
        # The framework reads this function's signature, which a FunctionWrapper keeps.
        return FunctionWrapper(self.__wrapped__.on_invoke_tool, self._watch)

    def _watch(self, wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> Awaitable[object]:
        return self._self_call.watch(wrapped(*args, **kwargs), _read)


def _read(result: Any) -> object:
    """A text output comes as an object or as a dictionary."""
    if isinstance(result, dict) and result.keys() == {"type", "text"} and result["type"] == "text":
        return result["text"]
    return result.text if isinstance(result, ToolOutputText) else result


def _invoke_mcp_tool(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """It drops the result's `isError`. Up to mcp 1.x, no span shows that either."""
    if (call := CURRENT_CALL.get()) is not None:
        with guarded("watching an MCP server", call.span):
            given = inspect.signature(wrapped).bind(*args, **kwargs).arguments
            if getattr(given["context"], "tool_call_id", None) == call.id:
                wrap_once(type(given["server"]), "call_tool", call_server)
                call.providers.append(given["server"])
    return wrapped(*args, **kwargs)


def _run_local_tool(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """Opens the span of a shell, patch, computer or custom tool, and calls `fn` inside it."""

    async def inside(theirs: object) -> object:
        span, item = trace.get_current_span(), await run(theirs)
        with guarded("reading an OpenAI Agents approval", span):
            if isinstance(item, ToolApprovalItem) and _tool_span(theirs) is not None:
                observed.set_ending(span, PAUSE)
        return item

    with guarded("following an OpenAI Agents tool"):
        run, kwargs = kwargs["fn"], kwargs | {"fn": inside}
    return wrapped(*args, **kwargs)


def _refuse_local_tool(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("reading an OpenAI Agents refusal", trace.get_current_span()):
        theirs = get_current_span()
        if theirs is not None and theirs.span_data.type == "function" and (span := _tool_span(theirs)) is not None:
            observed.set_ending(span, BYPASS)
    return wrapped(*args, **kwargs)
