"""Finds the request that each tool span and each reply belongs to.

A span or a reply belongs to the latest earlier request with its id, since providers use ids again in later turns. Where
no id of a turn matches, arguments, name and order decide. A request of the same caller is preferred to any other.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import msgspec

from .._model.record import Reply, Request, SpanRecord
from .model_calls import Turn

Scope = int | None
"""The id of the tool or agent that a model ran in, or None for the run's parent."""
ScopeOf = Callable[[SpanRecord], Scope]
Key = tuple[object, ...]
_ANY_SCOPE = "any"


class Call(msgspec.Struct, eq=False):
    """A request, and what was seen of it."""

    request: Request
    turn: Turn
    scope: Scope
    spans: list[SpanRecord] = []
    """The spans that served the request. There are several if it was carried out again."""
    reply: Reply | None = None
    answered_in: Turn | None = None
    reply_index: int = 0
    """The place of the reply among those of `answered_in`."""

    @property
    def is_witnessed(self) -> bool:
        return bool(self.spans) or self.reply is not None


class _Waiting:
    """Requests under their keys. Of those that still wait, the first one of the latest turn is found."""

    def __init__(self, waits: Callable[[Call], bool]) -> None:
        self._waits = waits
        self._turns: defaultdict[Key, list[deque[Call]]] = defaultdict(list)
        self.latest: dict[Key, Call] = {}
        """The last request that was filed under each key, whether or not it still waits."""

    def add(self, call: Call, *keys: Key) -> None:
        for key in [(scope, *key) for key in keys for scope in (call.scope, _ANY_SCOPE)]:
            turns = self._turns[key]
            if not (turns and turns[-1] and turns[-1][-1].turn is call.turn):
                turns.append(deque())
            turns[-1].append(call)
            self.latest[key] = call

    def find(self, *key: object) -> Call | None:
        turns = self._turns.get(key)
        while turns:
            if not turns[-1]:
                turns.pop()
            elif self._waits(turns[-1][0]):
                return turns[-1][0]
            else:
                turns[-1].popleft()
        return None


# Replies


def pair_replies(by_turn: Mapping[Turn, Sequence[Call]], scope_of: ScopeOf) -> None:
    waiting = _Waiting(lambda call: call.reply is None)
    held: dict[Turn, Counter[Reply]] = {}
    last_to_ask: dict[object, Turn] = {}
    for turn, calls in by_turn.items():
        if replies := turn.input.replies:
            scope = scope_of(turn.span)
            unmatched = _pair_by_key(turn, scope, waiting, held)
            if unmatched and (asking := last_to_ask.get(scope) or last_to_ask.get(_ANY_SCOPE)):
                _pair_by_order(turn, unmatched, by_turn[asking], scope)
        if calls:
            held[turn] = Counter(replies or ())
            last_to_ask[calls[0].scope] = last_to_ask[_ANY_SCOPE] = turn
        for call in calls:
            waiting.add(call, *_reply_keys(call.request))


def _reply_keys(it: Request | Reply) -> list[Key]:
    """Return the keys by which a reply finds its request, the most exact one first."""
    exact: list[Key] = [(it.call_id, it.tool, it.arguments)] if it.arguments else []
    return [*exact, (it.call_id,)] if it.call_id else exact


def _pair_by_key(turn: Turn, scope: Scope, waiting: _Waiting, held: Mapping[Turn, Counter[Reply]]) -> list[int]:
    """Pair the turn's replies, and return the places of those whose key no request has."""
    replies, unmatched = turn.input.replies or (), []
    seen: Counter[Reply] = Counter()
    # Of several replies with one id, the last is the likeliest to be new.
    for index in reversed(range(len(replies))):
        reply = replies[index]
        keys = ((each, *key) for each in (scope, _ANY_SCOPE) for key in _reply_keys(reply))
        if (key := next(filter(waiting.latest.__contains__, keys), None)) is None:
            unmatched.append(index)
            continue
        seen[reply] += 1
        call = waiting.find(*key)
        # An id alone may have been used again for other work. So it never reaches back beyond its latest use.
        if call is None or (len(key) == 2 and call.turn.precedes(waiting.latest[key].turn)):
            continue
        if seen[reply] > held[call.turn][reply]:
            call.reply, call.answered_in, call.reply_index = reply, turn, index
    return sorted(unmatched)


