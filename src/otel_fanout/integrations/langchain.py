"""LangChain's tools and models, under any of its three instrumentations.

Each instrumentation is a callback handler that ends its span when it is called, and a handler cannot ask to be called
before another. So this wraps the function that calls the handlers, and sees each event before they do.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._dialects.table import CALL_ID, EXCEPTION, LANGCHAIN_SCOPES
from .._live.api import messages, observed
from .._live.api.current import current_span
from .._model.record import Request
from ._arguments import after_validation, report_arguments
from ._delivery import report_result
from ._guard import guarded
from ._requests import requests_span
from ._wrapping import Args, Kwargs, setting

OUTPUT_TOOLS: ContextVar[frozenset[str]] = ContextVar("otel_fanout_output_tools", default=frozenset())
"""The tools through which the next model call gives an agent's structured answer. They never run."""
LISTENERS: list[Callable[[str, Kwargs], None]] = []
"""Each is called before the handlers, with an event's name and its keyword arguments."""

_spans: WeakValueDictionary[UUID, trace.Span] = WeakValueDictionary()
_starting: ContextVar[UUID | None] = ContextVar("otel_fanout_starting", default=None)
_handled_error: ContextVar[bool] = ContextVar("otel_fanout_handled_error", default=False)
_structured: WeakSet[UUID] = WeakSet()
"""The model calls that were made through `with_structured_output`."""
_prompts: WeakKeyDictionary[UUID, list[object]] = WeakKeyDictionary()
"""The user messages of each model call that is in progress."""


def attach() -> None:
    wrap_function_wrapper("langchain_core.callbacks.manager", "handle_event", _handle_event)
    wrap_function_wrapper("langchain_core.callbacks.manager", "ahandle_event", _ahandle_event)
    wrap_function_wrapper("langchain_core.tools.base", "_format_output", _format_output)
    wrap_function_wrapper("langchain_core.tools.base", "BaseTool._parse_input", after_validation(_validated))
    observed.START_HOOKS.update(dict.fromkeys(LANGCHAIN_SCOPES, _note_span))


def span_of(run_id: UUID) -> trace.Span | None:
    """The open span of a tool or a graph, by LangChain's run id, if it is in a run of ours."""
    if (span := _spans.get(run_id)) is not None:
        return span
    # Under `ConcurrentMultiSpanProcessor` a span's start is reported on a pool's thread, without the run id.
    span = trace.get_current_span()
    if (module := sys.modules.get("openinference.instrumentation.langchain")) is not None:
        instrumentor = module.LangChainInstrumentor()
        if instrumentor.is_instrumented_by_opentelemetry:
            span = instrumentor.get_span(run_id) or trace.INVALID_SPAN
    if observed.in_run(span) and span.is_recording() and observed.scope_of(span) in LANGCHAIN_SCOPES:
        return span
    return None


def _handle_event(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    if not _matters(args, kwargs):
        return wrapped(*args, **kwargs)
    with _observing(args, kwargs):
        return wrapped(*args, **kwargs)


async def _ahandle_event(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    if not _matters(args, kwargs):
        return await wrapped(*args, **kwargs)
    # Two of the instrumentations start their spans on executor threads, where no loop is to be seen.
    with guarded("measuring the event loop"):
        observed.watch_loop()
    with _observing(args, kwargs):
        return await wrapped(*args, **kwargs)


def _matters(args: Args, kwargs: Kwargs) -> bool:
    """`args` are the handlers, the event's name, a condition, and then the event's own."""
    return "run_id" in kwargs and len(args) > 1 and args[1] != "on_llm_new_token"


@contextmanager
def _observing(args: Args, kwargs: Kwargs) -> Iterator[None]:
    """Read an event before its handlers are called, and report a tool's arguments once they have opened its span."""
    event, run_id = args[1], kwargs["run_id"]
    with guarded("reading a LangChain event", _spans.get(run_id)):
        if event == "on_tool_end":
            _tool_ends(kwargs.get("name"), args[3], run_id)
        elif event == "on_llm_end":
            _model_ends(args[3], run_id)
        elif event in ("on_chat_model_start", "on_llm_start"):
            _model_starts(args[4][0], kwargs.get("options") or {}, run_id)
        for listener in LISTENERS:
            listener(event, kwargs)
    with setting(_starting, run_id):
        yield
    if event == "on_tool_start":
        with guarded("reading a LangChain tool's arguments", span := _spans.get(run_id)):
            _tool_started(span, *args[3:], **kwargs)


def _note_span(span: trace.Span) -> None:
    if (run_id := _starting.get()) is not None:
        _spans[run_id] = span


def _tool_started(span: trace.Span | None, serialized: object, text: str, **event: Any) -> None:
    report_arguments(span, text if event.get("inputs") is None else event["inputs"])
    if span is not None and event.get("tool_call_id") and observed.wants_requests(span):
        span.set_attribute(CALL_ID, event["tool_call_id"])


def _validated(tool: Any, args: Args, parsed: object) -> object:
    """The model knows nothing of the arguments that LangChain injects, such as a graph's state."""
    return tool._filter_injected_args(parsed) if isinstance(parsed, dict) else parsed


def _format_output(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    """For a call with bare arguments, only this function is told that `handle_tool_error` made the result."""
    with guarded("reading a LangChain tool's status"):
        _handled_error.set(_status(*args, **kwargs) == "error")
    return wrapped(*args, **kwargs)


def _status(content: object, artifact: object, tool_call_id: object, name: object, status: str) -> str:
    return status


def _tool_ends(name: object, output: object, run_id: UUID) -> None:
    if (span := span_of(run_id)) is None:
        return
    if _handled_error.get():
        observed.set_ending(span, EXCEPTION)
    else:
        report_result(name, span, output)


def _model_starts(given: Any, options: Kwargs, run_id: UUID) -> None:
    """A chat model is given a list of messages, and any other model a text."""
    if options.get("ls_structured_output_format"):
        _structured.add(run_id)
    _prompts[run_id] = [given] if isinstance(given, str) else [it.content for it in given if it.type == "human"]


def _model_ends(response: Any, run_id: UUID) -> None:
    own, prompts = _spans.get(run_id), _prompts.pop(run_id, ())
    span = own or current_span()
    if not (own or observed.wants_requests(span) or messages.wants_messages(span)):
        return
    generation = response.generations[0][0]
    message = getattr(generation, "message", None)
    calls = [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]
    owed = [] if run_id in _structured else [call for call in calls if call["name"] not in OUTPUT_TOOLS.get()]
    requests = [Request(call["id"], call["name"]) for call in owed if call["name"]]
    answer = next((call["args"] for call in calls if run_id in _structured or call["name"] in OUTPUT_TOOLS.get()), None)
    # The official instrumentation gives no span to a model that has no name.
    with nullcontext(own) if own else requests_span(span, requests, "model call") as target:
        observed.set_requests(target, requests, always=True)
        messages.set_prompt(target, prompts)
        messages.set_output(target, [generation.text], answer)
