"""Calls of a model that failed while the work around them reported success.

Frameworks and applications often catch a provider's error and go on with an empty answer. The model's span is then the
only one that shows the failure.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from .._model.record import SpanRecord
from .model_calls import Turn


def closed_after_answering(model_calls: Iterable[SpanRecord], records: Iterable[SpanRecord]) -> set[int]:
    """Return the ids of the cancelled model calls whose answer a tool has acted on.

    A framework may keep a model's stream open while the tools run, and close it early when one of them hands off.
    """
    if not (cancelled := [call for call in model_calls if call.cancelled]):
        return set()
    last_start = _last_start_by_parent(record for record in records if record.tool)
    return {call.id for call in cancelled if call.id in last_start or last_start.get(call.parent_id, 0) > call.start}


def left_without_answer(model_calls: Sequence[SpanRecord]) -> bool:
    """Whether an agent's last model call failed before any had given an answer. They are in the order of their ends."""
    if not model_calls[-1].failed:
        return False
    latest = next((call for call in reversed(model_calls) if not call.failed), None)
    if latest is None or latest.model is None:
        return True
    if latest.requests is None:
        return latest.model.finish == "tool_calls"
    return any(request.kind == "tool" for request in latest.requests)


def unrepeated_failures(turns: Sequence[Turn], scope_of: Callable[[SpanRecord], int | None]) -> Iterator[SpanRecord]:
    """Yield the failed model calls that no other call has taken the place of.

    A retry or a fallback has the same prompt under the same agent, or else comes later under the same span.
    """
    failures = [turn for turn in turns if turn.span.failed]
    if not failures:
        return
    last_end: dict[object, int] = {}
    last_start = _last_start_by_parent(
        turn.span for turn in turns if not turn.span.failed and turn.span.end is not None
    )
    for turn in turns:
        span = turn.span
        if not span.failed and span.end is not None:
            # A failure whose prompt was not recorded looks itself up under None, and so finds every call.
            for key in ((scope_of(span), turn.input.prompt), (scope_of(span), None)):
                last_end[key] = max(span.end, last_end.get(key, span.end))
    for turn in failures:
        span = turn.span
        is_repeated = last_end.get((scope_of(span), turn.input.prompt), span.start) > span.start
        is_followed = span.parent_id in last_start and span.ended_by(last_start[span.parent_id])
        if not (is_repeated or is_followed):
            yield span


def _last_start_by_parent(spans: Iterable[SpanRecord]) -> dict[int | None, int]:
    last_start: dict[int | None, int] = {}
    for span in spans:
        last_start[span.parent_id] = max(span.start, last_start.get(span.parent_id, span.start))
    return last_start
