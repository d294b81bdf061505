"""The one file that touches the SDK's private parts. Each use says which public call is lacking.

Importing this file touches none of them. `is_supported` tries them all once, and nothing else here may be used on spans
unless it says yes. CI runs them on the oldest and the newest SDK.
"""

import inspect
import logging
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter, itemgetter
from typing import Any

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk_trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.sdk.version import __version__

from ._faults import logger
from ._ids import random_bits

SCOPE = InstrumentationScope("otel_fanout")
AttributeDict = dict[str, Any]
SpanKey = tuple[int, int]
"""A span's trace id and span id. A span id alone may occur in several traces."""

# Reading a span. These run for every span of the application, so each is one call into C.

key_of: Callable[[trace.SpanContext], SpanKey] = itemgetter(0, 1)
"""A span context is a tuple that begins with the two ids. Its properties take several times as long."""

attributes_of: Callable[[ReadableSpan], AttributeDict] = attrgetter("_attributes._dict")
"""Return the dict that holds a span's attributes.

`set_attribute` cannot get past the limits, which would drop the manifest or the verdict, and `attributes` makes a new
view for each call. This raises AttributeError for a copy of a span that another processor has made.
"""

identify: Callable[[ReadableSpan], tuple[trace.SpanContext, trace.SpanContext | None, AttributeDict]] = attrgetter(
    "_context", "_parent", "_attributes._dict"
)
"""Return a span's context, its parent's context and its attributes. No public call gives all three."""

describe: Callable[[ReadableSpan], tuple[Any, Any, Any, trace.StatusCode, trace.SpanKind, int]] = attrgetter(
    "_name", "_instrumentation_scope", "_start_time", "_status._status_code", "_kind", "_attributes.dropped"
)
"""Return a span's name, scope, start, status, kind and count of dropped attributes. No public call gives them all."""

# The properties `events` and `links` take a lock and make a copy, even where there are none.
has_events: Callable[[ReadableSpan], object] = attrgetter("_events._dq")
has_links: Callable[[ReadableSpan], object] = attrgetter("_links._dq")

length_limit: Callable[[Span], int | None] = attrgetter("_limits.max_span_attribute_length")
"""A span does not tell its limits."""

evicts_attributes = True
"""Whether a full span drops its oldest attribute for a new one, as it does up to SDK 1.45."""


def _identify_with_a_lasting_dict(span: Any) -> tuple[trace.SpanContext, trace.SpanContext | None, AttributeDict]:
    """Older SDKs move a full span's attributes to an OrderedDict. Move them now, so that our reference stays valid."""
    store = span._attributes
    if type(store._dict) is dict:
        store._dict = OrderedDict(store._dict)
    return span._context, span._parent, store._dict


# Writing on a span.


def write(span: Span, attributes: Mapping[str, object]) -> None:
    """Set attributes on an open span. `set_attributes` would use up the application's limit, or cut the values."""
    store: Any = span._attributes
    if store.maxlen:
        store.maxlen += len(attributes.keys() - store._dict.keys())
    store._dict.update(attributes)


def add_event(span: Span, name: str, attributes: AttributeDict, timestamp: int) -> None:
    """`Span.add_event` applies the limits, and refuses a span whose end has begun."""
    events: Any = span._events
    events.append(Event(name, attributes, timestamp))


def set_trace_state(span: Span, key: str, value: str) -> None:
    """Only a sampler can set a span's trace state, and the sampler belongs to the application."""
    old = span.get_span_context()
    if old.trace_state.get(key) != value:
        state = trace.TraceState([(key, value), *[pair for pair in old.trace_state.items() if pair[0] != key][:31]])
        span._context = trace.SpanContext(old.trace_id, old.span_id, False, old.trace_flags, state)


# Providers. A span does not tell its provider, but the two share the object that holds the provider's processors.

_providers: weakref.WeakKeyDictionary[object, weakref.ref[TracerProvider]] = weakref.WeakKeyDictionary()


def remember_provider(provider: object) -> None:
    """Let `provider_of` find a provider that is not the global one. Anything but an SDK provider is ignored."""
    if isinstance(provider, TracerProvider) and is_supported():
        _providers[provider._active_span_processor] = weakref.ref(provider)


def remembered_providers() -> list[TracerProvider]:
    """Return those that are still alive, the oldest first."""
    return [provider for reference in _providers.copy().values() if (provider := reference()) is not None]


def provider_of(span: Span) -> TracerProvider | None:
    """Return the span's provider, if that is the global one or has been remembered."""
    if (reference := _providers.get(span._span_processor)) is not None:
        return reference()
    default = trace.get_tracer_provider()
    is_its_own = isinstance(default, TracerProvider) and default._active_span_processor is span._span_processor
    return default if is_its_own else None  # type: ignore[return-value]


def processors_of(provider: TracerProvider) -> tuple[object, ...]:
    """A provider does not list its processors."""
    return getattr(provider._active_span_processor, "_span_processors", ())


