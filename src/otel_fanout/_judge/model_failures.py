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

    A retry or a fallback has the same input under the same agent, or else comes later under the same span.
    """
    failures = [turn for turn in turns if turn.span.failed]
    if not failures:
        return
    successes = [turn for turn in turns if not turn.span.failed and turn.span.end is not None]
    last_start = _last_start_by_parent(turn.span for turn in successes)
    last_start_of: dict[object, int] = {}
    last_end_of: dict[object, int] = {}
    for turn in successes:
        # One call may have a span from each instrumentation, and a client retries within the span of its framework.
        start, end = max(span.start for span in (turn.span, *turn.other_spans)), turn.span.end or 0
        # A failure whose input was not recorded looks itself up under None, and so finds every call.
        for key in ((scope_of(turn.span), _input_of(turn)), (scope_of(turn.span), None)):
            last_start_of[key] = max(start, last_start_of.get(key, start))
            last_end_of[key] = max(end, last_end_of.get(key, end))
    for turn in failures:
        span, key = turn.span, (scope_of(turn.span), _input_of(turn))
        is_repeated = key in last_start_of and span.ended_by(last_start_of[key])
        lost_a_race = span.cancelled and last_end_of.get(key, span.start) > span.start
        is_followed = span.parent_id in last_start and span.ended_by(last_start[span.parent_id])
        if not (is_repeated or lost_a_race or is_followed):
            yield span


def _input_of(turn: Turn) -> object:
    """Agents that work side by side may get one prompt, and differ only in their instructions or their progress."""
    given = turn.input
    return given.prompt and (given.prompt, given.instructions, given.replies)


def _last_start_by_parent(spans: Iterable[SpanRecord]) -> dict[int | None, int]:
    last_start: dict[int | None, int] = {}
    for span in spans:
        last_start[span.parent_id] = max(span.start, last_start.get(span.parent_id, span.start))
    return last_start
