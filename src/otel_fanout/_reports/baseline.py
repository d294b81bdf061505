"""What got worse between two sets of runs. Counts are compared as shares, since the sets may differ in size."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from .._model.text import plural, quote, split_label
from .._runs.replay import JudgedRun
from .summary import BranchSummary, ManifestSummary, Subject, subject_of, summarize
from .wording import show_ms, show_shares

# Times vary from run to run, so a rise counts only if it is above both of these.
SLOWER_FACTOR = 1.2
SLOWER_MS = 10
# A model's choice of calls varies too. A fall counts if it is above both of these, or is from every run to none.
RARER_SHARE = 0.2
RARER_RUNS = 5

_BRANCH_FAULTS = {
    "missing": "is missing",
    "failed": "failed",
    "unverified": "is unverified",
    "conflicting": "is conflicting",
    "broke_rule": "broke a rule",
}


class Regression(msgspec.Struct, frozen=True):
    manifest: str
    branch: str | None
    measure: str
    before: float
    after: float
    """A share of the runs from 0 to 1, or milliseconds where `measure` ends in `_ms`."""
    message: str


class Comparison(msgspec.Struct, frozen=True):
    runs: int
    """How many runs of the baseline have a manifest that the checked runs have too."""
    worse: list[Regression]

    @property
    def headline(self) -> str:
        if not self.runs:
            return "The baseline has no run of these manifests, so nothing was compared"
        return f"{'Worse' if self.worse else 'Nothing is worse'} than in the baseline's {plural(self.runs, 'run')}"


def compare(baseline: Iterable[JudgedRun], current: Iterable[JudgedRun]) -> Comparison:
    before, after = _by_name(baseline), _by_name(current)
    shared = [name for name in after if name in before]
    worse = [each for name in shared for each in _of_manifest(name, before[name], after[name])]
    totals = [sum(summary.runs for summary in side.values()) for side in (before, after)]
    for name, summary in before.items() if shared else ():
        now = _Share(after[name].runs if name in after else 0, totals[1])
        worse += _Changes(name).rarer("occurs", "it is", _Share(summary.runs, totals[0]), now, always=not now.count)
    return Comparison(sum(before[name].runs for name in shared), worse)


def _by_name(runs: Iterable[JudgedRun]) -> dict[str, ManifestSummary]:
    """Pair manifests whatever their versions, and `auto` runs by their agent, whatever service each set came from."""

    def unversioned(run: JudgedRun) -> Subject:
        manifest, _, agent = subject_of(run)
        return Subject(manifest and split_label(manifest)[0], None, agent)

    summaries = summarize(runs, unversioned).manifests
    return {Subject(each.name, None, each.agent).label: each for each in summaries if each.name}


class _Share(NamedTuple):
    count: int  # type: ignore[assignment]
    runs: int

    @property
    def value(self) -> float:
        return self.count / self.runs if self.runs else 0.0


class _Changes(NamedTuple):
    """Tells the changes of one manifest or branch that matter."""

    manifest: str
    branch: str | None = None

    def commoner(self, measure: str, subject: str, before: _Share, after: _Share) -> Iterator[Regression]:
        if after.value > before.value:
            yield self._regression(measure, subject, before, after, "up")

    def rarer(
        self, measure: str, subject: str, before: _Share, after: _Share, always: bool = False
    ) -> Iterator[Regression]:
        fall = before.value - after.value
        is_large = fall > RARER_SHARE * before.value and fall * min(before.runs, after.runs) >= RARER_RUNS
        if after.runs and (always or is_large or fall == 1):
            yield self._regression(measure, subject, before, after, "down")

    def slower(self, measure: str, subject: str, before: float | None, after: float | None) -> Iterator[Regression]:
        if before is not None and after is not None and after > max(before * SLOWER_FACTOR, before + SLOWER_MS):
            yield Regression(*self, measure, before, after, f"{subject} {show_ms(after)}, up from {show_ms(before)}")

    def _regression(self, measure: str, subject: str, before: _Share, after: _Share, direction: str) -> Regression:
        then, now = show_shares(before.value, after.value)
        text = f"{subject} in {after.count:,} of {plural(after.runs, 'run')} ({now}), {direction} from {then}"
        return Regression(*self, measure, before.value, after.value, text)


def _of_manifest(name: str, old: ManifestSummary, new: ManifestSummary) -> Iterator[Regression]:
    changes = _Changes(name)
    judged = [each.runs - each.statuses["inconclusive"] for each in (old, new)]

    def shares(before: int, after: int) -> tuple[_Share, _Share]:
        return _Share(before, judged[0]), _Share(after, judged[1])

    for state, count in new.failed_states.items():
        if state != "complete":
            yield from changes.commoner(state, f"the state is {state}", *shares(old.failed_states[state], count))
    for reason, count in new.failed_reasons.items():
        yield from changes.commoner(reason, f"{reason} is found", *shares(old.failed_reasons[reason], count))
    overlap_failed = shares(old.overlap_failed, new.overlap_failed)
    yield from changes.commoner("overlap_failed", "an overlap group failed", *overlap_failed)
    yield from changes.slower("excess_ms", "serial work costs a run", _mean_serial_ms(old), _mean_serial_ms(new))
    unjudged = [_Share(each.statuses["inconclusive"], each.runs) for each in (old, new)]
    yield from changes.commoner("inconclusive", "a gap in the set-up leaves no verdict", *unjudged)

    earlier, later = ({branch.id: branch for branch in each.branches} for each in (old, new))
    for id in later | earlier:
        then, now = earlier.get(id) or BranchSummary(id), later.get(id) or BranchSummary(id)
        changes = _Changes(name, id)
        for fault, verb in _BRANCH_FAULTS.items():
            yield from changes.commoner(
                fault, f"{quote(id)} {verb}", *shares(getattr(then, fault), getattr(now, fault))
            )
        yield from changes.slower("p95_ms", f"the p95 of {quote(id)} is", then.p95_ms, now.p95_ms)
        # A tool that the model no longer asks for is owed by nobody, so only a comparison shows that it is going.
        if not then.broke_rule:
            calls = _Share(then.called, old.runs), _Share(now.called, new.runs)
            yield from changes.rarer("called", f"{quote(id)} is called", *calls)


def _mean_serial_ms(summary: ManifestSummary) -> float | None:
    measured = max(summary.runs - summary.overlap_unproven, summary.serial_runs, 1)
    return None if summary.excess_ms is None else summary.excess_ms / measured
