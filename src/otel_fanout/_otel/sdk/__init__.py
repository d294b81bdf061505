"""This package holds every use of the SDK's private parts. CI runs these on the oldest and the newest SDK.

The public properties would do for reading, but cost more than all the rest of the work on a span. Writing has no
public way that gets past the attribute limits, which drop either the manifest or the verdict, by version.
"""

from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, TracerProvider, _Span
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ..ids import random_bits

SCOPE = InstrumentationScope("otel_fanout")

NO_CONTEXT = Context({"fanout": None})
"""Not empty, or the SDK would take the current context instead."""

Values = dict[str, Any]
Store = Any
"""The SDK's container of a span's attributes. It stays the same object for the span's life."""

values_of: Callable[[Store], Values] = attrgetter("_dict")
"""The attributes themselves. Just before the end, writing to them takes no account of any limit."""
attributes_of: Callable[[ReadableSpan], Values] = attrgetter("_attributes._dict")
length_limit: Callable[[Span], int | None] = attrgetter("_limits.max_span_attribute_length")
trace_state_of: Callable[[Span], trace.TraceState] = attrgetter("_context.trace_state")


def context_of(span: trace.Span) -> Context:
    return trace.set_span_in_context(span, NO_CONTEXT)


def describe(span: ReadableSpan) -> tuple[int | None, str, str, int]:
    """The id of the span above, the name, the scope and the start."""
    parent = span._parent
    return parent and parent[1], span._name, scope_of(span), span._start_time or 0


def scope_of(span: ReadableSpan) -> str:
    scope = span._instrumentation_scope
    return scope._name if scope is not None else ""


def write(span: Span, attributes: Mapping[str, object]) -> None:
    """Set attributes on a span that goes on, without using up the application's limit."""
    store: Store = span._attributes
    values = values_of(store)
    if store.maxlen:
        store.maxlen += len(attributes.keys() - values.keys())
    values.update(attributes)


def add_event(span: Span, name: str, attributes: Values, timestamp: int) -> None:
    events: Any = span._events
    events.append(Event(name, attributes, timestamp))


def set_trace_state(span: Span, key: str, value: str) -> None:
    old = span.get_span_context()
    if old.trace_state.get(key) != value:
        state = trace.TraceState([(key, value), *[pair for pair in old.trace_state.items() if pair[0] != key][:31]])
        span._context = trace.SpanContext(old.trace_id, old.span_id, False, old.trace_flags, state)


def start_child(
    parent: Span, name: str, attributes: Values, context: Context | None = None, start_time: int | None = None
) -> Span:
    """A span below `parent`, from the same provider, whichever that is, and sampled as it is."""
    above = parent.get_span_context()
    span_id = random_bits(64) or 1
    span = _Span(
        name=name,
        context=trace.SpanContext(above.trace_id, span_id, False, above.trace_flags, above.trace_state),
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
    active = getattr(holder, "_span_processor", None) or getattr(holder, "_active_span_processor", None)
    return getattr(active, "_span_processors", (active,))
