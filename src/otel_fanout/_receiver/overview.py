"""What the live page shows, read from the ledger: what broke, since when, and where.

The figures come from the ledger's counts for each minute and hour, so they cost the same however many runs it holds.
"""

import time
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from .._ledger.verdicts import FOREVER, HOUR, MINUTE, Fault, RunFilter, VerdictStore
from .._model.faults import SERIAL_WORK, setup_gap
from .._reports.summary import STATUS_ORDER, SetupGap

MOST_FAULTS = 20
_MOST_PERIODS = 96
_FAULTS_READ = 5000
_STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 24 * HOUR)


class RunsOverTime(NamedTuple):
    step: int
    starts: list[int]
    """The start of each period."""
    runs: dict[str, list[int]]
    """For each status, the number of runs in each period."""


class Overview(NamedTuple):
    history: RunsOverTime
    faults: list[Fault]
    """The commonest ones. `first_seen` goes by all stored runs, whatever the range."""
    more_faults: bool
    gaps: list[SetupGap]
    serial_runs: int


def read_overview(verdicts: VerdictStore, wanted: RunFilter, stored: tuple[int, int]) -> Overview:
    """`stored` has the starts of the first and the last run in the ledger."""
    found = verdicts.faults(wanted, _FAULTS_READ)
    serial_runs = sum(fault.runs for fault in found if fault.reason == SERIAL_WORK)
    found = [fault for fault in found if fault.reason != SERIAL_WORK]
    failures = [fault for fault in found if fault.status == "fail"]
    commonest = failures[:MOST_FAULTS]
    if commonest and wanted.since > stored[0]:
        commonest = _since_first_seen(verdicts, wanted, commonest)
    gaps = _gaps(verdicts, [fault for fault in found if fault.status == "inconclusive"])
    return Overview(_history(verdicts, wanted, stored), commonest, len(failures) > MOST_FAULTS, gaps, serial_runs)


def _history(verdicts: VerdictStore, wanted: RunFilter, stored: tuple[int, int]) -> RunsOverTime:
    last = wanted.until - 1 if wanted.until < FOREVER else max(stored[1], time.time_ns() if wanted.since else 0)
    first = wanted.since or max(min(stored[0], last - HOUR), 0)
    least_step = max(last - first, 0) // (_MOST_PERIODS - 1)
    day = _STEPS[-1]
    step = next((step for step in _STEPS if step >= least_step), least_step - least_step % day + day)
    starts = list(range(first - first % step, max(last, first) + 1, step))
    counts = {(start, status): runs for start, status, runs in verdicts.counts(wanted, step)}
    return RunsOverTime(
        step, starts, {status: [counts.get((at, status), 0) for at in starts] for status in STATUS_ORDER}
    )


def _since_first_seen(verdicts: VerdictStore, wanted: RunFilter, faults: list[Fault]) -> list[Fault]:
    def kind(fault: Fault) -> tuple[str, ...]:
        return fault.service, fault.manifest, fault.agent, fault.reason, fault.branch

    before = replace(wanted, since=0, until=wanted.since, status=("fail",))
    earlier = {kind(fault): fault.first_seen for fault in verdicts.faults(before, 100 * _FAULTS_READ)}
    return [it._replace(first_seen=min(it.first_seen, earlier.get(kind(it), FOREVER))) for it in faults]


def _gaps(verdicts: VerdictStore, faults: list[Fault]) -> list[SetupGap]:
    """The counts know only reasons. The remedy is that of the latest run of each service, manifest and agent."""
    gaps: Counter[tuple[str, str]] = Counter()
    for place, fault in enumerate(faults):
        remedy = "open one of these runs to see what to change"
        if place < MOST_FAULTS:
            own = RunFilter(
                since=fault.first_seen,
                until=fault.last_seen + 1,
                status=("inconclusive",),
                service=fault.service,
                manifest=fault.manifest,
                agent=fault.agent,
                reason=fault.reason,
            )
            found = [setup_gap(run.verdict) for run in verdicts.page(own, 1).runs]
            remedy = next((gap[1] for gap in found if gap), remedy)
        gaps[fault.reason, remedy] += fault.runs
    return [SetupGap(*gap, runs) for gap, runs in gaps.most_common()]
