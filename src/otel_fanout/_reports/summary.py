"""The figures of many runs, which every format shows. They are added up one run at a time, and no run is kept.

An inconclusive run is no fault of the application. It is counted among the runs and as a gap in the set-up, and is left
out of every count of faults.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from .._judge.blind_spots import SPANS_LACKING
from .._model.faults import reasons_of, rule_breakers, setup_gap, short_branches
from .._model.text import MS, split_label
from .._model.verdict import BranchRow, State, Status, Verdict
from .._runs.replay import JudgedRun

STATUS_ORDER: tuple[Status, ...] = ("fail", "inconclusive", "pass")
STATE_ORDER = (
    State.FALSE_COMPLETE,
    State.INCOMPLETE,
    State.UNCERTAIN,
    State.UNVERIFIED,
    State.WAITING,
    State.READY_TO_FINALIZE,
    State.COMPLETE,
)
_FAILURES = ("failed", "error_result")
_AUTO = "auto"


class Subject(NamedTuple):
    """What the runs of one summary have in common. Only `auto` runs are told apart by their service and agent."""

    manifest: str | None
    service: str | None = None
    agent: str | None = None

    @property
    def label(self) -> str:
        manifest = self.manifest or "(no manifest)"
        names = " in ".join(filter(None, (self.agent, self.service)))
        return f"{names} ({manifest})" if names else manifest


def subject_of(run: JudgedRun) -> Subject:
    manifest = run.verdict.manifest
    is_auto = manifest is not None and split_label(manifest)[0] == _AUTO
    return Subject(manifest, run.service, run.agent) if is_auto else Subject(manifest)


class BranchSummary(msgspec.Struct, gc=False):
    """The counts are of runs, unless their names end in `calls`. The times are those of the calls that ended."""

    id: str
    runs: int = 0
    inconclusive: int = 0
    called: int = 0
    missing: int = 0
    """The branch was owed, or a quorum fell short without it."""
    failed: int = 0
    unverified: int = 0
    conflicting: int = 0
    broke_rule: int = 0
    """A call of the branch was forbidden, out of order or one too many."""
    never_ran: int = 0
    """The run is over, no span is known to be lost, and a call that it owed never started."""
    never_ran_calls: int = 0
    not_retried: int = 0
    """A call that was owed failed or returned an error, and no later call made up for it."""
    not_retried_calls: int = 0
    papered_over: int = 0
    """The runs counted in `not_retried` whose parent span shows no error."""
    calls: int = 0
    total_ms: float = 0.0
    p50_ms: float | None = None
    p95_ms: float | None = None

    @property
    def problems(self) -> int:
        return self.missing + self.failed + self.unverified + self.conflicting + self.broke_rule


class Counts(msgspec.Struct, kw_only=True):
    """The figures of some runs. The counts are of runs, unless their names end in `calls` or `batches`."""

    runs: int = 0
    statuses: Counter[Status] = msgspec.field(default_factory=Counter)
    states: Counter[str] = msgspec.field(default_factory=Counter)
    reasons: Counter[str] = msgspec.field(default_factory=Counter)
    failed_states: Counter[str] = msgspec.field(default_factory=Counter)
    failed_reasons: Counter[str] = msgspec.field(default_factory=Counter)
    """How many failed runs have each reason among their findings, whether or not it decided their state."""
    never_ran: int = 0
    never_ran_calls: int = 0
    not_retried: int = 0
    not_retried_calls: int = 0
    overlap_failed: int = 0
    overlap_unproven: int = 0
    """Runs with serial work that is not measured, since their spans prove no overlap or show none of their calls."""
    total_ms: float = 0.0
    excess_ms: float | None = 0.0
    """The serial work that was measured. None if overlap is unproven in some runs, and no other run is serial."""
    serial_runs: int = 0
    batches: int = 0
    """The turns that have several calls."""
    serial_batches: int = 0

    def add(self, verdict: Verdict, never_ran: int, not_retried: int) -> None:
        overlap = verdict.overlap
        self.runs += 1
        self.statuses[verdict.status] += 1
        self.states[verdict.state.value] += 1
        self.reasons[verdict.reason] += 1
        if verdict.status == "fail":
            self.failed_states[verdict.state.value] += 1
            self.failed_reasons.update(dict.fromkeys(reasons_of(verdict), 1))
        self.never_ran += never_ran > 0
        self.never_ran_calls += never_ran
        self.not_retried += not_retried > 0
        self.not_retried_calls += not_retried
        self.overlap_failed += overlap.status == "fail" == verdict.status
        self.overlap_unproven += overlap.unproven is not None or (verdict.unseen and not overlap.peak)
        self.total_ms += duration(verdict) / MS
        self.excess_ms = (self.excess_ms or 0) + (overlap.excess_ms or 0)
        self.serial_runs += overlap.serial_cause is not None
        for batch in overlap.batches:
            self.batches += len(batch.tools) > 1
            self.serial_batches += batch.serial_cause is not None

    def finish(self) -> None:
        self.states = Counter({state.value: self.states[state] for state in STATE_ORDER if state in self.states})
        self.reasons = Counter(dict(self.reasons.most_common()))
        self.total_ms = round(self.total_ms, 6)
        self.excess_ms = None if self.overlap_unproven and not self.serial_runs else round(self.excess_ms or 0, 6)


class ManifestSummary(Counts, kw_only=True):
    name: str | None
    """None for the runs whose manifest could not be had."""
    version: int | None
    service: str | None
    agent: str | None
    branches: list[BranchSummary] = []
    """The branches, those with the most problems first."""

    @property
    def label(self) -> str:
        return Subject(self.name and f"{self.name}@{self.version}", self.service, self.agent).label


class SetupGap(msgspec.Struct, frozen=True):
    """The inconclusive runs that one change would let a check judge."""

    reason: str
    remedy: str
    runs: int


class Summary(NamedTuple):
    total: Counts
    manifests: list[ManifestSummary]
    """The summary of each manifest, those with the most failed runs first."""
    gaps: list[SetupGap]
    groups: Counter[str]
    """How many overlap groups have each status, without those of runs that are unfinished or could not be seen."""
    severities: list[int]
    """For each run, a number that sorts the worst run first."""


def summarize(runs: Iterable[JudgedRun], subject_of: Callable[[JudgedRun], Subject] = subject_of) -> Summary:
    total, gaps, groups, severities = Counts(), Counter[tuple[str, str]](), Counter[str](), []
    tallies: dict[Subject, _SubjectTotals] = {}
    for run in runs:
        subject, verdict = subject_of(run), run.verdict
        tally = tallies.get(subject) or tallies.setdefault(subject, _SubjectTotals(subject))
        total.add(verdict, *tally.add(verdict))
        if gap := setup_gap(verdict):
            gaps[gap] += 1
        if verdict.state is State.COMPLETE or verdict.status == "fail":
            groups.update([group.status for group in verdict.overlap.groups])
        severities.append(_severity(verdict))
    total.finish()
    manifests = [tally.finish() for tally in tallies.values()]
    manifests.sort(key=lambda each: (-each.statuses["fail"], -each.runs, each.label))
    return Summary(total, manifests, [SetupGap(*gap, count) for gap, count in gaps.most_common()], groups, severities)


def _severity(verdict: Verdict) -> int:
    """Order by status, state, the number of gaps and then serial work. One integer takes less memory than a tuple."""
    rank = STATUS_ORDER.index(verdict.status) * len(STATE_ORDER) + STATE_ORDER.index(verdict.state)
    gaps = len(verdict.missing) + len(verdict.failed) + len(verdict.unverified) + len(verdict.conflicting)
    return (rank << 96) - (gaps << 64) - int((verdict.overlap.excess_ms or 0) * MS)


def duration(verdict: Verdict) -> int:
    """Return the nanoseconds from the freeze to the verdict."""
    return max(verdict.judged_at - verdict.frozen_at, 0)


class _SubjectTotals:
    """Adds up the runs of one subject."""

    def __init__(self, subject: Subject) -> None:
        name, version = split_label(subject.manifest or "")
        self._summary = ManifestSummary(
            name=name or None, version=int(version) if version else None, service=subject.service, agent=subject.agent
        )
        self._branches: dict[str, tuple[BranchSummary, array[float]]] = {}

    def add(self, verdict: Verdict) -> tuple[int, int]:
        """Return how many of the run's calls never ran, and how many failed and were not retried."""
        # A forbidden tool that the model asked for has a row of either kind.
        for row in {row.id: row for row in (*verdict.forbidden, *verdict.branches)}.values():
            self._add_calls(row).inconclusive += verdict.status == "inconclusive"
        faults = [] if verdict.status == "inconclusive" else self._add_faults(verdict)
        calls = sum(absent for absent, _ in faults), sum(failures for _, failures in faults)
        self._summary.add(verdict, *calls)
        return calls

    def _add_calls(self, row: BranchRow) -> BranchSummary:
        if row.id not in self._branches:
            self._branches[row.id] = BranchSummary(row.id), array("d")
        branch, times = self._branches[row.id]
        ended = [call for call in row.attempts if call.end is not None and not call.paused]
        branch.runs += 1
        branch.called += bool(row.attempts)
        branch.calls += len(ended)
        times.extend([max((call.end or 0) - call.start, 0) for call in ended if not call.stand_in])
        return branch

    def _add_faults(self, verdict: Verdict) -> list[tuple[int, int]]:
        for id in rule_breakers(verdict):
            self._branches[id][0].broke_rule += 1
        return [self._add_shortfall(row, verdict) for row in short_branches(verdict)]

    def _add_shortfall(self, row: BranchRow, verdict: Verdict) -> tuple[int, int]:
        branch = self._branches[row.id][0]
        setattr(branch, row.status, getattr(branch, row.status) + 1)
        is_all_seen = verdict.outcome in ("success", "failure") and verdict.reason not in SPANS_LACKING
        absent = row.absent if is_all_seen else 0
        failures = sum(call.fault in _FAILURES for call in row.attempts) if row.required else 0
        branch.never_ran += absent > 0
        branch.never_ran_calls += absent
        branch.not_retried += failures > 0
        branch.not_retried_calls += failures
        branch.papered_over += failures > 0 and verdict.outcome == "success"
        return absent, failures

    def finish(self) -> ManifestSummary:
        for branch, unsorted in self._branches.values():
            if times := sorted(unsorted):
                branch.total_ms = sum(times) / MS
                branch.p50_ms, branch.p95_ms = _percentile(times, 50), _percentile(times, 95)
        self._summary.branches = sorted((each for each, _ in self._branches.values()), key=lambda it: -it.problems)
        self._summary.finish()
        return self._summary


def _percentile(times: Sequence[float], percent: int) -> float:
    """Go by the nearest rank, so that the result is a time that some call took."""
    return times[(len(times) * percent - 1) // 100] / MS
