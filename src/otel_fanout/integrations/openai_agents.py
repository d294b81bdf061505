"""The OpenAI Agents SDK. A tool's span looks the same if the tool ran, timed out, was blocked or waits for approval.

Its public hooks are given per run or per agent, and an instrumentation may replace all tracing processors. So this
wraps the few functions that every call of a tool goes through.
"""

import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from agents import ToolApprovalItem, get_current_span
from agents.function_schema import FuncSchema
from agents.mcp import MCPUtil
from agents.run_internal import run_loop, tool_actions, tool_execution, turn_resolution
from opentelemetry import trace
from wrapt import FunctionWrapper, ObjectProxy, wrap_function_wrapper

from .._dialects.envelopes import result_from
from .._dialects.payloads import ABSENT
from .._dialects.table import BYPASS, CALL_ID, PAUSE
from .._live.api import messages, observed
from .._model.record import Request
from . import OPENAI_AGENTS_SCOPES
from ._arguments import after_validation
from ._calls import CURRENT_CALL, ToolCall, call_mcp_server
from ._guard import guarded
from ._requests import requests_span
from ._wrapping import Args, Kwargs, setting, wrap_once

Function = Callable[..., Any]

_input: ContextVar[object] = ContextVar("otel_fanout_openai_agents_input", default=())
"""The input of the run whose model has just answered: a text, or a list of items."""


def attach() -> None:
    wrap_function_wrapper(run_loop, "get_single_step_result_from_response", _take_step)
    wrap_function_wrapper(turn_resolution, "process_model_response", _sort_response)
    wrap_function_wrapper(tool_actions, "with_tool_function_span", _run_local_tool)
    wrap_function_wrapper(tool_actions, "resolve_approval_rejection_message", _refuse_local_tool)
    wrap_function_wrapper(FuncSchema, "to_call_args", after_validation(_validated))
    wrap_function_wrapper(MCPUtil, "invoke_mcp_tool", _invoke_mcp_tool)
    wrap_function_wrapper(tool_execution, "_invoke_function_tool_with_metadata", _invoke)
    wrap_function_wrapper(tool_execution, "_execute_tool_output_guardrails", _guard_output)
    # This one is wrapped last, because it marks each span in a way that only the wrappers above can undo.
    wrap_function_wrapper(tool_execution, "_FunctionToolBatchExecutor._maybe_execute_tool_approval", _seek_approval)


def _is_traced(span: trace.Span) -> bool:
    """Whether the span is in a run, and is the instrumentation's span for what the framework is doing now."""
    sdk_span = get_current_span()
    return (
        observed.in_run(span)
        and observed.scope_of(span) in OPENAI_AGENTS_SCOPES
        and sdk_span is not None
        and sdk_span.started_at is not None
    )


def _tool_span() -> trace.Span | None:
    span: Any = trace.get_current_span()
    if not _is_traced(span) or (sdk_span := get_current_span().span_data).type != "function":
        return None
    return span if span.name.endswith(sdk_span.name) else None


async def _take_step(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    with setting(_input, kwargs.get("original_input", ())):
        return await wrapped(*args, **kwargs)


def _sort_response(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """The wrapped function sorts a model's calls by kind. Handoffs and hosted tools are not read here."""
    response, span = wrapped(*args, **kwargs), trace.get_current_span()
    with guarded("reading the calls that a model asked the OpenAI Agents SDK for"):
        if _is_traced(span) and (observed.wants_requests(span) or messages.wants_messages(span, kwargs["agent"].name)):
            calls = [(run.tool_call, run.tool_call.name) for run in response.functions]
            calls += [(run.tool_call, run.tool_name) for run in response.function_tools_not_found]
            calls += [(run.tool_call, run.shell_tool.name) for run in response.shell_calls]
            calls += [(run.tool_call, run.apply_patch_tool.name) for run in response.apply_patch_calls]
            calls += [(run.tool_call, run.custom_tool.name) for run in response.custom_tool_calls]
            requests = [Request(tool_execution.extract_tool_call_id(call), name) for call, name in calls]
            with requests_span(span, requests) as own:
                _report_messages(own, _input.get(), kwargs["response"].output)
    return response


def _report_messages(span: trace.Span, given: Any, output: Any) -> None:
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    messages.set_prompt(span, (it["content"] for it in items if isinstance(it, dict) and it.get("role") == "user"))
    parts = (part for item in output if getattr(item, "type", None) == "message" for part in item.content)
    messages.set_output(span, (getattr(part, "text", None) for part in parts))


async def _seek_approval(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """This runs first in a function tool's span. Each call has its own task, and so its own context."""
    CURRENT_CALL.set(None)
    with guarded("following an OpenAI Agents tool", trace.get_current_span()):
        if (span := _tool_span()) is not None:
            request = kwargs["tool_call"]
            CURRENT_CALL.set(ToolCall(span, request.call_id, request.arguments or {}))
            if observed.wants_requests(span):
                span.set_attribute(CALL_ID, request.call_id)
    answer = await wrapped(*args, **kwargs)
    if answer is not None and (call := CURRENT_CALL.get()) is not None:
        with guarded("reading an OpenAI Agents approval", call.span):
            if isinstance(answer.run_item, ToolApprovalItem):
                observed.set_ending(call.span, PAUSE)
                # The arguments are not validated yet, so they could give another key than the resumed call's.
                observed.set_arguments(call.span, ABSENT)
    return answer


def _invoke(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """The SDK turns a timeout into a message, so this watches the tool's `on_invoke_tool`, which is below that."""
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
        return self._self_call.watch(wrapped(*args, **kwargs))


def _validated(schema: object, args: Args, result: object) -> object:
    """The SDK passes the validated arguments as the fields of a pydantic model."""
    return args[0]


async def _guard_output(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """An output guardrail can give the model a message in place of the result. That may be a redaction, or an error."""
    outcome = await wrapped(*args, **kwargs)
    if (call := CURRENT_CALL.get()) is not None:
        with guarded("reading an OpenAI Agents output guardrail", call.span):
            if outcome.is_rejection and result_from(outcome.output, "", with_data=False).looks_like_error:
                observed.set_result(call.span, outcome.output)
    return outcome


def _invoke_mcp_tool(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """The SDK drops an MCP result's `isError`, and up to mcp 1.x no span shows it. So this watches the server."""
    if (call := CURRENT_CALL.get()) is not None:
        with guarded("watching an MCP server", call.span):
            given = inspect.signature(wrapped).bind(*args, **kwargs).arguments
            if getattr(given["context"], "tool_call_id", None) == call.id:
                wrap_once(type(given["server"]), "call_tool", call_mcp_server)
                call.providers.append(given["server"])
    return wrapped(*args, **kwargs)


def _run_local_tool(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    """Opens the span of a shell, patch, computer or custom tool, and calls `fn` inside it."""

    async def inside(sdk_span: object) -> object:
        span, item = trace.get_current_span(), await run(sdk_span)
        with guarded("reading an OpenAI Agents approval", span):
            if isinstance(item, ToolApprovalItem) and _tool_span() is not None:
                observed.set_ending(span, PAUSE)
        return item

    with guarded("following an OpenAI Agents tool"):
        run, kwargs = kwargs["fn"], kwargs | {"fn": inside}
    return wrapped(*args, **kwargs)


def _refuse_local_tool(wrapped: Function, instance: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("reading an OpenAI Agents refusal", trace.get_current_span()):
        if (span := _tool_span()) is not None:
            observed.set_ending(span, BYPASS)
    return wrapped(*args, **kwargs)
