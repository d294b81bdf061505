"""Findings about unrecorded model outputs. Any output may ask for a call, so a run is complete only if all are read."""

from collections.abc import Collection, Iterable, Sequence

from .._model.instrumentations import BY_NAME, GENERAL_REMEDY
from .._model.record import SpanRecord
from .._model.text import plural, quote
from .._model.verdict import Finding
from .model_calls import Turn

_OTHER_CAUSES = (
    "since other outputs were recorded, see whether this one was empty, its stream was closed early or it exceeded "
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT; otherwise, "
)


def remedy_for(sources: Iterable[Turn | SpanRecord]) -> str:
    """Say how to make the instrumentation of these spans record a model's input and output."""
    for source in sources:
        span = source.span if isinstance(source, Turn) else source
        if (known := BY_NAME.get(span.traits.instrumentation or "")) is not None:
            return known.advice
    return GENERAL_REMEDY


def unread_outputs(unread: Sequence[Turn], spans: Collection[SpanRecord]) -> Finding:
    """`spans` are all those of the run."""
    if ended := [turn for turn in unread if turn.span.end is not None]:
        other_causes = _OTHER_CAUSES if _has_recorded_others(ended[0].span, spans) else ""
        message = (
            f"the output of {plural(len(ended), 'model call')} was not recorded, or was cut short, so the calls that "
            f"it asked for are not known; {other_causes}{remedy_for([*ended, *spans])}"
        )
    else:
        message = (
            "a model call had not ended when the parent did, so its output is not known; await it, or read its stream "
            "to the end"
        )
    return Finding("content_unavailable", None, message, span_id=(ended or unread)[0].span.span_id)


def _has_recorded_others(unread: SpanRecord, spans: Iterable[SpanRecord]) -> bool:
    """Whether the span's instrumentation recorded another output, so that content capture is probably on."""
    alike = (span.model for span in spans if span.traits.instrumentation == unread.traits.instrumentation)
    return any(call and call.requests is not None and not call.reported for call in alike)


def no_output(spans: Iterable[SpanRecord]) -> Finding:
    message = f"no model call of this run has a span with its output, so no request is known; {remedy_for(spans)}"
    return Finding("content_unavailable", None, message)


def call_without_request(span: SpanRecord, turns: Sequence[Turn]) -> Finding:
    """The outputs of all the `turns` were recorded."""
    problem = f"a call of {quote(span.tool or '')} has an id that no recorded request has"
    if all(span.start < turn.span.start for turn in turns):
        message = (
            f"{problem}, and began before the first model call, as when an agent is resumed after a pause; open both "
            "parts with fan_out() and one run id, or give both parents the same fanout.run.id"
        )
    else:
        message = f"{problem}, so a model's output is lacking; {remedy_for([*turns, span])}"
    return Finding("content_unavailable", None, message, span_id=span.span_id)
