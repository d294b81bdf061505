"""The tool calls that a run's models asked for, each with what was seen of it.

    model span -- request --> tool span --> reply, in the input of a later model span

`pairing.py` finds the span and the reply of each request. `stand_ins.py` and `requested.py` draw the conclusions.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from .._model.instrumentations import traces_tools
from .._model.record import BY_START, SpanRecord
from .ancestry import NearestAncestor
from .model_calls import Turn, turns_of
from .pairing import Call, pair_replies, pair_spans


def is_guessed(record: SpanRecord) -> bool:
    """Whether the span has yet to say what it is. Until then it answers to its name as a tool and as an agent."""
    return bool(record.tool and record.agent)


def _is_known_call(record: SpanRecord) -> object:
    return (record.tool or record.agent) and not is_guessed(record)


class Calls:
    def __init__(self, records: Mapping[int, SpanRecord]) -> None:
        self._records = records
        self.caller_of = NearestAncestor(records, _is_known_call)
        """Gives the tool or agent that a span ran in, or None if that is the run's parent."""
        self.turns = turns_of(records)
        self.by_turn = {
            turn: [Call(request, turn, self.scope_of(turn.span)) for request in turn.requests] for turn in self.turns
        }
        self.requested = [call for calls in self.by_turn.values() for call in calls]
        if self.requested:
            pair_replies(self.by_turn, self.scope_of)
            pair_spans(self.by_turn, self.tool_spans, self._other_work(), self.scope_of)
        self.call_of = {span.id: call for call in self.requested for span in call.spans}
        """The request that each span served, by the span's id."""

    def scope_of(self, record: SpanRecord) -> int | None:
        caller = self.caller_of(record)
        return caller.id if caller else None

    @cached_property
    def tool_spans(self) -> list[SpanRecord]:
        """The outermost span of each call of a tool."""
        inner = {span.id for spans in self.inner_spans.values() for span in spans}
        return [record for record in self._records.values() if record.tool and record.id not in inner]

    @cached_property
    def inner_spans(self) -> dict[int, list[SpanRecord]]:
        """One call may have several spans, such as a client's and its server's. They are filed under the outermost."""
        nested = [(it, above) for it in self._records.values() if it.tool and (above := self.caller_of(it))]
        if not nested:
            return {}
        count = Counter(above.id for _, above in nested)
        inner = {it.id: it for it, above in nested if _is_same_call(it, above, is_alone=count[above.id] == 1)}
        if not inner:
            return {}
        outermost = NearestAncestor(self._records, lambda it: it.tool and not is_guessed(it) and it.id not in inner)
        found: dict[int, list[SpanRecord]] = {}
        for span in inner.values():
            if (outer := outermost(span)) is not None:
                found.setdefault(outer.id, []).append(span)
        return found

    def _other_work(self) -> list[SpanRecord]:
        """Return the agents and branches that are named like a requested tool, and so may have carried out a call."""
        names = {call.request.tool for call in self.requested}
        named = (it for it in self._records.values() if not it.tool and (it.branch or it.agent) in names)
        return [it for it in named if not (caller := self.caller_of(it)) or caller.call_name != it.call_name]

    @cached_property
    def are_traced(self) -> bool:
        """Whether a tool that ran would have left a span."""
        if any(not (span.refused or is_guessed(span)) for span in self.tool_spans):
            return True
        return any(traces_tools(record.traits.instrumentation) for record in self._records.values())

    @cached_property
    def next_turn(self) -> dict[Turn, Turn]:
        """For each turn, the following turn of the same caller."""
        following: dict[Turn, Turn] = {}
        latest: dict[int | None, Turn] = {}
        for turn in self.turns:
            scope = self.scope_of(turn.span)
            if scope in latest:
                following[latest[scope]] = turn
            latest[scope] = turn
        return following

    def turns_with_unseen_calls(self) -> list[Turn]:
        """Return the turns that had merged requests, and were followed by fewer calls than they asked for."""
        if not (merging := [turn for turn in self.turns if turn.output.merged_requests and turn.requests]):
            return []
        starts: dict[int | None, list[int]] = {}
        for span in sorted(self.tool_spans, key=BY_START):
            starts.setdefault(self.scope_of(span), []).append(span.start)

        def count_seen(turn: Turn) -> int:
            own, later = starts.get(self.scope_of(turn.span), []), self.next_turn.get(turn)
            spans = (bisect_left(own, later.span.start) if later else len(own)) - bisect_left(own, turn.span.start)
            return max(spans, len(later.input.replies or ()) if later else 0)

        return [turn for turn in merging if count_seen(turn) < len(turn.requests) + turn.output.merged_requests]

    def unowed(self) -> set[Call]:
        """Return the requests that need no span and no reply."""
        found: set[Call] = set()
        for calls in self.by_turn.values():
            handoffs = [call for call in calls if call.request.kind == "handoff"]
            if len(handoffs) == 1:
                found.update(handoffs)
            # A tool that the request forced is an ordinary one if the application ran another of its calls.
            ran = {call.request.tool for call in calls if call.is_witnessed}
            found.update(call for call in calls if call.request.kind == "output" and call.request.tool not in ran)
            found.update(call for call in calls if call.request.kind in ("hosted", "unowed"))
        return found

    def was_dropped(self, call: Call) -> bool:
        """Whether it is certain that a request with neither a span nor a reply was not carried out."""
        if call.turn.output.reported or self._has_agent_ended_after(call.turn):
            return True
        seen = self._tools_with_spans
        if not self._may_hide_replies(call.turn, self.next_turn.get(call.turn)):
            seen = self._tools_seen
        return call.request.tool in seen or (bool(seen) and self._tools_asked_for[call.turn] > 1)

    def _has_agent_ended_after(self, turn: Turn) -> bool:
        caller = self.caller_of(turn.span)
        return caller is not None and bool(caller.agent) and caller.end is not None and turn not in self.next_turn

    def lost_its_result(self, call: Call) -> bool:
        """Whether the model was given the results of other calls of the turn, but not the result of this one."""
        answered_in = self._answered_in.get(call.turn)
        return call.reply is None and answered_in is not None and not self._may_hide_replies(call.turn, answered_in)

    @staticmethod
    def _may_hide_replies(turn: Turn, later: Turn | None) -> bool:
        if later is None:
            return False
        replies, history = later.input.replies, later.input.history
        return replies is None or history == "damaged" or (history == "tail" and len(turn.requests) > len(replies))

    @cached_property
    def _answered_in(self) -> dict[Turn, Turn]:
        return {call.turn: call.answered_in for call in self.requested if call.answered_in}

    @cached_property
    def _tools_with_spans(self) -> set[str | None]:
        return {span.tool for span in self.tool_spans} | {call.request.tool for call in self.requested if call.spans}

    @cached_property
    def _tools_seen(self) -> set[str | None]:
        return self._tools_with_spans | {call.request.tool for call in self.requested if call.reply}

    @cached_property
    def _tools_asked_for(self) -> Counter[Turn]:
        return Counter(call.turn for call in self.requested if call.request.kind in ("tool", "handoff"))


def _is_same_call(inner: SpanRecord, outer: SpanRecord, *, is_alone: bool) -> bool:
    """`is_alone` says that the outer span has no other tool below it."""
    if not outer.tool:
        return False
    if inner.call_id and inner.call_id == outer.call_id:
        return True
    if inner.traits.protocol_call:
        # A client may put the server's name before that of its tool.
        return outer.tool == inner.tool or (is_alone and outer.tool.endswith((f"_{inner.tool}", f"-{inner.tool}")))
    # A tool may run a model that calls the same tool again.
    return inner.tool == outer.tool and not (inner.call_id and outer.call_id)
