"""What got worse between two sets of runs. Counts are compared as shares, since the sets may differ in size."""

from collections.abc import Iterator, Sequence

import msgspec

from .._model.text import plural, quote
from .._model.verdict import Verdict
from .summary import BranchSummary, ManifestSummary, summarize
from .wording import show_ms, show_share

# Times vary from run to run, so a rise counts only if it is above both of these.
SLOWER_FACTOR = 1.2
SLOWER_MS = 10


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


def compare(baseline: Sequence[Verdict], current: Sequence[Verdict]) -> Comparison:
    """Manifests are paired by name, whatever their versions."""
    before, after = _by_name(baseline), _by_name(current)
    shared = [name for name in after if name in before]
    worse = [each for name in shared for each in _of_manifest(name, before[name], after[name])]
    return Comparison(sum(before[name].runs for name in shared), worse)


def _by_name(verdicts: Sequence[Verdict]) -> dict[str, ManifestSummary]:
    unversioned = [
        msgspec.structs.replace(verdict, manifest=verdict.manifest.partition("@")[0])
        for verdict in verdicts
        if verdict.manifest
    ]
    return {summary.name or "": summary for summary in summarize(unversioned)}


def _of_manifest(name: str, old: ManifestSummary, new: ManifestSummary) -> Iterator[Regression]:
    def share(branch: str | None, measure: str, subject: str, before: int, after: int) -> Iterator[Regression]:
        if after * old.runs > before * new.runs:
            shares = before / old.runs, after / new.runs
            text = f"{subject} in {after:,} of {plural(new.runs, 'run')} ({show_share(shares[1])})"
            yield Regression(name, branch, measure, *shares, f"{text}, up from {show_share(shares[0])}")

    def time(branch: str | None, measure: str, subject: str, before: float, after: float) -> Iterator[Regression]:
        if after > max(before * SLOWER_FACTOR, before + SLOWER_MS):
            text = f"{subject} {show_ms(after)}, up from {show_ms(before)}"
            yield Regression(name, branch, measure, before, after, text)

    for state, count in new.states.items():
        if state != "complete":
            yield from share(None, state, f"the state is {state}", old.states.get(state, 0), count)
    yield from share(None, "overlap_failed", "an overlap group failed", old.overlap_failed, new.overlap_failed)
    yield from time(None, "excess_ms", "serial work costs a run", old.excess_ms / old.runs, new.excess_ms / new.runs)

    earlier = {branch.id: branch for branch in old.branches}
    for now in new.branches:
        then, id = earlier.get(now.id) or BranchSummary(now.id), quote(now.id)
        for gap in ("missing", "failed", "unverified", "conflicting"):
            subject = f"{id} failed" if gap == "failed" else f"{id} is {gap}"
            yield from share(now.id, gap, subject, getattr(then, gap), getattr(now, gap))
        if then.p95_ms is not None and now.p95_ms is not None:
            yield from time(now.id, "p95_ms", f"the p95 of {id} is", then.p95_ms, now.p95_ms)
    # A tool that the model no longer asks for is owed by nobody, so only a comparison shows that it is gone.
    still_there = {branch.id for branch in new.branches}
    for then in old.branches:
        if then.id not in still_there and then.runs == old.runs and then.calls:
            yield Regression(name, then.id, "absent", 0, 1, f"{quote(then.id)} is in no run, and was in every one")