def _pair_by_order(turn: Turn, places: Sequence[int], calls: Sequence[Call], scope: Scope) -> None:
    """Give the replies at these places to the calls of one turn, unless the ids of that turn are known to match."""
    replies = turn.input.replies or ()
    if any(call.reply and call.reply.call_id and call.reply.call_id == call.request.call_id for call in calls):
        return
    history = Counter(reply.call_id or reply for reply in calls[0].turn.input.replies or ())
    taken = Counter(call.reply.call_id or call.reply for call in calls if call.reply)
    waiting = _Waiting(lambda call: call.reply is None)
    for call in calls:
        if call.request.kind not in ("hosted", "hosted_failed"):
            waiting.add(call, (call.request.tool,), (None,))
    seen: Counter[object] = Counter()
    for index in places:
        reply = replies[index]
        seen[identity := reply.call_id or reply] += 1
        is_new = seen[identity] > history[identity] + taken[identity]
        # Order alone is too little to give one caller's reply to another.
        found = waiting.find(_ANY_SCOPE if reply.tool else scope, reply.tool) if is_new else None
        if found is not None:
            found.reply, found.answered_in, found.reply_index = reply, turn, index


# Spans


def pair_spans(
    by_turn: Mapping[Turn, Sequence[Call]], tools: Sequence[SpanRecord], others: Sequence[SpanRecord], scope_of: ScopeOf
) -> None:
    """`others` are spans that are no tools, but may serve a request that no tool's span does."""
    _pair_by_id(by_turn, [span for span in tools if span.call_id], scope_of)
    paired = {span.id for calls in by_turn.values() for call in calls for span in call.spans}
    _pair_by_name(by_turn, [span for span in tools if span.id not in paired], scope_of)
    _pair_by_name(by_turn, others, scope_of)


def _lacks_a_span(call: Call) -> bool:
    return not call.spans or call.spans[-1].paused


def _in_order(by_turn: Iterable[Turn], spans: Sequence[SpanRecord]) -> Iterator[Turn | SpanRecord]:
    """A span that starts together with a model's call was asked for earlier, unless it is part of that call."""
    if not spans:
        return
    parents = {span.parent_id for span in spans}
    events: list[tuple[int, int, int, Turn | SpanRecord]] = [(it.start, 1, it.id, it) for it in spans]
    for place, turn in enumerate(by_turn):
        comes_first = turn.span.id in parents or turn.span.ended_by(turn.span.start)
        events.append((turn.span.start, 0 if comes_first else 2, place, turn))
    yield from (event[3] for event in sorted(events, key=lambda event: event[:3]))


def _pair_by_id(by_turn: Mapping[Turn, Sequence[Call]], spans: Sequence[SpanRecord], scope_of: ScopeOf) -> None:
    waiting = _Waiting(_lacks_a_span)
    for event in _in_order(by_turn, spans):
        if isinstance(event, Turn):
            for call in by_turn[event]:
                waiting.add(call, (call.request.call_id, call.request.tool), (call.request.call_id,))
            continue
        keys = [(event.call_id, event.tool), (event.call_id,)]
        scoped = ((scope, *key) for scope in (scope_of(event), _ANY_SCOPE) for key in keys)
        if (key := next(filter(waiting.latest.__contains__, scoped), None)) is not None:
            (waiting.find(*key) or waiting.latest[key]).spans.append(event)


def _pair_by_name(by_turn: Mapping[Turn, Sequence[Call]], spans: Sequence[SpanRecord], scope_of: ScopeOf) -> None:
    # A span with an id of its own can only serve a turn whose ids are lacking or of another kind.
    for_any, for_those_with_ids = _Waiting(_lacks_a_span), _Waiting(_lacks_a_span)
    some_have_ids = any(span.call_id for span in spans)
    for event in _in_order(by_turn, spans):
        if isinstance(event, Turn):
            ids_match = any(span.call_id == it.request.call_id for it in by_turn[event] for span in it.spans)
            for call in filter(_lacks_a_span, by_turn[event]):
                tool, is_error = call.request.tool, bool(call.reply and call.reply.is_error)
                keys = (tool,), (tool, is_error), (tool, call.request.arguments)
                for_any.add(call, *keys)
                if some_have_ids and not (ids_match and call.request.call_id):
                    for_those_with_ids.add(call, *keys)
            continue
        waiting = for_those_with_ids if event.call_id else for_any
        if found := _best_for(event, waiting, scope_of(event)) or _best_for(event, waiting, _ANY_SCOPE):
            found.spans.append(event)


def _best_for(span: SpanRecord, waiting: _Waiting, scope: object) -> Call | None:
    """Prefer a request with the span's arguments, and then one whose reply agrees with how the span ended."""
    for name in (span.call_name, span.traits.alias):
        if (first := waiting.find(scope, name)) is None:
            continue
        if span.arguments and (same := waiting.find(scope, name, span.arguments)):
            return same
        alike = waiting.find(scope, name, span.failed or span.doubt == "error_result")
        return alike if alike is not None and alike.turn is first.turn else first
    return None
