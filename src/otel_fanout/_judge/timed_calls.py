"""The calls of a run as they are timed, and the model turn to which each belongs.

A request says which turn a call belongs to. Where a model's output was not read, a call belongs to the latest model
span of its own agent. Where an agent has no model span either, its calls form one turn for as long as each follows the
others without a pause in which a model may have answered.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from .._model.record import BY_START, SpanRecord
from .._model.text import MS
from .ancestry import NearestAncestor, ancestor_ids
from .attempts import Attempt, is_receipt
from .requested import Requests
from .tally import Tally

# A longer pause between two calls may hide a model call that has no span.
_LONGEST_HANDOVER = 100 * MS
_START = attrgetter("start")


class TimedTurn(msgspec.Struct):
    """Calls that could have run together."""

    model: SpanRecord | None
    """None if no model span was recorded for these calls."""
    calls: list[Attempt] = []
    names: list[str] = []
    """What the model asked for or, if that is not known, what ran."""
    absent: list[str] = []
    """The names of the requests that never ran."""
    has_unseen_call: bool = False
    """A request left no span and no reply, and may still have run."""


class TimedCalls:
    def __init__(self, tally: Tally, requests: Requests | None) -> None:
        self._records = tally.records
        self.names: dict[int, str] = {}
        """The branch of each call, or else its tool or agent."""
        found: dict[int, Attempt] = {}
        owed = {name: status.chosen for name, status in requests.statuses.items()} if requests else {}
        for name, attempts in (*owed.items(), *tally.attempts.items()):
            for attempt in attempts:
                found[attempt.id], self.names[attempt.id] = attempt, name
        self.by_id = _with_true_times(found, tally)
        """Every call once, whether or not it has ended."""
        self._call_above = NearestAncestor(self._records, lambda record: record.id in found)
        self._tool_or_agent_above = tally.calls.caller_of
        self._caller_above = NearestAncestor(
            self._records, lambda record: record.tool or record.agent or record.id in found
        )
        self.turns = list(self._requested_turns(requests)) if requests else []
        self._add_other_calls(tally)
        if len(self.turns) > 1:
            self.turns.sort(key=lambda turn: (BY_START(turn.model or turn.calls[0]), [it.id for it in turn.calls[:1]]))

    @cached_property
    def _agent_above(self) -> NearestAncestor:
        # Traceloop puts a sub-agent's work beside the agent's span, below the tool that runs both.
        callers = (self._tool_or_agent_above(record) for record in self._records.values() if record.agent)
        delegating = {caller.id for caller in callers if caller and caller.tool}
        return NearestAncestor(self._records, lambda record: record.agent or record.id in delegating)

    def timed(self, attempts: Iterable[Attempt]) -> list[Attempt]:
        return [self.by_id.get(attempt.id, attempt) for attempt in attempts]

    def counted_once(self, receipts: Sequence[Attempt]) -> Sequence[Attempt]:
        """Leave out the calls that are part of another one.

        A tool is one call with the sub-agent that it runs, and so is an agent that runs beside others. An agent
        that runs alone is only the setting of its own calls, which count in its place.
        """
        if not any(map(self._call_above, receipts)):
            return receipts
        ids = {receipt.id for receipt in receipts}
        above = NearestAncestor(self._records, lambda record: record.id in ids)
        inside: defaultdict[int | None, list[Attempt]] = defaultdict(list)
        for receipt in receipts:
            inside[outer.id if (outer := self._call_around(receipt, ids, above)) else None].append(receipt)
        counted, levels = [], [inside[None]]
        for level in levels:
            for together in _stretches(level, longest_pause=-1):
                if len(together) == 1 and not together[0].tool and together[0].id in inside:
                    levels.append(inside[together[0].id])
                else:
                    counted += together
        return counted

    def _call_around(self, receipt: Attempt, ids: set[int], above: NearestAncestor) -> SpanRecord | None:
        """Only an agent makes one call part of another. A tool directly inside a tool may be a misplaced sibling."""
        agent = receipt if receipt.agent else self._agent_above(receipt)
        if agent is None:
            return None
        return agent if agent is not receipt and agent.id in ids else above(agent)

    def _requested_turns(self, requests: Requests) -> Iterator[TimedTurn]:
        for asked in requests.batches():
            attempts = {it.id: it for call in asked for it in call.attempts if it.id in self.by_id}
            dropped = [call.request.tool for call in asked if "request_dropped" in call.problems]
            names = [call.request.tool for call in asked]
            has_unseen_call = any(call.ambiguity and not call.attempts for call in asked)
            yield TimedTurn(asked[0].turn, self.timed(attempts.values()), names, dropped, has_unseen_call)

    def _add_other_calls(self, tally: Tally) -> None:
        """Give a turn to each call that is not owed as a request. An agent that the application started has none."""
        placed = {call.id for turn in self.turns for call in turn.calls}
        in_branches = {attempt.id for attempts in tally.attempts.values() for attempt in attempts}
        others = [it for it in self.by_id.values() if it.id not in placed and (it.tool or it.id in in_branches)]
        if not others:
            return
        by_id = {turn.span.id: turn.span for turn in tally.calls.turns}
        models = sorted([span for span in by_id.values() if span.id not in self.by_id], key=BY_START)
        models_of: defaultdict[int | None, list[SpanRecord]] = defaultdict(list)
        for span in models:
            models_of[self._caller_of(span)].append(span)
        found: defaultdict[tuple[int | None, int | None], list[Attempt]] = defaultdict(list)
        for call in sorted(others, key=BY_START):
            caller, request = self._caller_of(call), tally.calls.call_of.get(call.wrapper_id or call.id)
            model = request.turn.span if request else _latest_model(call, models_of[caller]) if models else None
            found[caller, model.id if model else None].append(call)
        for (_, model_id), together in found.items():
            model = None if model_id is None else by_id[model_id]
            for calls in [together] if model else _stretches(together, _LONGEST_HANDOVER, models):
                self.turns.append(TimedTurn(model, calls, [self.names[call.id] for call in calls]))

    def _caller_of(self, span: SpanRecord) -> int | None:
        caller = self._caller_above(self._records.get(span.wrapper_id or span.id, span))
        return caller.id if caller else None


def _latest_model(call: Attempt, models: Sequence[SpanRecord]) -> SpanRecord | None:
    """A model whose answer is known to hold no request did not ask for the call."""
    place = bisect_right(models, call.start, key=_START)
    return models[place - 1] if place and models[place - 1].requests != () else None


def _stretches(calls: Sequence[Attempt], longest_pause: int, models: Sequence[SpanRecord] = ()) -> list[list[Attempt]]:
    """Split the calls wherever none runs for too long, or one of the models starts while none runs."""
    stretches: list[list[Attempt]] = []
    busy_until = 0
    for call in sorted(calls, key=BY_START):
        follows_a_model = models and _starts_between(models, busy_until, call.start)
        if not stretches or follows_a_model or call.start - busy_until > longest_pause:
            stretches.append([])
        stretches[-1].append(call)
        if (end := call.start if call.end is None else call.end) > busy_until:
            busy_until = end
    return stretches


def _starts_between(spans: Sequence[SpanRecord], first: int, last: int) -> bool:
    return bisect_left(spans, first, key=_START) < bisect_left(spans, last, key=_START)


def _with_true_times(calls: dict[int, Attempt], tally: Tally) -> dict[int, Attempt]:
    """Mark the calls that may have been queued, and give a call to an MCP server the times of the server's span."""
    timed = dict(calls)
    # A span around an agent is opened as early as the agent's own span.
    agents = [record for record in tally.unmatched if record.agent and record.timing.may_be_queued]
    for id in ancestor_ids(agents, tally.records) & calls.keys():
        timed[id] = replace(calls[id], timing=replace(calls[id].timing, may_be_queued=True))
    for id, served in _server_spans(calls, tally).items():
        first, end = min(served, key=BY_START), max(span.end or 0 for span in served)
        timed[id] = replace(calls[id], start=first.start, end=end, timing=first.timing, traits=first.traits)
    return timed


def _server_spans(calls: dict[int, Attempt], tally: Tally) -> dict[int, list[SpanRecord]]:
    """Return the ended spans in which a server carried out each call that has ended, by the call's id."""
    servers = {id: it for id, it in tally.records.items() if is_server_span(it) and it.end is not None}
    if not servers:
        return {}
    above = NearestAncestor(tally.records, lambda record: record.id in calls or record.id in servers or record.agent)
    served: dict[int, list[SpanRecord]] = {}
    for server in servers.values():
        call = None if server.id in calls else above(server)
        is_same_tool = call is not None and call.tool and server.tool in (None, call.tool, call.traits.alias)
        if call is not None and is_same_tool and call.id in calls and is_receipt(calls[call.id]):
            served.setdefault(call.id, []).append(server)
    return served


def is_server_span(record: SpanRecord) -> bool:
    return record.traits.protocol_call and not record.timing.client
