"""Which failures were made good by a later call.

A retry starts after the failure has ended, under the same agent, and is no other request of the failure's turn. It
takes the place of one failure of its tool, first of one with equal arguments. If it fails too, it waits for a retry in
its turn. So fail, fail, succeed leaves nothing owed.
"""

import heapq
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from .._model.record import COARSE_ERROR, Request, SpanRecord
from .attempts import Attempt
from .authority import BranchStatus

AMBIGUOUS = BranchStatus("unverified", ("call_ambiguous",))


class OwedCall(msgspec.Struct, eq=False):
    """A request, a tool's span that no request explains, or a sub-agent."""

    request: Request
    """Made up from the span, if no model asked for the call."""
    turn: SpanRecord | None
    """The span of the model's call that asked for it."""
    caller: int | None
    """The id of the agent or tool that it was made under."""
    last: SpanRecord
    """The call's latest record: its span, the stand-in for that span, or else the model's span."""
    attempts: Sequence[Attempt]
    status: BranchStatus
    is_excused: bool = False
    """What went wrong does not count, for example because a retry has taken its place."""
    is_agent: bool = False
    batch: object = None
    """Calls with the same batch were made in one turn."""
    asked_in: str | None = None
    answered_in: str | None = None
    """The openings of the conversations in which the call was asked for and answered, if they are known."""
    ambiguity: str | None = None
    """Why the status is `call_ambiguous`."""
    faults: tuple[str, ...] = ()
    """What went wrong although the call succeeded: `result_dropped`, `too_many_calls`, or a handoff's."""

    def mark_ambiguous(self, why: str) -> None:
        self.status, self.ambiguity = AMBIGUOUS, why

    @property
    def problems(self) -> tuple[str, ...]:
        return self.faults if self.is_excused else self.status.codes + self.faults


def settle_retries(calls: Iterable[OwedCall]) -> None:
    """Excuse the failures that were retried, and mark as ambiguous those that may or may not have been."""
    alike: defaultdict[object, list[OwedCall]] = defaultdict(list)
    for call in calls:
        alike[call.caller, call.is_agent, call.request.tool].append(call)
    for series in alike.values():
        if len(series) > 1 and any(call.status.gap for call in series):
            _Series(series).settle()


def _start(call: OwedCall) -> int:
    return call.attempts[0].start if call.attempts else call.last.start


class _Series:
    """The calls of one tool or sub-agent under one agent."""

    def __init__(self, calls: Sequence[OwedCall]) -> None:
        self._calls = sorted(calls, key=_start)
        self._batch_sizes = Counter(call.batch for call in calls)
        self._repeats: set[OwedCall] = set()
        """The retries with the arguments of their failure. If one fails too, only those arguments make it good."""
        self._by_arguments: defaultdict[str | None, OrderedDict[OwedCall, None]] = defaultdict(OrderedDict)
        self._open_to_any: OrderedDict[OwedCall, None] = OrderedDict()
        """The failures that a call with other arguments may make good."""
        self._guessed_retries: dict[OwedCall, OwedCall] = {}
        """For each ambiguous failure, the call with other arguments that may have been its retry."""

    def settle(self) -> None:
        ending: list[tuple[int, int]] = []
        for place, call in enumerate(self._calls):
            while ending and ending[0][0] <= _start(call):
                self._await_retry(self._calls[heapq.heappop(ending)[1]])
            if call.attempts or not call.status.gap:
                self._retry_with(call)
            if call.status.gap and not call.is_excused and (end := call.last.end) is not None:
                heapq.heappush(ending, (end - call.last.timing.coarse * COARSE_ERROR, place))

    def _await_retry(self, failure: OwedCall) -> None:
        self._by_arguments[failure.request.arguments][failure] = None
        if failure not in self._repeats:
            self._open_to_any[failure] = None

    def _retry_with(self, retry: OwedCall) -> None:
        arguments = retry.request.arguments
        failure = _first_of_another_turn(self._by_arguments[arguments], retry) if arguments else None
        if failure is not None:
            self._repeats.add(retry)
        elif (failure := _first_of_another_turn(self._open_to_any, retry)) is None:
            return
        freed = self._guessed_retries.pop(failure, None)
        self._take_the_place(retry, failure)
        # The call that was taken for this failure's retry was none, so it may be that of another.
        other = _first_of_another_turn(self._open_to_any, freed) if freed else None
        if freed and other and other.last.ended_by(_start(freed)):
            self._take_the_place(freed, other)

    def _take_the_place(self, retry: OwedCall, failure: OwedCall) -> None:
        self._open_to_any.pop(failure, None)
        if self._may_be_other_work(retry, failure):
            failure.mark_ambiguous("retry")  # A later call with its own arguments can still settle it.
            self._guessed_retries[failure] = retry
        else:
            failure.is_excused = True
            del self._by_arguments[failure.request.arguments][failure]

    def _may_be_other_work(self, retry: OwedCall, failure: OwedCall) -> bool:
        mine, theirs = retry.request.arguments, failure.request.arguments
        if "paused" in failure.status.codes:
            return False
        if failure.is_agent:
            return mine != theirs
        # One agent may hold several conversations at once.
        if mine != theirs and failure.answered_in and retry.asked_in not in (None, failure.answered_in):
            return True
        if mine != theirs and failure.turn and retry.turn and not failure.turn.ended_by(retry.turn.start):
            return True
        is_one_of_several = self._batch_sizes[failure.batch] > 1
        return is_one_of_several and (mine != theirs or (mine is None and failure.turn is not None))


def _first_of_another_turn(failures: Iterable[OwedCall], retry: OwedCall) -> OwedCall | None:
    first = next(iter(failures), None)
    return None if first is None or (first.turn is not None and first.turn is retry.turn) else first
