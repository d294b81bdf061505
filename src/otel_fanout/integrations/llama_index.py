"""LlamaIndex. A step that is cancelled, or waits for a person, returns None from inside its span.

Its dispatcher calls span handlers in the order of their adding, so ours could not come both after an instrumentation's
at the start and before it at the end. So this wraps the dispatcher's `span_enter` and `span_exit`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from llama_index.core.agent.workflow import AgentOutput, ToolCall, ToolCallResult
from llama_index.core.instrumentation import Dispatcher, get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.tools import BaseTool, ToolOutput
from llama_index.core.workflow import Context
from opentelemetry import trace
from workflows.errors import WorkflowRuntimeError
from wrapt import wrap_function_wrapper

from .._dialects.table import CANCELLATION, OPERATION, PAUSE, TOOL_NAME, TOOL_OPERATION
from .._live.api import messages, observed
from .._model.record import Request
from ._guard import guarded
from ._requests import requests_span
from ._wrapping import Args, Kwargs

Function = Callable[..., Any]

_OWN_SCOPE = "llamaindex.opentelemetry.tracer"
"""LlamaIndex's own instrumentation, which does not say which tool a span is for."""
_OFFICIAL_SCOPE = "opentelemetry.instrumentation.genai.llama_index"
"""OpenTelemetry's own instrumentation, which has no span for an agent's step."""

_spans: WeakValueDictionary[str, trace.Span] = WeakValueDictionary()
"""The open spans of runs, by LlamaIndex's own ids."""
_waiting: WeakSet[Any] = WeakSet()
"""The contexts of steps that have begun to wait. Each call of a step has a context of its own."""


def attach() -> None:
    wrap_function_wrapper(Dispatcher, "span_enter", _enter)
    wrap_function_wrapper(Dispatcher, "span_exit", _exit)
    wrap_function_wrapper(Context, "wait_for_event", _wait)
    get_dispatcher().add_event_handler(_Cancellations())


class _Cancellations(BaseEventHandler):  # type: ignore[misc]
    def handle(self, event: Any, **kwargs: object) -> None:
        if event.class_name() == "SpanCancelledEvent" and (span := _spans.get(event.span_id)) is not None:
            with guarded("noting a LlamaIndex cancellation", span):
                observed.set_ending(span, CANCELLATION)


def _enter(wrapped: Function, dispatcher: object, args: Args, kwargs: Kwargs) -> None:
    before = trace.get_current_span()
    wrapped(*args, **kwargs)
    span = trace.get_current_span()
    with guarded("following a LlamaIndex span", span):
        if span is before or not observed.in_run(span):
            return
        _spans[kwargs["id_"]], given = span, kwargs["bound_args"]
        if isinstance(event := given.arguments.get("ev"), ToolCall):
            if observed.scope_of(span) == _OWN_SCOPE:
                span.set_attributes({OPERATION: TOOL_OPERATION, TOOL_NAME: event.tool_name})
            observed.set_arguments(span, event.tool_kwargs)
        elif isinstance(kwargs.get("instance"), BaseTool):
            arguments = {name: value for name, value in given.kwargs.items() if not isinstance(value, Context)}
            observed.set_arguments(span, arguments)


def _exit(wrapped: Function, dispatcher: object, args: Args, kwargs: Kwargs) -> None:
    span = _spans.pop(kwargs.get("id_", ""), None)
    with guarded("reading a LlamaIndex span's result", span):
        if span is not None:
            _read_result(span, kwargs["result"])
        if isinstance(kwargs.get("result"), AgentOutput) and ".run_agent_step-" in kwargs["id_"]:
            _read_model_step(span, kwargs["bound_args"].arguments["ev"].input, kwargs["result"])
    wrapped(*args, **kwargs)


def _read_model_step(step: trace.Span | None, history: Any, output: Any) -> None:
    requests = [Request(call.tool_id, call.tool_name) for call in output.tool_calls if call.tool_name != "handoff"]
    if observed.scope_of(span := trace.get_current_span()) == _OFFICIAL_SCOPE:
        if observed.wants_requests(span) or messages.wants_messages(span, output.current_agent_name):
            with requests_span(span, requests) as own:
                _report_messages(own, history, output)
    elif step is not None and (observed.wants_requests(step) or messages.wants_messages(step)):
        # With its requests, the step's span counts as a call of the model.
        observed.set_requests(step, requests, always=True)
        _report_messages(step, history, output)


def _report_messages(span: trace.Span, history: Any, output: Any) -> None:
    messages.set_prompt(span, (message.content for message in history if message.role == "user"))
    messages.set_output(span, [output.response.content])


def _read_result(span: trace.Span, result: Any) -> None:
    if isinstance(result, ToolCallResult):
        result = result.tool_output
    if result is None and _step_waits():
        observed.set_ending(span, PAUSE)
    elif isinstance(result, ToolOutput):
        observed.set_result(span, result)


def _step_waits() -> bool:
    with suppress(WorkflowRuntimeError):  # outside a step
        return bool(_waiting) and Context.get_step_context() in _waiting
    return False


async def _wait(wrapped: Function, context: object, args: Args, kwargs: Kwargs) -> object:
    try:
        return await wrapped(*args, **kwargs)
    except Exception as error:
        if _spans and type(error).__name__ == "WaitingForEvent":
            _waiting.add(context)
        raise
