"""Lists the work that is owed under `requested_calls`: each request, each tool's span and each sub-agent."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise

from msgspec.structs import replace

from .._model.matching import glob
from .._model.record import Request, SpanRecord
from .._model.schema import RequestedCalls
from .._model.terms import Terms
from .ancestry import NearestAncestor, ancestor_ids
from .attempts import Attempt, attempts_of, is_success
from .authority import BranchStatus, assess
from .calls import is_guessed
from .model_calls import Turn
from .pairing import Call
from .retries import OwedCall
from .special_requests import SpecialRequests
from .tally import Tally

_BY_STATUS = Terms(True, "each", "status")
_DONE = BranchStatus(None)
_FAILED = BranchStatus("failed", ("failed",))
_DROPPED = BranchStatus("missing", ("request_dropped",))


class OwedWork:
    def __init__(self, tally: Tally) -> None:
        self._tally, self._calls = tally, tally.calls
        setting = tally.manifest.requested_calls
        self._ignored = [glob(name) for name in setting.ignore] if isinstance(setting, RequestedCalls) else []
        self._ignored_above = NearestAncestor(tally.records, partial(_has_name_among, self._ignored))
        self._agent_above = NearestAncestor(tally.records, lambda it: it.agent and not is_guessed(it))
        self._special = SpecialRequests(tally.records)
        self._is_over = tally.snapshot.outcome == "success"
        asker = tally.records.get(tally.snapshot.asked_from or 0)
        self._around_the_gate = {asker.id, *ancestor_ids([asker], tally.records)} if asker else set()

    def is_ignored(self, span: SpanRecord) -> bool:
        """Whether the span is an ignored tool or agent, or lies inside one."""
        return bool(self._ignored) and (_has_name_among(self._ignored, span) or self._ignored_above(span) is not None)

    def _is_ignored_call(self, call: Call) -> bool:
        if not self._ignored:
            return False
        return _is_among(self._ignored, call.request.tool) or any(map(self.is_ignored, (call.turn.span, *call.spans)))

    def requested(self) -> Iterator[tuple[Call, OwedCall]]:
        """Yield the requests that are owed, and those that are not but show a failure to have been made good."""
        unowed = self._calls.unowed()
        not_taken_up: set[Call] = set()
        for of_turn in self._calls.by_turn.values() if self._is_over else ():
            not_taken_up.update(self._special.handoffs_not_taken_up(of_turn))
        for call in self._calls.requested:
            if self._is_ignored_call(call) or (call.spans and all(span.id in self._refused for span in call.spans)):
                continue
            if any(span.id in self._around_the_gate for span in call.spans):
                continue
            owed = OwedCall(call.request, call.turn.span, call.scope, call.turn.span, (), _DONE, batch=call.turn)
            if call.spans:
                owed.request = call.request._replace(arguments=call.request.arguments or call.spans[0].arguments)
                self._judge_spans(owed, call.spans)
                owed.faults = () if owed.status.gap else tuple(self._faults_of_a_success(call))
            elif call.reply is not None and self._was_turned_down(call):
                owed.status = _DROPPED
            elif call.reply is not None:
                self._judge_spans(owed, [self._tally.stand_ins.of_call[call]])
            elif call.request.kind == "hosted_failed":
                owed.status = _FAILED
            elif call not in unowed:
                owed.status = _DROPPED
                if self._is_over and (ambiguity := self._ambiguity_of_an_absent(call)):
                    owed.mark_ambiguous(ambiguity)
            if call in not_taken_up and not owed.status.gap:
                owed.faults = ("handoff_dropped" if self._calls.lost_its_result(call) else "handoff_unseen",)
            owed.caller, owed.asked_in = self._caller_of(call), call.turn.input.opening
            owed.answered_in = call.answered_in.input.opening if call.answered_in else None
            yield call, owed

    def _ambiguity_of_an_absent(self, call: Call) -> str | None:
        """Return why a request with neither a span nor a reply is not known to have been dropped."""
        if (special := self._special.why_it_may_need_no_call(call)) or self._calls.was_dropped(call):
            return special
        return "nothing_recorded" if self._lacks_an_input else "unanswered"

    @cached_property
    def _lacks_an_input(self) -> bool:
        return any(turn.input.replies is None or turn.input.history == "damaged" for turn in self._calls.turns)

    def _was_turned_down(self, call: Call) -> bool:
        """Whether a reply without a span is the framework's own: a rejection after a pause, or an unknown tool."""
        if call.reply is None or call.answered_in is None or not call.turn.output.reported:
            return False
        pauses = self._ends_of_pauses
        has_paused = bisect_right(pauses, call.turn.span.start) < bisect_right(pauses, call.answered_in.span.start)
        return has_paused or call.reply.outcome == "failed"

    @cached_property
    def _ends_of_pauses(self) -> list[int]:
        return sorted(it.end for it in self._tally.records.values() if it.paused and it.end is not None)

    def _faults_of_a_success(self, call: Call) -> Iterator[str]:
        if call.request.kind == "tool" and self._calls.lost_its_result(call):
            yield "result_dropped"
        # How often a branch may be called is for its `max_calls` to say.
        spans = self._tally.enriched([span for span in call.spans if span.id not in self._branch_attempts])
        successes = [span for span in spans if is_success(span) and not span.refused]
        if any(one.ended_by(other.start) and not one.doubt for one, other in pairwise(successes)):
            yield "too_many_calls"

    def _caller_of(self, call: Call) -> int | None:
        """An agent that has a new span for each turn is known by the span that its tools run under."""
        return self._calls.scope_of(call.spans[0]) if call.spans else call.scope

    def unrequested(self) -> Iterator[OwedCall]:
        others = [it for it in self._tally.snapshot.records.values() if _is_sub_agent(it) or _is_failed_handoff(it)]
        for span in (*self._calls.tool_spans, *others):
            if span.id in self._calls.call_of or self.is_ignored(span) or span.id in self._refused:
                continue
            if span.id in self._around_the_gate or (is_guessed(span) and not self._is_over):
                continue
            owed = self._sub_agent(span) if _is_sub_agent(span) else self._tool(span)
            self._judge_spans(owed, [span])
            # An agent may be resumed under another name. Whether its work went on shows in the call that had paused.
            if owed.is_agent and "paused" in owed.status.codes:
                continue
            if is_guessed(span) and span.end is None:
                owed.mark_ambiguous("unidentified")
            yield owed

    def _tool(self, span: SpanRecord) -> OwedCall:
        scope = self._calls.scope_of(span)
        turns_before = bisect_right(self._turns_under[scope], span.start, key=lambda turn: turn.span.start)
        request = Request(span.call_id, span.tool or span.name, span.arguments)
        return OwedCall(request, None, scope, span, (), _DONE, batch=turns_before)

    def _sub_agent(self, span: SpanRecord) -> OwedCall:
        prompts = (turn.input.prompt for turn in self._turns_under[span.id][:1])
        request = Request(None, span.agent or "", span.arguments or next(prompts, None))
        above = self._agent_above(span)
        return OwedCall(request, None, above.id if above else None, span, (), _DONE, is_agent=True)

    @cached_property
    def _turns_under(self) -> defaultdict[int | None, list[Turn]]:
        turns: defaultdict[int | None, list[Turn]] = defaultdict(list)
        for turn in self._calls.turns:
            turns[self._calls.scope_of(turn.span)].append(turn)
        return turns

    def _spans_of(self, outermost: SpanRecord) -> Sequence[SpanRecord]:
        spans = [outermost, *self._calls.inner_spans.get(outermost.id, ())]
        return self._tally.enriched([self._tally.records.get(span.id, span) for span in spans])

    @cached_property
    def _refused(self) -> set[int]:
        tally = self._tally
        if not any(record.refused for record in tally.records.values()):
            return set()
        return tally.records.keys() - {record.id for record in tally.not_refused()}

    def _judge_spans(self, owed: OwedCall, runs: Sequence[SpanRecord]) -> None:
        """`runs` has the outermost span of each time that the call was carried out."""
        runs = [span for span in runs if span.id not in self._refused]
        # A failure or a pause that is followed by another run of the same request is over.
        redone = {
            one.id for one, other in pairwise(runs) if (one.doubt or not is_success(one)) and one.ended_by(other.start)
        }
        shown: list[Attempt] = []
        counting: list[Attempt] = []
        for outermost in runs:
            spans = self._spans_of(outermost)
            attempts = attempts_of(spans, self._tally.records)
            counting += () if outermost.id in redone else attempts
            in_branch = {each.id: each for span in spans for each in self._branch_attempts.get(span.id, ())}
            has_failed = any(each.failed for each in attempts)
            shown += in_branch.values() or [replace(spans[0], failed=True) if has_failed else spans[0]]
            owed.is_excused = owed.is_excused or bool(in_branch)
        owed.attempts, owed.last = shown, runs[-1]
        owed.status = assess(counting, _BY_STATUS, self._tally.window)
        # One request was sent several times at once, and the slower ones were cancelled.
        not_cancelled = [attempt for attempt in counting if not attempt.cancelled]
        if len(runs) > 1 and owed.status.gap and not assess(not_cancelled, _BY_STATUS, self._tally.window).gap:
            owed.mark_ambiguous("raced")

    @cached_property
    def _branch_attempts(self) -> dict[int, list[Attempt]]:
        """The attempts of the manifest's branches, by the ids of their spans. The branch alone judges those."""
        found: defaultdict[int, list[Attempt]] = defaultdict(list)
        for attempts in self._tally.attempts.values():
            for attempt in attempts:
                for id in {attempt.id, attempt.wrapper_id or attempt.id}:
                    found[id].append(attempt)
        return found


def _is_among(patterns: Sequence[Callable[[str], object]], name: str | None) -> bool:
    return name is not None and any(matches(name) for matches in patterns)


def _has_name_among(patterns: Sequence[Callable[[str], object]], span: SpanRecord) -> bool:
    return not span.is_plain and (_is_among(patterns, span.call_name) or _is_among(patterns, span.traits.alias))


def _is_sub_agent(span: SpanRecord) -> bool:
    return bool(span.agent) and not span.tool


def _is_failed_handoff(span: SpanRecord) -> bool:
    return span.traits.handoff and span.failed
