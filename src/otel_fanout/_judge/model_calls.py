"""The calls of a model in a run, each counted once however many spans it has.

A framework and the provider's client may each give a call a span, one inside the other or side by side. An integration
may add one more, which lists the requests.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from .._model.record import REQUESTS_SPAN, ModelCall, Request, SpanRecord
from .ancestry import NearestAncestor


class Turn(msgspec.Struct, eq=False):
    """One call of a model."""

    span: SpanRecord
    output: ModelCall
    """The output that the span recorded, or the requests as an integration has restated them."""
    input_span: SpanRecord
    """The span of this call that recorded its input, if any did."""
    other_spans: list[SpanRecord] = []
    """The spans that were merged into this call."""

    @property
    def requests(self) -> tuple[Request, ...]:
        return () if self.span.failed else self.output.requests or ()

    @property
    def input(self) -> ModelCall:
        return self.input_span.model or ModelCall()

    @property
    def is_read(self) -> bool:
        return self.output.requests is not None and not self.span.failed

    def precedes(self, other: "Turn") -> bool:
        """Two calls that were in progress at once belong to two conversations, and neither precedes the other."""
        return self is not other and self.span.ended_by(other.span.start)

    def absorb(self, other: "Turn") -> None:
        """Take what is lacking from another span of the same call."""
        self.other_spans += [other.span, *other.other_spans]
        if self.input.replies is None and other.input.replies is not None:
            self.input_span = other.input_span


def turns_of(records: Mapping[int, SpanRecord]) -> list[Turn]:
    """Return the calls of a model in the order of their starts, also those that failed or still run."""
    if not (spans := [each for each in records.values() if each.model]):
        return []
    spans.sort(key=lambda each: (each.start, -(each.end or 0)))
    turns = {span.id: Turn(span, span.model, span) for span in spans if span.model}
    if len(turns) > 1:
        _merge_nested(turns, records)
        _merge_side_by_side(turns, records)
        _merge_logged_outputs(turns)
        _merge_restated(turns, records)
    return list(turns.values())


def _merge_nested(turns: dict[int, Turn], records: Mapping[int, SpanRecord]) -> None:
    """The innermost span that has the output stands for the call, or the outermost if none has."""
    around = NearestAncestor(records, lambda record: record.model or record.tool)
    for turn in [turn for turn in turns.values() if turn.is_read]:
        outer = around(turn.span)
        # A plain answer inside a span that asked for tools is that of another call, such as a guardrail's.
        while outer is not None and outer.id in turns and (turn.requests or not outer.requests):
            turn.absorb(turns.pop(outer.id))
            outer = around(outer)
    same_call = NearestAncestor(records, lambda record: record.model or record.tool or record.agent)
    # Inner spans go first, so that each still finds the span around it.
    for turn in [turn for turn in reversed(turns.values()) if not turn.is_read]:
        outer = same_call(turn.span)
        if outer is not None and outer.model and (outer.id in turns or outer.requests is not None):
            del turns[turn.span.id]
            if outer.id in turns:
                turns[outer.id].absorb(turn)


def _merge_side_by_side(turns: dict[int, Turn], records: Mapping[int, SpanRecord]) -> None:
    """Two instrumentations need not know of each other. Then one's span lies within the other's only in time."""
    call_above = NearestAncestor(records, lambda record: record.agent or record.tool)
    in_progress: list[Turn] = []
    merged: defaultdict[Turn, set[str | None]] = defaultdict(set)
    for turn in list(turns.values()):
        source = turn.span.traits.instrumentation
        in_progress = [each for each in in_progress[-_MOST_AT_ONCE:] if not each.span.ended_by(turn.span.start)]
        # A tool or an agent that began during a model call makes calls of its own.
        earliest = caller.start if (caller := call_above(turn.span)) else 0
        others = (each for each in in_progress if each.span.start >= earliest and source not in merged[each])
        twin = next((each for each in others if _are_one_call(each, turn)), None)
        if twin is None:
            in_progress.append(turn)
            continue
        merged[twin].add(source)
        del turns[turn.span.id]
        twin.absorb(turn)
        if turn.is_read and not twin.is_read:
            twin.span, twin.output = turn.span, turn.output


_MOST_AT_ONCE = 200
"""How many of the calls that are in progress are searched for a span's twin."""


def _are_one_call(first: Turn, second: Turn) -> bool:
    one, other = first.span, second.span
    if one.end is None or not other.ended_by(one.end) or one.failed != other.failed or other.name == REQUESTS_SPAN:
        return False
    if one.traits.instrumentation == other.traits.instrumentation:
        has_ids = any(request.call_id for request in first.requests)
        return has_ids and one.parent_id == other.parent_id and first.requests == second.requests
    return not (first.is_read and second.is_read) or _work_of(first.requests) == _work_of(second.requests)


def _work_of(requests: Sequence[Request]) -> list[str]:
    return [request.tool for request in requests if request.kind == "tool"]


def _merge_logged_outputs(turns: dict[int, Turn]) -> None:
    """Logfire ends a streamed call's span early, and later logs the input and the output on a span of no length."""
    waiting: defaultdict[object, list[Turn]] = defaultdict(list)
    for turn in list(turns.values()):
        given, span = turn.input, turn.span
        alike = waiting[span.parent_id, span.traits.instrumentation, given.prompt, given.replies]
        if not (turn.is_read or span.failed or given.replies is None):
            alike.append(turn)
        elif turn.is_read and span.start == span.end and alike:
            del turns[alike.pop().span.id]


def _merge_restated(turns: dict[int, Turn], records: Mapping[int, SpanRecord]) -> None:
    """An integration's list of requests belongs to the model's span before it. It knows which calls are owed."""
    if not any(turn.span.name == REQUESTS_SPAN for turn in turns.values()):
        return
    call_above = NearestAncestor(records, lambda record: record.agent or record.tool)
    latest: dict[int | None, Turn] = {}
    for id, turn in list(turns.items()):
        caller = call.id if (call := call_above(turn.span)) else turn.span.parent_id
        if turn.span.name != REQUESTS_SPAN:
            latest[caller] = turn
        elif (earlier := latest.pop(caller, None)) is not None and not earlier.span.failed:
            earlier.output = earlier.output.restated(turn.requests)
            earlier.other_spans.append(turn.span)
            del turns[id]
