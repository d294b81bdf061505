"""Sums over many runs, for each manifest and each of its branches, and the order that puts the worst run first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from .._model.text import MS
from .._model.verdict import NEVER_RAN, BranchRow, State, Status, Verdict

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
_SPANS_LOST = ("trace_broken", "context_lost", "limit_exceeded", "ledger_unavailable")


class BranchSummary(msgspec.Struct, gc=False):
    """The counts are of runs, but for `calls`. The times are of the calls that ended."""

    id: str
    runs: int = 0
    missing: int = 0
    """It was owed, or a quorum fell short without it."""
    failed: int = 0
    unverified: int = 0
    conflicting: int = 0
    never_ran: int = 0
    """Among `missing`: the run is over, no span is known to be lost, and a call that it owed never started."""
    papered_over: int = 0
    """It was owed, it failed or returned an error, and the parent reported success."""
    calls: int = 0
    total_ms: float = 0.0
    p50_ms: float | None = None
    p95_ms: float | None = None

    @property
    def problems(self) -> int:
        return self.missing + self.failed + self.unverified + self.conflicting


class ManifestSummary(msgspec.Struct):
    name: str | None
    """None for the runs whose manifest could not be had."""
    version: int | None
    runs: int
    statuses: dict[Status, int]
    states: dict[str, int]
    reasons: dict[str, int]
    overlap_failed: int
    """Finished runs in which an overlap group failed."""
    overlap_unproven: int
    """Runs whose spans may overlap more than their work did."""
    total_ms: float
    excess_ms: float
    batches: int
    """Turns in which the model asked for several calls."""
    serial_batches: int
    """Those whose calls ran one by one."""
    branches: list[BranchSummary]
    """Those with the most problems first."""

    @property
    def label(self) -> str:
        return "(no manifest)" if self.name is None else f"{self.name}@{self.version}"


def summarize(verdicts: Iterable[Verdict]) -> list[ManifestSummary]:
    """The manifests with the most failed runs come first."""
    by_manifest: dict[str | None, list[Verdict]] = {}
    for verdict in verdicts:
        by_manifest.setdefault(verdict.manifest, []).append(verdict)
    summaries = [_of_manifest(label, own) for label, own in by_manifest.items()]
    return sorted(summaries, key=lambda each: (-each.statuses.get("fail", 0), -each.runs, each.label))


def severity(verdict: Verdict) -> tuple[float, ...]:
    """Sorts the worst run first. Of runs that stand alike, that is the one that lost the most time."""
    gaps = len(verdict.missing) + len(verdict.failed) + len(verdict.unverified) + len(verdict.conflicting)
    return (
        STATUS_ORDER.index(verdict.status),
        STATE_ORDER.index(verdict.state),
        -gaps,
        -(verdict.overlap.excess_ms or 0),
    )


def falls_short(verdict: Verdict) -> list[BranchRow]:
    """The branches that are not covered, without those that were neither owed nor called."""
    needed = set(verdict.missing)
    return [
        row
        for row in verdict.branches
        if row.status != "covered" and (row.status != "missing" or row.required or row.id in needed)
    ]


def rows_by_branch(verdicts: Iterable[Verdict]) -> dict[str, list[BranchRow]]:
    rows: defaultdict[str, list[BranchRow]] = defaultdict(list)
    for verdict in verdicts:
        for row in verdict.branches:
            rows[row.id].append(row)
    return rows


def duration(verdict: Verdict) -> int:
    """Nanoseconds from the freeze to the verdict."""
    return max(verdict.judged_at - verdict.frozen_at, 0)


def _of_manifest(label: str | None, verdicts: Sequence[Verdict]) -> ManifestSummary:
    name, _, version = (label or "").partition("@")
    states = Counter(verdict.state for verdict in verdicts)
    overlaps = [verdict.overlap for verdict in verdicts]
    batches = [batch for overlap in overlaps for batch in overlap.batches if len(batch.tools) > 1]
    return ManifestSummary(
        name=name or None,
        version=int(version) if version else None,
        runs=len(verdicts),
        statuses=dict(Counter(verdict.status for verdict in verdicts)),
        states={state.value: states[state] for state in STATE_ORDER if state in states},
        reasons=dict(Counter(verdict.reason for verdict in verdicts).most_common()),
        overlap_failed=sum(it.overlap.status == "fail" and it.state.status != "inconclusive" for it in verdicts),
        overlap_unproven=sum(any(part.unproven for part in it.batches or (it,)) for it in overlaps),
        total_ms=sum(map(duration, verdicts)) / MS,
        excess_ms=round(sum(overlap.excess_ms or 0 for overlap in overlaps), 6),
        batches=len(batches),
        serial_batches=sum(batch.serial_cause is not None for batch in batches),
        branches=_of_branches(verdicts),
    )


def _of_branches(verdicts: Sequence[Verdict]) -> list[BranchSummary]:
    branches = {id: _timed(id, own) for id, own in rows_by_branch(verdicts).items()}
    for verdict in verdicts:
        is_all_seen = verdict.outcome in ("success", "failure") and verdict.reason not in _SPANS_LOST
        for row in falls_short(verdict):
            branch = branches[row.id]
            setattr(branch, row.status, getattr(branch, row.status) + 1)
            branch.never_ran += is_all_seen and not NEVER_RAN.isdisjoint(row.reasons)
            has_failed = row.status == "failed" or "error_result" in row.reasons
            branch.papered_over += has_failed and row.required and verdict.outcome == "success"
    return sorted(branches.values(), key=lambda branch: -branch.problems)


def _timed(id: str, rows: Sequence[BranchRow]) -> BranchSummary:
    times = sorted([max(it.end - it.start, 0) for row in rows for it in row.attempts if it.end is not None])
    branch = BranchSummary(id, runs=len(rows), calls=len(times), total_ms=sum(times) / MS)
    if times:
        branch.p50_ms, branch.p95_ms = _percentile(times, 50), _percentile(times, 95)
    return branch


def _percentile(times: Sequence[int], percent: int) -> float:
    """By nearest rank, so that it is a time that some call took."""
    return times[(len(times) * percent - 1) // 100] / MS
