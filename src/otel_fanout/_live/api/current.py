"""Finds the span that a helper belongs to, and the provider with which it starts spans."""

import sys
from contextlib import suppress

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span, TracerProvider

from ... import _sdk as sdk
from ..._dialects.table import SPAN_FINDERS
from ..._emit.vendors import langfuse_marks
from ..._faults import log_fault, warn
from ...attributes import MANIFEST
from .. import vendors
from ..state.open_span import OpenSpan
from ..state.run import Run
from ..tracking.hooks import all_registries, trackers
from ..tracking.joining import running_record_of
from ..tracking.span_start import run_above, run_of_context
from ..tracking.tree import node_of

_UNKNOWN_PROVIDER = (
    "otel-fanout does not know which provider has its processor, so this span is not judged. "
    "Use install(tracer_provider=provider), or pass tracer_provider= to fan_out()."
)


def sdk_span_of(span: trace.Span) -> Span | None:
    """Return the SDK's span behind a proxy or a bare context. Return None if the SDK is not supported."""
    node = node_of(span)
    found = node() if node is not None else None
    return found or (span if isinstance(span, Span) and sdk.is_supported() else None)


def open_span(span: trace.Span) -> OpenSpan | None:
    """Return what a run keeps of one of its open spans, or of its open parent."""
    node = node_of(span)
    if node is None or node.attributes is None:
        return None
    return node.open_span or (node.own_run.parent if node.own_run else None)


def write(span: trace.Span, attributes: sdk.AttributeDict) -> None:
    """Set attributes so that the SDK's limits neither cut nor drop them."""
    if (target := open_span(span)) is not None:
        target.write(attributes)
    elif (sdk_span := sdk_span_of(span)) is not None and sdk_span.is_recording():
        sdk.write(sdk_span, attributes)
    else:
        span.set_attributes(attributes)


def run_around(span: trace.Span) -> Run | None:
    if (node := node_of(span)) is not None:
        return run_above(node)
    return next(
        filter(None, (run_of_context(registry, span.get_span_context()) for registry in all_registries())), None
    )


def current_span() -> trace.Span:
    """Return the current span. Under an instrumentation that never makes a tool's span current, return that span."""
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
    """Return whether the application has opened a branch, a tool or a run of its own since `outer` started."""
    node = node_of(current)
    while node is not None and (span := node()) is not None and span is not outer:
        if (span.start_time or 0) < (outer.start_time or 0):
            return False
        if node.own_run is not None or ((record := running_record_of(node)) is not None and not record.is_plain):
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
        sdk.remember_provider(provider and vendors.unwrapped(provider))
        tracer = (provider or _provider()).get_tracer(sdk.SCOPE.name)
        span = tracer.start_span(name, trace.set_span_in_context(parent, context), attributes=attributes)
        if (started := sdk_span_of(span)) is not None:
            # Restore what a length limit has cut. A manifest can be large, so it stays as the limit allows.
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


def _provider() -> trace.TracerProvider:
    """Return the global provider if it has a FanoutProcessor, else MLflow's, else the newest known one that has."""
    default, active = trace.get_tracer_provider(), trackers()
    if not sdk.is_supported():
        return default

    def is_tracked(provider: trace.TracerProvider) -> bool:
        return isinstance(provider, TracerProvider) and any(each in active for each in sdk.processors_of(provider))

    if is_tracked(vendors.unwrapped(default)):
        return default
    if vendors.mlflow and vendors.mlflow.has_processor:
        return vendors.mlflow.provider()
    known = next(filter(is_tracked, reversed(sdk.remembered_providers())), None)
    if known is None and active:
        warn(_UNKNOWN_PROVIDER)
    return known or default
