"""`requested_calls`: all work that the run began, or that a model asked for, must end in time and succeed.

`owed.py` lists that work and `retries.py` takes out what was made good. What is left becomes findings here.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate

from .._model.record import SpanRecord
from .._model.text import plural, quote
from .._model.verdict import Finding
from . import unread
from .ancestry import NearestAncestor
from .authority import GAPS, BranchStatus
from .messages import CARRY_THE_CONTEXT, proof_problem
from .model_failures import closed_after_answering, unrepeated_failures
from .owed import OwedWork
from .retries import OwedCall, settle_retries
from .tally import Tally

_IGNORE = "or name it in `ignore` (--ignore) if it may fail"
_MAY_HAVE_LOST_ITS_CONTEXT = (
    "left no span in this trace and no reply, but a span of that tool started meanwhile without a parent; see whether "
    f"its result reached the model, and {CARRY_THE_CONTEXT}"
)
_MODEL_FAILED = (
    "failed, and no later call had the same input, so a step may have gone on without its answer; see the span for "
    "the cause, and make that step a branch with an `expect` if it may do without"
)
_MERGED_REQUESTS = (
    "a model's output has the arguments of several calls in one request, and fewer calls than that were seen; see "
    "whether one was dropped, or instrument the model's client, which records each request"
)
# For each problem of a call: the reason that it gives the run, and what to say of the call.
_PROBLEMS = {
    "request_dropped": ("request_dropped", "never ran; see where the model's tool calls are dispatched"),
    "running": ("request_dropped", "had not ended; await every call"),
    "paused": ("request_dropped", "waited for approval; resume the run with the same fanout.run.id"),
    "late": ("request_dropped", "ended after the deadline; speed it up or extend the deadline"),
    "failed": ("required_failed", f"failed, and no later call made up for it; see its span for the cause, {_IGNORE}"),
    "error_result": ("error_result", f"returned an error, and no later call made up for it; see its span, {_IGNORE}"),
    "result_dropped": (
        "result_dropped",
        "ran, but the model got only the other results of that turn; see where results are added to the messages",
    ),
    "too_many_calls": ("too_many_calls", "ran twice; see what retries or delivers it again"),
    "content_unavailable": ("content_unavailable", "left no span, and only a hidden reply; {remedy}"),
    "nothing_recorded": (
        "call_ambiguous",
        "left no span and no recorded reply, and so may or may not have run; give each tool a span, or record the "
        "model's next input: {remedy}",
    ),
    "unanswered": (
        "call_ambiguous",
        "left no span and no recorded reply, and so may or may not have run; see whether the agent has a tool of that "
        "name, and give each tool a span",
    ),
    "retry": (
        "call_ambiguous",
        "did not succeed, and a later call with other or unknown arguments may or may not have been its retry; make "
        "it a branch with a `key`",
    ),
    "raced": (
        "call_ambiguous",
        "got cancelled while another of that name succeeded; for a race, make it a branch with "
        "`authority: first_success`",
    ),
    "stop_signal": (
        "call_ambiguous",
        "never ran, but may only tell the agent to stop; if so, name it in `ignore` (--ignore)",
    ),
    "structured_answer": (
        "call_ambiguous",
        "never ran, but may only be the form of the model's answer; if so, name it in `ignore` (--ignore)",
    ),
    "handoff_dropped": (
        "result_dropped",
        "was one of several handoffs, and its agent never started; let the model hand off to one agent at a time",
    ),
    "handoff_unseen": (
        "call_ambiguous",
        "was one of several handoffs, and no span shows that its agent started; make each agent a branch",
    ),
    "unidentified": ("call_ambiguous", "had not ended, and may be a tool or a mere step; await it"),
}


def reason_of(fault: str) -> str:
    """Return the reason that stands for a fault of a handoff in a verdict. Any other code stands for itself."""
    return _PROBLEMS[fault][0] if fault.startswith("handoff_") else fault


class Requests:
    def __init__(self, tally: Tally) -> None:
        self._tally, self._work = tally, OwedWork(tally)
        requested = dict(self._work.requested())
        self.unrequested = sorted(self._work.unrequested(), key=lambda call: (call.last.start, call.last.id))
        """The tools' spans that no request explains, and the sub-agents."""
        settle_retries([*requested.values(), *self.unrequested])
        self._requested = {call: it for call, it in requested.items() if it.attempts or it.status.gap}
        self.calls = list(self._requested.values())
        """The requests that are owed."""
        self.serving = {span.id for call in requested for span in call.spans}
        """The ids of the tools' and agents' spans that are accounted for."""
        self.serving.update(call.last.id for call in self.unrequested if not call.is_agent)
        _mark_races(self.unrequested)
        self._excuse_inner_failures()
        self.statuses = _statuses_by_name([*self.calls, *self.unrequested])
        """For each tool and sub-agent, the status of its worst call, with all of its attempts as `chosen`."""

    def _excuse_inner_failures(self) -> None:
        """What failed inside a call shares that call's fate. A sub-agent and the tool that ran it fail as one."""
        owed = [*self.calls, *self.unrequested]
        if not (uncovered := [call for call in owed if call.status.gap]):
            return
        by_span = {call.last.id: call for call in owed if call.attempts}
        settled = {id for id, call in by_span.items() if _is_settled_failure(call)}
        settled |= {span.id for call in self._requested for span in call.spans[:-1] if span.failed}
        settled |= {it.id for spans in self._tally.spans.values() for it in spans if it.failed}
        settled_above = NearestAncestor(self._tally.records, lambda record: record.id in settled)
        for call in uncovered:
            caller = self._tally.calls.caller_of(call.last) if call.is_agent else None
            tool = by_span.get(caller.id) if caller and caller.tool else None
            if settled_above(call.last) or (tool and tool.status.codes == call.status.codes):
                call.is_excused = True

    def batches(self) -> Iterable[list[OwedCall]]:
        """The owed requests of each turn."""
        by_turn: dict[object, list[OwedCall]] = {}
        for call in self.calls:
            by_turn.setdefault(call.batch, []).append(call)
        return by_turn.values()

    def findings(self) -> Iterator[Finding]:
        if self._tally.snapshot.outcome != "failure" and (unrecorded := self._unrecorded_output()):
            yield unrecorded
        if failures := self._failed_model_calls:
            message = f"{plural(len(failures), 'model call')} {_MODEL_FAILED}"
            has_output = any(not turn.span.failed for turn in self._tally.calls.turns)
            reason = "call_ambiguous" if has_output else "content_unavailable"
            yield Finding(reason, None, message, span_id=failures[-1].span_id)
        if self._tally.snapshot.outcome == "success" and (turns := self._tally.calls.turns_with_unseen_calls()):
            yield Finding("call_ambiguous", None, _MERGED_REQUESTS, span_id=turns[0].span.span_id)
        alike: defaultdict[tuple[str, str, bool, bool], list[OwedCall]] = defaultdict(list)
        for call in (*self.calls, *self.unrequested):
            for code in call.problems:
                alike[call.ambiguity or code, call.request.tool, call.turn is not None, call.is_agent].append(call)
        for (code, *_), calls in alike.items():
            yield self._finding(code, calls)

    def _finding(self, code: str, calls: Sequence[OwedCall]) -> Finding:
        first, name = calls[0], calls[0].request.tool
        reason, problem = _PROBLEMS.get(code) or (code, proof_problem(code))
        if code == "request_dropped" and any(lost.tool == name for lost in self._tally.snapshot.orphans):
            problem = _MAY_HAVE_LOST_ITS_CONTEXT
        if "{remedy}" in problem:
            problem = problem.replace("{remedy}", unread.remedy_for([first.turn or first.last]))
        what = f"the sub-agent {quote(name)}" if first.is_agent else quote(name)
        asked = " that the model asked for" if first.turn else ""
        message = f"{plural(len(calls), 'call')} of {what}{asked} {problem}"
        return Finding(reason, name, message, span_id=first.last.span_id)

    @cached_property
    def _failed_model_calls(self) -> list[SpanRecord]:
        """Those that were not repeated. A tool, a branch or an agent that failed answers for the calls inside it."""
        tally = self._tally
        if tally.snapshot.outcome != "success":
            return []
        if not (failures := list(unrepeated_failures(tally.calls.turns, tally.calls.scope_of))):
            return []
        answering = {span.id for spans in tally.spans.values() for span in spans}
        answering |= {call.last.id for call in (*self.calls, *self.unrequested) if call.status.gap}
        answered = closed_after_answering(failures, tally.records.values())
        answering_above = NearestAncestor(tally.records, lambda record: record.id in answering)
        return [
            span
            for span in failures
            if not ((caller := tally.calls.caller_of(span)) and caller.tool)
            and not (
                span.id in answered or span.id in answering or answering_above(span) or self._work.is_ignored(span)
            )
        ]

    def _unrecorded_output(self) -> Finding | None:
        tally, is_over = self._tally, self._tally.snapshot.outcome == "success"
        turns = [turn for turn in tally.calls.turns if not turn.span.failed]
        wanted = [it for it in turns if (it.span.end is not None or is_over) and not self._work.is_ignored(it.span)]
        if lacking := [turn for turn in wanted if not turn.is_read]:
            return unread.unread_outputs(lacking, tally.records.values())
        if not turns and self._failed_model_calls:
            return None
        if not any(turn.is_read for turn in turns):
            is_otherwise_done = tally.covered and not any(call.status.gap for call in self.unrequested)
            spans = filter(None, [tally.snapshot.parent, *tally.records.values()])
            return unread.no_output(spans) if is_over or is_otherwise_done else None
        # An integration lists only the requests that are owed, and others may have spans too.
        if any(turn.output.reported for turn in turns):
            return None
        stray = next((call.last for call in self.unrequested if self._lacks_its_request(call.last)), None)
        return None if stray is None else unread.call_without_request(stray, turns)

    def _lacks_its_request(self, span: SpanRecord) -> bool:
        """A tool that runs code may make up ids for the calls in that code."""
        caller = self._tally.calls.caller_of(span)
        return bool(span.tool and span.call_id) and not (caller and caller.tool)


