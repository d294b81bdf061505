"""Where the helpers are: the span that they belong to, and the provider that they start spans with."""

import sys
import weakref
from contextlib import suppress

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, TracerProvider

from ... import _sdk as sdk
from ..._dialects.table import SPAN_FINDERS
from ..._emit.vendors import langfuse_marks
from ..._faults import log_fault
from ...attributes import MANIFEST
from .. import vendors
from ..state.open_span import OpenSpan
from ..state.run import Run
from ..tracking.hooks import all_registries, trackers
from ..tracking.span_start import peek, remote_run, run_above
from ..tracking.tree import node_of

_SEARCHES = 3
_found: weakref.WeakKeyDictionary[object, weakref.ref[TracerProvider] | int] = weakref.WeakKeyDictionary()
"""For each processor its provider, or how often that was sought in vain."""


def sdk_span_of(span: trace.Span) -> Span | None:
    """The SDK's span behind a proxy or a bare context."""
    node = node_of(span)
    found = node() if node is not None else None
    return found or (span if isinstance(span, Span) else None)


def open_span(span: trace.Span) -> OpenSpan | None:
    """Of a span that is open and in a run, or the parent of one."""
    node = node_of(span)
    if node is None or node.attributes is None:
        return None
    return node.open_span or (node.own_run.parent if node.own_run else None)


def write(span: trace.Span, attributes: sdk.AttributeDict) -> None:
    """Set attributes so that the SDK's limits neither cut nor drop them."""
    if (target := open_span(span)) is not None:
        target.write(attributes)
    elif (whole := sdk_span_of(span)) is not None and whole.is_recording():
        sdk.write(whole, attributes)
    else:
        span.set_attributes(attributes)


def run_around(span: trace.Span) -> Run | None:
    if (node := node_of(span)) is not None:
        return run_above(node)
    return next(filter(None, (remote_run(registry, span.get_span_context()) for registry in all_registries())), None)


def current_span() -> trace.Span:
    """The current span or, under an instrumentation that does not make a tool's span current, that tool's."""
    current = trace.get_current_span()
    for module, instrumentor, function in SPAN_FINDERS:
        if module not in sys.modules:
            continue
        try:
            # The function prints a complaint if its module was only imported.
            if not getattr(sys.modules[module], instrumentor)().is_instrumented_by_opentelemetry:
                continue
            theirs = getattr(sys.modules[module], function)()
        except Exception:
            log_fault(f"asking {module} for the current span")
            continue
        if theirs is not None and (found := sdk_span_of(theirs)) is not None and not _opened_within(current, found):
            return found
    if vendors.mlflow and (node := node_of(vendors.mlflow.current_span())) is not None and (found := node()):
        return current if _opened_within(current, found) else found
    return current


def _opened_within(current: trace.Span, outer: Span) -> bool:
    """Whether the application has opened a branch, a tool or a run of its own since `outer` started."""
    node = node_of(current)
    while node is not None and (span := node()) is not None and span is not outer:
        if (span.start_time or 0) < (outer.start_time or 0):
            return False
        if node.own_run is not None or ((record := peek(node)) is not None and not record.is_plain):
            return True
        node = node.parent
    return node is not None and node() is outer


def start_span(
    name: str,
    attributes: sdk.AttributeDict,
    parent: trace.Span | None = None,
    context: Context | None = None,
    provider: trace.TracerProvider | None = None,
) -> trace.Span:
    """Start a span for a helper. It never raises: at worst the span does not record."""
    try:
        parent = current_span() if parent is None else parent
        attributes = attributes | langfuse_marks()
        if provider is None and (above := sdk_span_of(parent)) is not None:
            return sdk.start_child(above, name, attributes, context)
        tracer = (provider or _provider()).get_tracer(sdk.SCOPE.name)
        span = tracer.start_span(name, trace.set_span_in_context(parent, context), attributes=attributes)
        if (started := sdk_span_of(span)) is not None:
            # Whole again, had a length limit cut them. A manifest stays as the limit allows: it can be large.
            write(started, {key: value for key, value in attributes.items() if key != MANIFEST})
        return span
    except Exception:
        note_fault("starting a span", parent)
        return trace.NonRecordingSpan(trace.get_current_span().get_span_context())


def note_fault(doing: str, span: trace.Span | None = None) -> None:
    """Log a helper's fault, and make its run uncertain: what was lost may have been a failed check."""
    finding = log_fault(doing)
    with suppress(Exception):
        if (run := run_around(span or current_span())) is not None:
            run.assembly.note(finding)


def remember_provider(processor: object, provider: TracerProvider) -> None:
    _found[processor] = weakref.ref(provider)


def _provider() -> trace.TracerProvider:
    """The global provider if it has a FanoutProcessor, else MLflow's, else the provider of the newest processor."""
    processors, default = trackers(), trace.get_tracer_provider()
    inner = vendors.unwrapped(default)
    if isinstance(inner, TracerProvider) and any(each in processors for each in sdk.processors_of(inner)):
        return default
    if vendors.mlflow and vendors.mlflow.has_processor:
        return vendors.mlflow.provider()
    for processor in reversed(processors):
        known = _found.get(processor, 0)
        if isinstance(known, int) and known < _SEARCHES:
            holder = sdk.search_provider(processor)
            known = _found[processor] = weakref.ref(holder) if holder else known + 1
        if not isinstance(known, int) and (provider := known()) is not None:
            return provider
    return default
