"""`requested_calls`: each tool call that a model asked for is owed, and is served by a tool's span."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from .._model.matching import glob
from .._model.record import REQUESTS_SPAN, Request, SpanRecord
from .._model.schema import RequestedCalls
from .._model.terms import Terms
from .._model.text import plural, quote
from .._model.verdict import Finding
from .ancestry import NearestAncestor
from .attempts import Attempt, attempts_of
from .authority import GAPS, BranchStatus, assess
from .messages import proof_problem
from .tally import Tally

_BY_STATUS = Terms(True, "each", "status")
_DROPPED = BranchStatus("missing", ("request_dropped",))
_NO_OUTPUT = Finding(
    "content_unavailable",
    None,
    "what the model asked for was not recorded; switch on the instrumentation's capture of message content, or call "
    "install() in the application with a framework that has an integration",
)


class OwedCall(msgspec.Struct, eq=False):
    request: Request
    turn: SpanRecord
    """The model's span that asked for it."""
    agent: SpanRecord | None
    attempts: Sequence[Attempt] = ()
    status: BranchStatus = _DROPPED
    is_served: bool = False
    is_excused: bool = False
    """A later success made up for it, or `allows` turned it down."""


class Requests:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._agent_above = NearestAncestor(tally.records, lambda record: record.agent)
        self._tools = [record for record in tally.records.values() if record.tool]
        self._turns = self._without_restated(self._model_turns())
        self._inner_spans: defaultdict[int, list[SpanRecord]] = defaultdict(list)
        """One call may have several spans, as a client's and its server's. These are filed under the outermost."""
        self._tools = self._outermost(self._tools)
        self._attempts_in: defaultdict[int, list[Attempt]] = defaultdict(list)
        for attempts in tally.attempts.values():
            for attempt in attempts:
                for id in {attempt.id, attempt.wrapper_id or attempt.id}:
                    self._attempts_in[id].append(attempt)
        self.calls: list[OwedCall] = []
        self.serving: set[int] = set()
        """The ids of the spans that served a request."""
        self._pair()
        self._excuse_those_asked_again()
        self._unexplained: list[OwedCall] = []
        """Where no model output was recorded, the tools that ran are all that a report can show."""
        for span in self._tools if all(turn.requests is None for turn in self._turns) else ():
            self._unexplained.append(OwedCall(Request(None, span.tool or ""), span, None))
            self._serve(self._unexplained[-1], span)

    def _model_turns(self) -> list[SpanRecord]:
        """Where two instrumentations each give one call a span, the inner one that has the output stands for it."""
        records = self._tally.records
        spans = {id: record for id, record in records.items() if record.model and not record.failed}
        around = NearestAncestor(records, lambda record: record.model or record.tool)
        for span in [span for span in spans.values() if span.requests is not None]:
            outer = around(span)
            # A plain answer inside a span that asked for tools is that of another call, such as a guardrail's.
            while outer is not None and outer.id in spans and (span.requests or not outer.requests):
                del spans[outer.id]
                outer = around(outer)
        return [
            span
            for span in spans.values()
            if span.end is not None
            and not (span.requests is None and (outer := around(span)) and outer.requests is not None)
        ]

    def _without_restated(self, turns: Sequence[SpanRecord]) -> list[SpanRecord]:
        """An integration's list of requests replaces the model's span before it. It knows which calls are owed."""
        call_above = NearestAncestor(self._tally.records, lambda record: record.agent or record.tool)
        latest: dict[int | None, int] = {}
        restated = set()
        for turn in sorted(turns, key=lambda turn: (turn.start, turn.id)):
            caller = call.id if (call := call_above(turn)) else turn.parent_id
            if turn.name == REQUESTS_SPAN:
                restated.add(latest.pop(caller, None))
            else:
                latest[caller] = turn.id
        return [turn for turn in turns if turn.id not in restated]

    def _pair(self) -> None:
        """Each tool's span serves the latest request with its call id or, without ids, the oldest of the last turn."""
        setting = self._tally.manifest.requested_calls
        ignored = [glob(name) for name in setting.ignore] if isinstance(setting, RequestedCalls) else []
        waiting = _Waiting()
        events = [(turn.start, 0, turn.id, turn) for turn in self._turns]
        for *_, span in sorted(events + [(tool.start, 1, tool.id, tool) for tool in self._tools]):
            agent = self._agent_above(span)
            if not span.model:
                if (call := waiting.find(span, agent)) is not None:
                    self._serve(call, span)
                continue
            for request in span.requests or ():
                if not any(matches(request.tool) for matches in ignored):
                    call = OwedCall(request, span, agent)
                    if waiting.add(call):
                        self.calls.append(call)

    def _outermost(self, tools: Sequence[SpanRecord]) -> list[SpanRecord]:
        call_above = NearestAncestor(self._tally.records, lambda record: record.tool or record.agent)
        inner = {it.id for it in tools if (above := call_above(it)) and above.tool == it.tool}
        outermost = NearestAncestor(self._tally.records, lambda record: record.tool and record.id not in inner)
        for tool in tools:
            if tool.id in inner and (outer := outermost(tool)):
                self._inner_spans[outer.id].append(tool)
        return [tool for tool in tools if tool.id not in inner]

    def _serve(self, call: OwedCall, span: SpanRecord) -> None:
        tally, terms = self._tally, _BY_STATUS
        spans = tally.enriched([span, *self._inner_spans.get(span.id, ())])
        attempts = attempts_of(spans, tally.records)
        call.attempts = [replace(spans[0], failed=True)] if any(each.failed for each in attempts) else spans[:1]
        if (branch := tally.manifest.branch_of(span)) is not None:
            own = {attempt.id: attempt for each in spans for attempt in self._attempts_in.get(each.id, ())}
            call.attempts = attempts = list(own.values()) or attempts
            terms = replace(tally.manifest.terms[branch], authority="each", min_calls=1)
        call.status = assess(attempts, terms, tally.window)
        call.is_served = not any(each.paused for each in attempts)
        call.is_excused = all(each.refused for each in attempts)
        self.serving.add(span.id)

    def _excuse_those_asked_again(self) -> None:
        """Each success of a tool makes up for one call of it that the same agent asked for in an earlier turn."""
        unmet: defaultdict[tuple[str, str | None], deque[OwedCall]] = defaultdict(deque)
        for call in self.calls:
            earlier = unmet[call.request.tool, call.agent.agent if call.agent else None]
            if call.is_excused:
                continue
            if call.status.gap is None:
                if earlier and earlier[0].turn is not call.turn and earlier[0].turn.ended_by(call.turn.start):
                    earlier.popleft().is_excused = True
            elif "running" not in call.status.codes:
                earlier.append(call)

    def statuses(self) -> dict[str, BranchStatus]:
        """Of each tool that was asked for: that of its worst call, with all of its attempts as `chosen`."""
        by_tool: dict[str, list[OwedCall]] = {}
        for call in self.calls or self._unexplained:
            by_tool.setdefault(call.request.tool, []).append(call)
        return {tool: _worst(calls) for tool, calls in by_tool.items()}

    def batches(self) -> Iterable[list[OwedCall]]:
        by_turn: dict[int, list[OwedCall]] = {}
        for call in self.calls:
            by_turn.setdefault(call.turn.id, []).append(call)
        return by_turn.values()

    def findings(self) -> Iterator[Finding]:
        unread = [turn for turn in self._turns if turn.requests is None]
        is_blind = bool(self._unexplained) or any(turn.model and turn.model.finish == "tool_calls" for turn in unread)
        if is_blind or self._failed_in_an_unread_turn() or self._ran_after_an_unread_turn(unread):
            yield _NO_OUTPUT
        counts: defaultdict[tuple[str, str], int] = defaultdict(int)
        for call in self.calls:
            for code in () if call.is_excused else call.status.codes:
                counts[call.request.tool, code] += 1
        for (tool, code), count in counts.items():
            reason, problem = _PROBLEMS.get(code) or (code, proof_problem(code))
            yield Finding(reason, tool, f"{plural(count, 'call')} of {quote(tool)} that the model asked for {problem}")

    def _ran_after_an_unread_turn(self, unread: Sequence[SpanRecord]) -> bool:
        """No known request explains the tool. So that turn may have asked for it, and for others that never ran."""
        first_end = min((turn.end or 0 for turn in unread), default=None)
        return first_end is not None and any(it.start >= first_end and it.id not in self.serving for it in self._tools)

    def _failed_in_an_unread_turn(self) -> bool:
        """Some frameworks run the tools inside the model's span, and record no output if that is aborted."""
        turn_above = NearestAncestor(self._tally.records, lambda record: record.model or record.tool or record.agent)
        turns = (turn_above(tool) for tool in self._tools if tool.failed and tool.id not in self.serving)
        return any(turn is not None and turn.model and turn.requests is None for turn in turns)