def _is_settled_failure(call: OwedCall) -> bool:
    """A call that is resumed after a pause does not repeat what it did before."""
    has_failed = call.status.gap is not None and "paused" not in call.status.codes
    return has_failed and (call.is_excused or call.ambiguity is not None)


def _mark_races(calls: Sequence[OwedCall]) -> None:
    """A call that was cancelled while another of its name succeeded may have lost a race."""
    alike: defaultdict[str, list[OwedCall]] = defaultdict(list)
    for call in calls:
        alike[call.request.tool].append(call)
    for rivals in (alike[name] for name in {call.request.tool for call in calls if call.last.cancelled}):
        winners = sorted((it.last.start, it.last.end or 0) for it in rivals if not it.status.gap)
        latest_ends = list(accumulate((end for _, end in winners), max))
        for call in (call for call in rivals if call.last.cancelled and not call.is_excused):
            started = bisect_left(winners, (call.last.end or 0,))
            if started and latest_ends[started - 1] > call.last.start:
                call.mark_ambiguous("raced")


def _statuses_by_name(calls: Iterable[OwedCall]) -> dict[str, BranchStatus]:
    by_name: dict[str, list[OwedCall]] = {}
    for call in calls:
        by_name.setdefault(call.request.tool, []).append(call)
    return {name: _worst(alike) for name, alike in by_name.items()}


def _worst(calls: Sequence[OwedCall]) -> BranchStatus:
    wrong = [call.status for call in calls if call.status.gap and not call.is_excused]
    worst = min(wrong, key=lambda status: GAPS.index(status.gap or "missing"), default=BranchStatus(None))
    return BranchStatus(worst.gap, worst.codes, [attempt for call in calls for attempt in call.attempts])
