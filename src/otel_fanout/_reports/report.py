"""The result of a check, from which every format is written."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import merge

from .._model.text import plural
from .._model.verdict import Finding, Status, worst
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from .baseline import Comparison
from .summary import STATUS_ORDER, Summary, summarize
from .wording import counted, outcomes


@dataclass
class Report:
    """The runs may be on disk, so nothing here holds them all at once. They must not change once they are added up."""

    runs: Sequence[JudgedRun] = ()
    groups: Sequence[JudgedGroup] = ()
    problem: Finding | None = None
    """The input was invalid, or there was nothing to check."""
    notes: list[Finding] = field(default_factory=list)
    """What was passed over. Notes decide nothing."""
    sources: Mapping[int, str] = field(default_factory=dict)
    """The file in which each trace began, by the trace's id."""
    baseline: Comparison | None = None
    traces_without_run: int = 0
    trace_url: Callable[[int], str | None] = lambda trace_id: None

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.runs)

    @property
    def status(self) -> Status:
        if self.problem:
            return "inconclusive"
        return worst({*self.summary.total.statuses, *(group.overlap.status for group in self.groups)})

    def source_of(self, run: JudgedRun) -> str | None:
        return self.sources.get(run.trace_id or 0)

    def link_of(self, item: JudgedRun | JudgedGroup) -> str | None:
        return self.trace_url(item.trace_id) if item.trace_id else None

    def worst_first(self) -> Iterator[JudgedRun | JudgedGroup]:
        """Yield what failed, then what is inconclusive, then what passed. Each time, runs come before groups."""
        places = sorted(range(len(self.runs)), key=self.summary.severities.__getitem__)
        runs = (self.runs[place] for place in places)
        ranks = list(map(_rank, self.groups))
        groups = (self.groups[place] for place in sorted(range(len(ranks)), key=ranks.__getitem__))
        return merge(runs, groups, key=_rank)

    def totals(self) -> str:
        """Return one line on the whole check."""
        groups = self.summary.groups + Counter(group.overlap.status for group in self.groups)
        tallies = {"run": Counter(outcomes(self.summary.total)), "overlap group": groups}
        parts = [counted(dict(own.most_common()), noun) for noun, own in tallies.items() if own]
        if parts and self.traces_without_run:
            parts.append(f"{plural(self.traces_without_run, 'trace')} had no run")
        return "; ".join([self.problem.message, *parts] if self.problem else parts)


def status_of(item: JudgedRun | JudgedGroup) -> Status:
    return item.verdict.status if isinstance(item, JudgedRun) else item.overlap.status


def _rank(item: JudgedRun | JudgedGroup) -> int:
    return STATUS_ORDER.index(status_of(item))


def invalid_input(error: Exception) -> Report:
    return Report(problem=Finding("invalid_input", None, str(error)))
