"""Which of a run's spans a gate may leave out, so that a gate after each call takes no longer than the first.

A *unit* is an outermost span of a branch that a rule concerns, with all the spans below it. Once a unit has ended, its
attempts go to the branch's `SettledCalls`, and its spans are left out. So is any other span that has ended.

Leaving a unit out is a bet that no later span changes its attempts. `holds` notices when the bet is lost, as when a
straggler starts below a call that has ended. The gate then starts again from all spans. So a mistake in the choice of
what to leave out costs only time, and it is `holds` that keeps the answers right.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .ancestry import NearestAncestor
from .attempt_tally import AttemptTally
from .attempts import Attempt, is_success, may_have_a_wrapper_beside
from .authority import ResultWindow
from .calls import is_guessed
from .order import is_made_of
from .prerequisites import is_planned
from .settled import SettledCalls, awaits_another_call

FEW_SPANS = 8
"""Up to this many spans are judged as they are, since leaving some out would cost more than it saves."""
_LONG_AGO = -(2**63)


@dataclass
class _LeftOut:
    """A summary of a prerequisite's left-out calls, enough to tell whether a later span could pair with one."""

    last_start: int = _LONG_AGO
    digests: set[str | None] = field(default_factory=set)
    check_digests: set[str | None] = field(default_factory=set)
    last_check: int = _LONG_AGO
    """The end of the last check that went to its attempt by time, and not by digest."""


class _SettledByBranch(dict[str, SettledCalls]):
    def __init__(self, manifest: FrozenManifest, window: ResultWindow) -> None:
        self._manifest, self._window = manifest, window

    def __missing__(self, branch: str) -> SettledCalls:
        return self.setdefault(branch, SettledCalls(self._manifest.terms[branch], self._window))


class Narrowing:
    def __init__(self, manifest: FrozenManifest, window: ResultWindow) -> None:
        self._manifest = manifest
        self._prerequisites = {other for terms in manifest.terms.values() for other in terms.after}
        self._ruled = self._prerequisites | {
            id for id, terms in manifest.terms.items() if terms.after or terms.max_calls
        }
        self.whole_run = _WholeRun(manifest, self._prerequisites)
        self.settled = _SettledByBranch(manifest, window)
        self.left_out: set[int] = set()
        self._left_out_of_units: set[int] = set()
        self._parents_of_left_out: set[int | None] = set()
        self._settled_until = _LONG_AGO
        self._of_branch: defaultdict[str, _LeftOut] = defaultdict(_LeftOut)
        self._checked: set[str] = set()
        """The prerequisites that have had a check."""

    def holds(self, tally: AttemptTally, call: Collection[int]) -> bool:
        """Whether the tally and the settled calls give the answer that all spans would give for this call."""
        self.whole_run.observe_branches(tally, self._ruled)
        if not self.left_out:
            return True
        if self.whole_run.is_needed or self._joins_a_left_out_span(tally.records):
            return False
        asked = (each for attempts in tally.attempts.values() for each in attempts if is_made_of(each, call))
        if any(attempt.start < self._settled_until for attempt in asked):
            return False
        checks = tally.ended_checks
        branches = self._prerequisites.intersection([*tally.attempts, *checks])
        return not any(self._collides(branch, tally, checks.get(branch, ())) for branch in branches)

    def _joins_a_left_out_span(self, records: Mapping[int, SpanRecord]) -> bool:
        if any(record.parent_id in self._left_out_of_units for record in records.values()):
            return True
        above = NearestAncestor(records, self._is_ruled)
        parents = (record for record in records.values() if record.id in self._parents_of_left_out)
        return any(self._is_ruled(parent) or above(parent) for parent in parents)

    def _collides(self, branch: str, tally: AttemptTally, checks: Sequence[SpanRecord]) -> bool:
        """Whether a pause, a redelivery or a check could pair a span of the tally with one that is left out."""
        earlier, attempts = self._of_branch[branch], tally.attempts.get(branch, ())
        for attempt in attempts:
            if attempt.start <= earlier.last_check or attempt.evidence.digest in earlier.check_digests:
                return True
            if attempt.start <= earlier.last_start and awaits_another_call(attempt):
                return True
        if any(check.evidence.digest in earlier.digests for check in checks):
            return True
        later = [each.start for each in attempts if is_success(each) and each.start > earlier.last_start]
        by_time = _by_time(checks, attempts, tally) if earlier.last_start != _LONG_AGO else ()
        return any(not later or _end(check) < min(later) for check in by_time)

    def leave_out(self, tally: AttemptTally) -> list[int]:
        """Settle the calls that have ended. Return the ids of the spans that later tallies need not have."""
        if len(tally.records) <= FEW_SPANS or self.whole_run.is_needed:
            return []
        unit_of = self._units(tally.records)
        leaving = self._units_to_leave_out(tally, unit_of)
        for branch in self._ruled.intersection(tally.attempts):
            self._settle(branch, [each for each in tally.attempts[branch] if unit_of[each.id] in leaving], tally)
        records = [
            record
            for record in tally.records.values()
            if (unit_of[record.id] in leaving if record.id in unit_of else record.end is not None)
        ]
        self.left_out.update(record.id for record in records)
        self._left_out_of_units.update(record.id for record in records if record.id in unit_of)
        self._parents_of_left_out.update(record.parent_id for record in records)
        return [record.id for record in records]

    def _units(self, records: Mapping[int, SpanRecord]) -> dict[int, int]:
        """Return the id of each span's unit, by the span's id. A check outside any unit is a unit of its own."""
        above = NearestAncestor(records, self._is_ruled)
        outermost = {it.id for it in records.values() if self._is_ruled(it) and above(it) is None}
        unit_above = NearestAncestor(records, lambda record: record.id in outermost)
        unit_of = {}
        for record in records.values():
            if unit := unit_above(record):
                unit_of[record.id] = unit.id
            elif self._is_ruled(record) or record.check in self._prerequisites:
                unit_of[record.id] = record.id
        return unit_of

    def _units_to_leave_out(self, tally: AttemptTally, unit_of: Mapping[int, int]) -> set[int]:
        # A call that runs may yet ask what had ended when it started.
        ordered = (spans for branch, spans in tally.spans.items() if self._manifest.terms[branch].after)
        horizon = min([tally.snapshot.now, *(it.start for spans in ordered for it in spans if it.end is None)])
        records = (tally.records[id] for id in unit_of)
        staying = {unit_of[it.id] for it in records if it.end is None or max(it.start, it.end) > horizon}
        checks = tally.ended_checks
        self._checked.update(checks)
        while True:
            count = len(staying)
            for branch in self._prerequisites.intersection([*tally.attempts, *checks]):
                spans = [*tally.attempts.get(branch, ()), *checks.get(branch, ())]
                leaving = {span.id for span in spans if unit_of[span.id] not in staying}
                staying.update(unit_of[it.id] for it in self._needed(branch, tally, checks.get(branch, ()), leaving))
            if len(staying) == count:
                return set(unit_of.values()) - staying

    def _needed(
        self, branch: str, tally: AttemptTally, checks: Sequence[SpanRecord], leaving: Collection[int]
    ) -> Iterable[SpanRecord]:
        """Return the attempts and checks of a prerequisite that must stay, if those that are not `leaving` do."""
        attempts = tally.attempts.get(branch, ())
        others = [each for each in attempts if each.id not in leaving]
        if not self.settled[branch].can_take([each for each in attempts if each.id in leaving], others):
            yield from attempts
        if branch not in self._checked:
            return
        # The next check may go to the last success.
        yield from sorted(filter(is_success, attempts), key=lambda each: each.start)[-1:]
        assigned: set[int] = set()
        for attempt in attempts:
            together = [attempt, *tally.checks.get(attempt.id, ())]
            assigned.update(span.id for span in together)
            yield from () if all(span.id in leaving for span in together) else together
        yield from (check for check in checks if check.id not in assigned)
        if others:
            first_start = min(each.start for each in others)
            yield from (check for check in _by_time(checks, attempts, tally) if _end(check) >= first_start)

    def _settle(self, branch: str, attempts: Sequence[Attempt], tally: AttemptTally) -> None:
        self.settled[branch].add(attempts)
        if branch not in self._prerequisites or not attempts:
            return
        earlier = self._of_branch[branch]
        checks = [check for attempt in attempts for check in tally.checks.get(attempt.id, ())]
        earlier.last_start = max(earlier.last_start, *(attempt.start for attempt in attempts))
        earlier.digests.update(filter(None, (attempt.evidence.digest for attempt in attempts)))
        earlier.check_digests.update(filter(None, (check.evidence.digest for check in checks)))
        earlier.last_check = max([earlier.last_check, *map(_end, _by_time(checks, attempts, tally))])
        self._settled_until = max(self._settled_until, *(max(it.start, _end(it)) for it in (*attempts, *checks)))

    def _is_ruled(self, record: SpanRecord) -> bool:
        return self._manifest.branch_of(record) in self._ruled


