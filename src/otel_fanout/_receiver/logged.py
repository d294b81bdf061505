"""Joins a model call's span with what remains of its log events, which may have come before it or after it."""

from collections.abc import Iterable

from msgspec.structs import replace

from .._dialects.content import digest_attributes
from .._dialects.conversation import read_model_call
from .._dialects.reading import read_record
from .._model.record import ModelCall
from .._model.span import Span
from .._runs.evaluation import OUTCOMES, merge_outcomes
from .._sources.traces import Trace


def add_logged(trace: Trace, stand_ins: Iterable[Span]) -> None:
    by_span: dict[int, list[Span]] = {}
    for stand_in in stand_ins:
        by_span.setdefault(stand_in.id, []).append(stand_in)
    for id, parts in by_span.items():
        if (span := trace.get(id)) is None or not (record := read_record(span)).model:
            continue
        own = read_model_call(span)
        call = _joined(own, [read_model_call(part) for part in parts])
        span.has_logs |= call != own
        span.attributes |= digest_attributes(replace(record, model=call))
        for part in parts:
            if outcomes := merge_outcomes(part.attributes.get(OUTCOMES), span.attributes.get(OUTCOMES)):
                span.attributes[OUTCOMES] = outcomes


def _joined(own: ModelCall, logged: list[ModelCall]) -> ModelCall:
    """What the span itself recorded goes first. If requests divided an input or an output, each shows only a part."""
    outputs = {(call.finish, call.requests) for call in logged if call.requests is not None}
    if own.requests is None and len(outputs) == 1:
        ((finish, requests),) = outputs
        own = replace(own, finish=own.finish or finish, requests=requests)
    inputs = list(dict.fromkeys(replace(it, finish=None, requests=None) for it in logged if it.replies is not None))
    if own.replies is None and inputs:
        whole = inputs[0] if len(inputs) == 1 else ModelCall(replies=(), history="damaged")
        own = replace(whole, finish=own.finish, requests=own.requests, reported=own.reported)
    return own