def start_child(
    parent: Span, name: str, attributes: AttributeDict, context: Context | None = None, start_time: int | None = None
) -> Span:
    """Start a span below `parent`, from the same provider and with the same sampling decision."""
    above = parent.get_span_context()
    span = sdk_trace._Span(
        name=name,
        context=trace.SpanContext(above.trace_id, _new_span_id(parent), False, above.trace_flags, above.trace_state),
        parent=above,
        resource=parent.resource,
        span_processor=parent._span_processor,
        limits=parent._limits,
        instrumentation_scope=SCOPE,
    )
    write(span, attributes)
    span.start(start_time, trace.set_span_in_context(parent, context))
    return span


def _new_span_id(parent: Span) -> int:
    provider = provider_of(parent)
    # The default generator draws from `random`. Ids that are as good can be had without disturbing a seeded sequence.
    if provider is None or type(provider.id_generator) is RandomIdGenerator:
        return random_bits(64) or 1
    return provider.id_generator.generate_span_id()


# The end of a span.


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
            if type(span._attributes) is BoundedAttributes:  # Another library may pass on a copy of its own.
                self._on_ending(span)
            own(span) if own else type(processors).on_end(processors, span)

        processors.on_end = on_end

    def switch_off(self) -> None:
        """Make every hook do nothing."""
        vars(self).update(dict.fromkeys(("on_start", "_on_ending", "on_end"), lambda *args, **options: None))


# Trying all of the above.


@cache
def is_supported() -> bool:
    """Return whether the SDK's private parts work as this file expects. If they do not, log one line."""
    try:
        _adapt_to_full_spans()
        _try_private_parts()
    except Exception as error:
        logger.error(
            "otel-fanout is off and its gates stay shut, because opentelemetry-sdk %s has changed in a way that it "
            "cannot follow (%r). Upgrade otel-fanout, or install an earlier SDK.",
            __version__,
            error,
        )
        return False
    return True


def _adapt_to_full_spans() -> None:
    """See what this SDK does when a span gets more attributes than its limit allows."""
    global identify, evicts_attributes
    store: Any = BoundedAttributes(1, {"first": 1}, immutable=False)
    before = store._dict
    sdk_logger = logging.getLogger(BoundedAttributes.__module__)
    was_disabled, sdk_logger.disabled = sdk_logger.disabled, True  # Newer SDKs warn that the dict is full.
    store["second"] = 2
    sdk_logger.disabled = was_disabled
    evicts_attributes = "first" not in store
    if store._dict is not before:
        identify = _identify_with_a_lasting_dict


def _try_private_parts() -> None:
    """Use each private part on spans that no exporter sees, and compare the result with what the public API shows."""
    make_holder: Any = sdk_trace.SynchronousMultiSpanProcessor
    processor, holder = SpanProcessor(), make_holder()
    holder.add_span_processor(processor)
    # The spans do not come from this provider, since a vendor may add its exporter to every new one.
    provider = TracerProvider(ALWAYS_ON, Resource.get_empty(), False, holder)
    limits = SpanLimits(max_events=8, max_span_attributes=8, max_span_attribute_length=8)
    parent = sdk_trace._Span("parent", trace.SpanContext(1, 2, False), span_processor=make_holder(), limits=limits)
    span = start_child(parent, "child", {"written": 1}, start_time=3)
    span.set_attribute("set", 2)
    add_event(span, "event", {}, 4)
    set_trace_state(span, "key", "value")
    ends: list[int] = []
    replace_end(span, ends.append)
    span.end(5)
    restore_end(span)
    both = {"written": 1, "set": 2}
    comparisons = {
        "ids": (key_of(parent.context), (1, 2)),
        "context": (identify(span), (span.context, parent.context, both)),
        "attributes": (dict(span.attributes or {}), both),
        "description": (describe(span), ("child", SCOPE, 3, trace.StatusCode.UNSET, trace.SpanKind.INTERNAL, 0)),
        "events": ((bool(has_events(parent)), bool(has_events(span)), len(span.events)), (False, True, 1)),
        "links": (bool(has_links(span)), False),
        "limits": (length_limit(span), 8),
        "trace state": (span.get_span_context().trace_state.get("key"), "value"),
        "end": ((ends, span.end_time), ([5], None)),
        "processors": (processor in processors_of(provider), True),
    }
    if changed := [part for part, (found, expected) in comparisons.items() if found != expected]:
        raise ValueError(f"a span's {', '.join(changed)} did not read as expected")


# Log events.


def context_of(span: trace.SpanContext) -> Context:
    return trace.set_span_in_context(trace.NonRecordingSpan(span), Context())


EmitEvent = Callable[[str, bool, str | None, AttributeDict, trace.SpanContext, int], None]
"""Emits an event, given its name, whether it is a warning, its body, its attributes, its span and its time."""


def logs_sdk_package() -> str:
    """Return the name of the SDK's package for logs, which is public only from 1.46."""
    return "opentelemetry.sdk.logs" if find_spec("opentelemetry.sdk.logs") else "opentelemetry.sdk._logs"


def event_emitter(logger_provider: Any) -> tuple[EmitEvent, Callable[[], bool]]:
    """Return a function that emits an event, and one that says whether any provider would get it now.

    The global provider may be set at any time. The logs API is public only from 1.46, and has had three shapes
    since 1.30.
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