def _end(record: SpanRecord) -> int:
    return record.end or 0


def _by_time(checks: Iterable[SpanRecord], attempts: Iterable[Attempt], tally: AttemptTally) -> list[SpanRecord]:
    """Return the checks that have no digest which one of the attempts has attested. They go to the latest success."""
    digests = {tally.unchecked.get(it.id, it).evidence.digest for it in attempts if is_success(it)} - {None}
    return [check for check in checks if check.evidence.digest not in digests]


class _WholeRun:
    """Notices the runs in which an attempt can depend on any other span, so that none may be left out."""

    def __init__(self, manifest: FrozenManifest, prerequisites: Iterable[str]) -> None:
        self._has_planned_prerequisite = any(is_planned(manifest.terms[branch]) for branch in prerequisites)
        self.requested_tools: set[str] = set()
        self._has_unwatched_requests = self._has_error_reply = self._has_tool_span = False
        self._selected: set[str] = set()
        self._named: set[str] = set()
        self._pairs_by_time = False

    @property
    def has_stand_ins(self) -> bool:
        return bool(self.requested_tools) and not self._has_tool_span

    @property
    def is_needed(self) -> bool:
        has_failures_in_replies = self._has_unwatched_requests and self._has_error_reply
        return self._has_planned_prerequisite or self.has_stand_ins or has_failures_in_replies or self._pairs_by_time

    def observe(self, records: Iterable[SpanRecord]) -> None:
        for record in records:
            if model := record.model:
                self.requested_tools.update(request.tool for request in model.requests or ())
                self._has_unwatched_requests |= bool(model.requests) and not model.reported
                self._has_error_reply |= any(reply.is_error for reply in model.replies or ())
            elif record.tool and record.end is not None and not (record.refused or is_guessed(record)):
                self._has_tool_span = True

    def observe_branches(self, tally: AttemptTally, ruled: set[str]) -> None:
        """A `branch()` span that is not below its tool's span pairs with any that surrounds it in time."""
        for branch in ruled.intersection(tally.spans):
            spans = {span.id: span for span in tally.spans[branch]}
            wrapper_above = NearestAncestor(tally.records, lambda it, ids=spans: it.id in ids)  # type: ignore[misc]
            for span in spans.values():
                if span.branch is None:
                    self._selected.add(branch)
                elif may_have_a_wrapper_beside(span) and wrapper_above(span) is None:
                    self._named.add(branch)
            self._pairs_by_time |= branch in self._selected and branch in self._named
