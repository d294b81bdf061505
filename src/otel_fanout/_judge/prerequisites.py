"""The status that a branch had at earlier moments, for the branches that come `after` it."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from operator import itemgetter

from msgspec.structs import replace

from .._model.record import BY_START, COARSE_ERROR
from .._model.terms import Terms
from .attempt_tally import AttemptTally
from .attempts import Attempt, as_of, is_success, with_checks
from .authority import BranchStatus, assess
from .expression_messages import content_problem
from .keys import assess_branch, by_key, unreadable
from .settled import SettledCalls, awaits_another_call
from .tally import Tally

FEW_CALLS = 4
"""Up to this many calls are assessed as they are, since narrowing them would cost more than it saves."""


class Prerequisite:
    """A branch that others come after. Ask for its status in the order of time."""

    def __init__(self, tally: AttemptTally, branch: str, earlier: SettledCalls | None) -> None:
        """`earlier` are the calls that a gate has left out of the tally."""
        self.branch, self._tally, self._terms = branch, tally, tally.manifest.terms[branch]
        self._earlier = earlier or SettledCalls(self._terms, tally.window)
        self._attempts = tally.attempts.get(branch, ())
        self._by_key = by_key(self._attempts, self._terms)
        self._timelines: dict[str | None, _Timeline] = {}
        self.is_keyed = self._terms.keyed
        self.has_keyless_calls = self.is_keyed and bool(unreadable(self._calls_of(None), self._terms))

    def status_at(self, moment: int, key: str | None) -> BranchStatus:
        """Return the status of that key if both branches have keys, and else that of the whole branch."""
        key = key if self.is_keyed else None
        if key not in self._timelines:
            self._timelines[key] = self._timeline_of(key)
        return self._timelines[key].status_at(moment)

    def may_have_ended_before(self, call: Attempt, key: str | None) -> bool:
        """Whether a success of the branch may have come first. Of a call without a span, only the turn is known."""
        if not (call.stand_in or self._has_stand_ins):
            return False
        latest_start = call.end if call.stand_in and call.end is not None else call.start
        return any(
            _may_cover(it) and not it.ended_by(call.start) and (it.start if it.stand_in else it.end or 0) < latest_start
            for it in (self._by_key.get(key, ()) if key and self.is_keyed else self._attempts)
        )

    @cached_property
    def _has_stand_ins(self) -> bool:
        return any(attempt.stand_in for attempt in self._attempts)

    @cached_property
    def content_problem(self) -> str:
        """Why an expression of the branch could not be evaluated."""
        calls = sorted([*self._earlier.of_key(None), *self._attempts], key=BY_START)
        return content_problem(calls, self._terms)

    def _calls_of(self, key: str | None) -> list[Attempt]:
        return self._earlier.of_key(key) + self._by_key.get(key, [])

    def _timeline_of(self, key: str | None) -> "_Timeline":
        if key is not None:
            # The calls of one key are assessed like those of a branch without keys.
            return _Timeline(self._tally, self._calls_of(key), replace(self._terms, keyed=False), of_one_key=True)
        if is_planned(self._terms):
            assert isinstance(self._tally, Tally), "a gate narrows no run with such a prerequisite"
            return _PlannedTimeline(self._tally, self.branch)
        earlier, terms = self._earlier.of_branch(self._by_key)
        return _Timeline(self._tally, [*earlier, *self._attempts], terms)


def _may_cover(attempt: Attempt) -> bool:
    verified = attempt.evidence.verified
    return is_success(attempt) and (attempt.doubt != "error_result" if verified is None else verified)


def is_planned(terms: Terms) -> bool:
    """Whether what covers the branch changes during the run."""
    return any(plan.key != "when" for plan in terms.plans)


class _Timeline:
    """Plays calls in the order of time. A call that has ended and has had all of its checks is settled."""

    def __init__(
        self, tally: AttemptTally, calls: Sequence[Attempt], terms: Terms, *, of_one_key: bool = False
    ) -> None:
        self._tally, self._terms, self._of_one_key = tally, terms, of_one_key
        self._changes = [(moment, call) for call in calls for moment in _moments_of(call, tally)]
        self._changes.sort(key=itemgetter(0), reverse=True)
        self._running: OrderedDict[int, Attempt] = OrderedDict()
        """The calls that run, in the order of their starts. Those that await another call are in `_unfinished`."""
        self._unfinished: dict[int, Attempt] = {}
        self._finished: dict[int, Attempt] = {}
        self._settled: SettledCalls | None = None
        self._status: BranchStatus | None = None

    def status_at(self, moment: int) -> BranchStatus:
        changed = {}
        while self._changes and self._changes[-1][0] <= moment:
            call = self._changes.pop()[1]
            changed[call.id] = call
        for call in changed.values():
            self._update(call, moment)
        if changed or self._status is None:
            self._status = self._assess(moment)
        return self._status

    def _update(self, call: Attempt, moment: int) -> None:
        checks = self._tally.checks.get(call.id, ())
        ended_checks = [check for check in checks if check.ended_by(moment)]
        if (then := as_of(with_checks(self._tally.unchecked.get(call.id, call), ended_checks), moment)) is None:
            return
        if then.end is None and not awaits_another_call(then):
            self._running[call.id] = then
            return
        self._running.pop(call.id, None)
        self._unfinished.pop(call.id, None)
        is_finished = then.end is not None and len(ended_checks) == len(checks) and call.start <= moment
        (self._finished if is_finished else self._unfinished)[call.id] = then

    def _assess(self, moment: int) -> BranchStatus:
        calls, terms = self._deciding_calls()
        return (assess if self._of_one_key else assess_branch)(calls, terms, self._tally.window)

    def _deciding_calls(self) -> tuple[list[Attempt], Terms]:
        finished, unfinished = list(self._finished.values()), list(self._unfinished.values())
        if self._terms.keyed or any(map(awaits_another_call, finished + unfinished)):
            unfinished += self._running.values()
        else:
            unfinished += islice(reversed(self._running.values()), 1)  # The last to start stands for all that run.
        if len(finished) > FEW_CALLS:
            self._settled = self._settled or SettledCalls(self._terms, self._tally.window)
            if self._settled.can_take(finished, unfinished):
                self._settled.add(finished)
                self._finished, finished = {}, []
        calls = finished + unfinished
        if self._settled is None:
            return calls, self._terms
        earlier, terms = self._settled.of_branch(by_key(calls, self._terms))
        return earlier + calls, terms


class _PlannedTimeline(_Timeline):
    """No call of such a branch is ever settled, because a later plan may ask for it."""

    def __init__(self, tally: Tally, branch: str) -> None:
        super().__init__(tally, tally.attempts.get(branch, ()), tally.manifest.terms[branch])
        self._branch, self._plans = branch, tally.plans
        moments = [moment for call in tally.plans.changes(branch) for moment in _moments_of(call, tally)]
        self._plan_changes = sorted(moments, reverse=True)

    def status_at(self, moment: int) -> BranchStatus:
        while self._plan_changes and self._plan_changes[-1] <= moment:
            self._plan_changes.pop()
            self._status = None
        return super().status_at(moment)

    def _assess(self, moment: int) -> BranchStatus:
        calls = [*self._finished.values(), *self._unfinished.values(), *self._running.values()]
        return assess_branch(calls, self._plans.terms_at(self._branch, moment), self._tally.window)


def _moments_of(call: Attempt, tally: AttemptTally) -> list[int]:
    """Return when the call starts, and when it and each of its checks count as ended."""
    spans = call, *tally.checks.get(call.id, ())
    return [call.start, *(span.end - span.timing.coarse * COARSE_ERROR for span in spans if span.end is not None)]
