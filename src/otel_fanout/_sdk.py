"""The one file that touches the SDK's private parts. Each use says which public call is lacking.

CI runs these on the oldest and the newest SDK.
"""

import gc
import inspect
import logging
from collections import OrderedDict
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor, TracerProvider, _Span
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ._ids import random_bits

SCOPE = InstrumentationScope("otel_fanout")
AttributeDict = dict[str, Any]

attributes_of: Callable[[ReadableSpan], AttributeDict] = attrgetter("_attributes._dict")
"""The attributes themselves. `set_attribute` cannot get past the limits, which drop the manifest or the verdict, and
`attributes` makes a new view for each call. It raises AttributeError for another processor's copy of a span."""

identify: Callable[[ReadableSpan], tuple[trace.SpanContext, trace.SpanContext | None, AttributeDict]] = attrgetter(
    "_context", "_parent", "_attributes._dict"
)
"""A span's context, its parent's and its attributes. It runs for every span, and no public call gives all three."""


def _replaces_a_full_dict() -> bool:
    store: Any = BoundedAttributes(1, {"first": 1}, immutable=False)
    before = store._dict
    sdk_logger = logging.getLogger(BoundedAttributes.__module__)
    was_disabled, sdk_logger.disabled = sdk_logger.disabled, True  # newer SDKs warn that the dict is full
    store["second"] = 2
    sdk_logger.disabled = was_disabled
    return store._dict is not before


def _identify_with_a_lasting_dict(span: Any) -> tuple[trace.SpanContext, trace.SpanContext | None, AttributeDict]:
    """Older SDKs copy a full span's attributes into an OrderedDict, unless they are in one. We keep the original."""
    store = span._attributes
    if type(store._dict) is dict:
        store._dict = OrderedDict(store._dict)
    return span._context, span._parent, store._dict


if _replaces_a_full_dict():
    identify = _identify_with_a_lasting_dict

describe: Callable[[ReadableSpan], tuple[Any, Any, Any, trace.StatusCode, trace.SpanKind, int]] = attrgetter(
    "_name", "_instrumentation_scope", "_start_time", "_status._status_code", "_kind", "_attributes.dropped"
)
"""Its name, scope, start, status, kind and count of dropped attributes. No public call gives them together."""

has_events: Callable[[ReadableSpan], object] = attrgetter("_events._dq")
has_links: Callable[[ReadableSpan], object] = attrgetter("_links._dq")
"""`events` and `links` take a lock and copy, even where there are none."""

length_limit: Callable[[Span], int | None] = attrgetter("_limits.max_span_attribute_length")
"""A span does not tell its limits."""


def write(span: Span, attributes: Mapping[str, object]) -> None:
    """Set attributes on a span that goes on. `set_attributes` would use up the application's limit, or cut them."""
    store: Any = span._attributes
    if store.maxlen:
        store.maxlen += len(attributes.keys() - store._dict.keys())
    store._dict.update(attributes)


def add_event(span: Span, name: str, attributes: AttributeDict, timestamp: int) -> None:
    """`Span.add_event` applies the limits, and refuses a span whose end has begun."""
    events: Any = span._events
    events.append(Event(name, attributes, timestamp))


def set_trace_state(span: Span, key: str, value: str) -> None:
    """Only a sampler can set it, and the application owns that."""
    old = span.get_span_context()
    if old.trace_state.get(key) != value:
        state = trace.TraceState([(key, value), *[pair for pair in old.trace_state.items() if pair[0] != key][:31]])
        span._context = trace.SpanContext(old.trace_id, old.span_id, False, old.trace_flags, state)


def start_child(
    parent: Span, name: str, attributes: AttributeDict, context: Context | None = None, start_time: int | None = None
) -> Span:
    """A span below `parent`, from the same provider and sampled as it is. A span does not tell its provider."""
    above = parent.get_span_context()
    span = _Span(
        name=name,
        context=trace.SpanContext(above.trace_id, random_bits(64) or 1, False, above.trace_flags, above.trace_state),
        parent=above,
        resource=parent.resource,
        span_processor=parent._span_processor,
        limits=parent._limits,
        instrumentation_scope=SCOPE,
    )
    write(span, attributes)
    span.start(start_time, trace.set_span_in_context(parent, context))
    return span


