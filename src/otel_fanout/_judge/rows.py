"""The rows of a verdict: each call once, under its branch, with its turn and with what is wrong with it."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from .._model.faults import BROKEN_RULES
from .._model.record import BY_START, SpanRecord
from .._model.verdict import AttemptRow, BranchRow
from .authority import BranchStatus, assess_alone
from .order import breaches
from .requested import Requests, reason_of
from .tally import Tally
from .timed_calls import TimedCalls

# With these reasons, a call that left no span may still have run.
_UNKNOWN = frozenset({"not_seen", "call_ambiguous", "content_unavailable"})


class Rows:
    def __init__(self, tally: Tally, calls: TimedCalls, requests: Requests | None, has_broken_rule: bool) -> None:
        self._tally, self._calls = tally, calls
        self._requested = requests.statuses if requests else {}
        self._turns = {call.id: place for place, turn in enumerate(calls.turns) for call in turn.calls}
        self._faults: dict[int, str] = {}
        self._forbidden: dict[str, list[SpanRecord]] = {}
        for branch, status in tally.gaps.items():
            self._mark_branch(branch, status)
        for call in (*requests.calls, *requests.unrequested) if requests else ():
            if call.problems:
                self._faults.update((attempt.id, reason_of(call.problems[0])) for attempt in call.attempts)
        if has_broken_rule:
            self._mark_breaches()

    def branches(self) -> tuple[BranchRow, ...]:
        """A tool that the model asked for has a row of its own only if it fits no branch."""
        tally = self._tally
        rows = {
            branch: self._row(branch, status, tally.attempts.get(branch, ()), tally.is_required(branch))
            for branch, status in tally.statuses.items()
        }
        if not self._requested:
            return tuple(rows.values())
        dropped = Counter(name for turn in self._calls.turns for name in turn.absent)
        for name, status in self._requested.items():
            branch = self._branch_of(name, status)
            own = [attempt for attempt in status.chosen if self._calls.names[attempt.id] not in tally.statuses]
            asked = replace(self._row(branch, status, own, required=True), absent=dropped[name])
            rows[branch] = _merged(rows[branch], asked) if branch in rows else asked
        return tuple(rows.values())

    def forbidden(self) -> tuple[BranchRow, ...]:
        return tuple(
            BranchRow(name, "failed", False, ("forbidden_call",), self.attempts(spans))
            for name, spans in self._forbidden.items()
        )

    def attempts(self, attempts: Sequence[SpanRecord]) -> tuple[AttemptRow, ...]:
        if len(attempts) == 1:
            return (self._attempt(self._calls.by_id.get(attempts[0].id, attempts[0])),)
        return tuple(map(self._attempt, sorted(self._calls.timed(attempts), key=BY_START)))

    def _attempt(self, call: SpanRecord) -> AttemptRow:
        return AttemptRow(
            call.start,
            call.end,
            call.failed,
            call.cancelled,
            call.paused,
            call.evidence.digest,
            call.id,
            call.attempt,
            self._turns.get(call.id),
            self._faults.get(call.id),
            call.stand_in,
        )

    def _row(self, branch: str, status: BranchStatus, attempts: Sequence[SpanRecord], required: bool) -> BranchRow:
        absent = self._absent_calls(branch, status) if status.gap and branch in self._tally.statuses else 0
        return BranchRow(branch, status.gap or "covered", required, status.codes, self.attempts(attempts), absent)

    def _branch_of(self, name: str, status: BranchStatus) -> str:
        if status.chosen:
            return self._calls.names[status.chosen[0].id]
        return self._tally.manifest.branch_of_tool(name) or name

    def _absent_calls(self, branch: str, status: BranchStatus) -> int:
        """Count the calls that the manifest asks for and that never started."""
        terms, keys = self._tally.terms[branch], status.by_key
        if not _UNKNOWN.isdisjoint(status.codes):
            return 0
        if keys is None:
            started = len(self._tally.attempts.get(branch, ()))
            return max(terms.min_calls - started, 0)
        never_started = sum("never_started" in key.codes for key in keys.values())
        return max(never_started, terms.min_calls - len(keys) + never_started if terms.items is None else 0)

    def _mark_branch(self, branch: str, status: BranchStatus) -> None:
        terms, window = self._tally.terms[branch], self._tally.window
        for work in status.by_key.values() if status.by_key else [status]:
            for attempt in work.chosen if work.gap else ():
                own = work if work.gap == "conflicting" else assess_alone(attempt, terms, window)
                if own.gap:
                    self._faults[attempt.id] = own.codes[0]

    def _mark_breaches(self) -> None:
        for breach in breaches(self._tally):
            code, name = breach.finding.code, breach.finding.branch or ""
            calls = sorted(breach.calls, key=lambda call: call.start)
            if code == "too_many_calls":
                calls = calls[self._tally.terms[name].max_calls :]
            elif code == "forbidden_call":
                self._forbidden.setdefault(name, []).extend(calls)
            if code in BROKEN_RULES:
                self._faults.update((call.id, code) for call in calls)


def _merged(row: BranchRow, asked: BranchRow) -> BranchRow:
    """Join a branch's row with that of the requests for its tool. Both may speak of the same absent call."""
    worse = asked if row.status == "covered" and asked.status != "covered" else row
    if asked.absent and not row.attempts:
        worse = asked
    return replace(worse, attempts=row.attempts + asked.attempts, absent=max(row.absent, asked.absent))