_PROBLEMS = {
    "request_dropped": ("request_dropped", "never ran; see where the model's tool calls are dispatched"),
    "running": ("request_dropped", "had not ended; await every call"),
    "paused": ("request_dropped", "waited for approval; resume the run with the same fanout.run.id"),
    "late": ("request_dropped", "ended after the deadline; speed it up or extend the deadline"),
    "failed": ("required_failed", "failed, and no later call made up for it; see its span for the cause"),
}


def _worst(calls: Sequence[OwedCall]) -> BranchStatus:
    wrong = [call.status for call in calls if call.status.gap and not call.is_excused]
    worst = min(wrong, key=lambda status: GAPS.index(status.gap or "missing"), default=BranchStatus(None))
    return BranchStatus(worst.gap, worst.codes, [each for call in calls for each in call.attempts if not each.refused])


class _Waiting:
    """The requests that no span has served yet, each filed under every way in which a span may find it."""

    def __init__(self) -> None:
        self._turns: defaultdict[tuple[object, ...], list[deque[OwedCall]]] = defaultdict(list)

    def add(self, call: OwedCall) -> bool:
        """False if another span of the same model call has already told of it."""
        call_id, tool = call.request
        agent = call.agent.id if call.agent else None
        twin = self._next(("id", call_id, agent)) if call_id else None
        if twin and twin.request == call.request and twin.turn is not call.turn and _is_same_call(twin, call):
            return False
        for place in (("id", call_id) if call_id else ("no id", tool), ("name", tool)):
            for scoped in (place, (*place, agent)):
                turns = self._turns[scoped]
                if not (turns and turns[-1] and turns[-1][-1].turn is call.turn):
                    turns.append(deque())
                turns[-1].append(call)
        return True

    def find(self, span: SpanRecord, agent: SpanRecord | None) -> OwedCall | None:
        """A request of the span's own agent goes before another's."""
        places = [("id", span.call_id), ("no id", span.tool)] if span.call_id else [("name", span.tool)]
        scoped = [(*place, agent.id if agent else None) for place in places]
        return next(filter(None, map(self._next, scoped + places)), None)

    def _next(self, place: tuple[object, ...]) -> OwedCall | None:
        turns = self._turns.get(place, [])
        while turns and not (turns[-1] and not turns[-1][0].is_served):
            turns[-1].popleft() if turns[-1] else turns.pop()
        return turns[-1][0] if turns else None


def _is_same_call(first: OwedCall, second: OwedCall) -> bool:
    """A span that starts after the first has ended is a later turn, in which the provider has used the id again."""
    has_same_caller = first.agent is not None or first.turn.parent_id == second.turn.parent_id
    return has_same_caller and not first.turn.ended_by(second.turn.start)