def processors_of(holder: Span | TracerProvider) -> tuple[object, ...]:
    """A provider does not list its processors."""
    active = getattr(holder, "_span_processor", None) or getattr(holder, "_active_span_processor", None)
    return getattr(active, "_span_processors", (active,))


def search_provider(processor: SpanProcessor) -> TracerProvider | None:
    """A last resort, as it goes through every object: a processor is never told which provider it was added to."""
    providers = (each for each in gc.get_objects() if issubclass(type(each), TracerProvider))
    return next((each for each in providers if processor in processors_of(each)), None)


def replace_end(span: Span, end: Callable[..., None]) -> None:
    """Have `end` called in place of this one span's method, until `restore_end`.

    No public hook comes while a span can still be written to. `on_end` gets a read-only copy, too late for an exporter
    that was added earlier, and perhaps on another thread, where a cancellation cannot be seen.
    """
    span.end = end  # type: ignore[method-assign]


def restore_end(span: Span) -> None:
    try:  # noqa: SIM105 (it runs for every span of a run, and contextlib.suppress is slow)
        del span.end
    except AttributeError:
        pass


class EndingProcessor(SpanProcessor):
    """Calls `before_export` for each span that ends with the attribute `watched`, before any processor's `on_end`.

    The SDK's hook for that is private, and missing before 1.40. There, `ensure_hook` wraps the provider's `on_end`.
    """

    watched: str
    has_hook = hasattr(SpanProcessor, "_on_ending")

    def before_export(self, span: ReadableSpan) -> None:
        raise NotImplementedError

    def _on_ending(self, span: Any) -> None:
        if self.watched in span._attributes._dict:
            self.before_export(span)

    def ensure_hook(self, span: Span) -> None:
        processors: Any = span._span_processor
        if getattr(processors.on_end, "__module__", None) == __name__:
            return
        own = vars(processors).get("on_end")

        def on_end(span: Any) -> None:
            if type(span._attributes) is BoundedAttributes:  # another library may pass on a copy of its own
                self._on_ending(span)
            own(span) if own else type(processors).on_end(processors, span)

        processors.on_end = on_end


def context_of(span: trace.SpanContext) -> Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(span), Context())


EmitEvent = Callable[[str, bool, str | None, AttributeDict, trace.SpanContext, int], None]
"""Takes the event's name, whether it is a warning, its body, attributes, span and time."""


def event_emitter(logger_provider: Any) -> tuple[EmitEvent, Callable[[], bool]]:
    """How to emit an event, and whether a provider would get it. The global one may be set at any time.

    The logs API is public only from 1.46, and has had three shapes since 1.30.
    """
    logs = import_module("opentelemetry.logs" if find_spec("opentelemetry.logs") else "opentelemetry._logs")
    logger = (logger_provider or logs.get_logger_provider()).get_logger(SCOPE.name)
    severities = {False: logs.SeverityNumber.INFO, True: logs.SeverityNumber.WARN}

    def has_provider() -> bool:
        return not isinstance(getattr(logger, "_logger", logger), logs.NoOpLogger)

    def emit(
        name: str, warning: bool, body: str | None, attributes: AttributeDict, span: trace.SpanContext, timestamp: int
    ) -> None:
        logger.emit(
            event_name=name,
            severity_number=severities[warning],
            body=body,
            attributes=attributes,
            context=context_of(span),
            timestamp=timestamp,
        )

    if "event_name" in inspect.signature(logs.Logger.emit).parameters:
        return emit, has_provider

    record = import_module("opentelemetry.sdk._logs").LogRecord
    accepted = inspect.signature(record.__init__).parameters

    def emit_record(
        name: str, warning: bool, body: str | None, attributes: AttributeDict, span: trace.SpanContext, at: int
    ) -> None:
        # Without a provider there is no resource, and a record would detect one anew each time.
        if (resource := getattr(getattr(logger, "_logger", logger), "resource", None)) is None:
            return
        ids = {"trace_id": span.trace_id, "span_id": span.span_id, "trace_flags": span.trace_flags}
        logger.emit(
            record(
                timestamp=at,
                severity_number=severities[warning],
                body=body,
                resource=resource,
                attributes={"event.name": name, **attributes},
                **({"context": context_of(span)} if "context" in accepted else ids),
                **({"event_name": name} if "event_name" in accepted else {}),
            )
        )

    return emit_record, has_provider
