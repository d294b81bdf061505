"""The result of a check, and its JSON form."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import merge
from typing import Any

from msgspec.structs import asdict

from .._model.text import MS, plural, show_time, to_json
from .._model.verdict import Batch, BranchRow, Finding, GroupOverlap, Status, worst
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from .baseline import Comparison
from .summary import STATUS_ORDER, Summary, duration, summarize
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


def as_json(report: Report) -> bytes:
    return b"".join(json_chunks(report))


def json_chunks(report: Report) -> Iterator[bytes]:
    summary = report.summary
    sums = {"manifests": summary.manifests, "gaps": summary.gaps, "traces_without_run": report.traces_without_run}
    yield _encoded({"status": report.status, "summary": sums, "baseline": report.baseline})[:-1]
    lists = {
        b"findings": _findings(report),
        b"runs": (_run(run, report) for run in report.runs),
        b"groups": ({"trace_id": _hex(it.trace_id, 32), **_figures(it.overlap)} for it in report.groups),
    }
    for key, items in lists.items():
        yield b',"%b":[' % key
        yield from (b"," * (place > 0) + _encoded(item) for place, item in enumerate(items))
        yield b"]"
    yield b"}"


def _findings(report: Report) -> Iterator[dict[str, Any]]:
    """A finding that no span of its own shows is placed at its run's parent."""
    yield from map(_finding, [report.problem] if report.problem else report.notes)
    for run in report.runs if report.summary.total.statuses["pass"] < len(report.runs) else ():
        for finding in run.verdict.findings if run.verdict.status != "pass" else ():
            span_id = run.span_id if finding.span_id is None else finding.span_id
            yield _finding(finding) | {"trace_id": _hex(run.trace_id, 32), "span_id": _hex(span_id, 16)}
    for group in report.groups:
        yield from (_finding(finding) | {"trace_id": _hex(group.trace_id, 32)} for finding in group.overlap.findings)


def _finding(finding: Finding) -> dict[str, Any]:
    span_id = _hex(finding.span_id, 16)
    return {"code": finding.code, "branch": finding.branch, "message": finding.message, "span_id": span_id}


def _run(run: JudgedRun, report: Report) -> dict[str, Any]:
    verdict, overlap = run.verdict, run.verdict.overlap
    parts = {"groups": list(map(_figures, overlap.groups)), "batches": list(map(_figures, overlap.batches))}
    return {
        "trace_id": _hex(run.trace_id, 32),
        "span_id": _hex(run.span_id, 16),
        "trace_url": report.link_of(run),
        "source": report.source_of(run),
        "started_at": _time(run.started_at or verdict.frozen_at),
        "service": run.service,
        "agent": run.agent,
        "run_id": verdict.run_id or None,
        "manifest": verdict.manifest,
        "status": verdict.status,
        "state": verdict.state,
        "reason": verdict.reason,
        "corrected": verdict.corrected,
        "summary": verdict.summary,
        "duration_ms": duration(verdict) / MS,
        "findings": list(map(_finding, verdict.findings)),
        "overlap": asdict(overlap) | parts,
        "branches": [_branch(row, verdict.frozen_at) for row in verdict.branches],
        "forbidden": [_branch(row, verdict.frozen_at) for row in verdict.forbidden],
    }


def _figures(figures: GroupOverlap | Batch) -> dict[str, Any]:
    if isinstance(figures, Batch):
        return asdict(figures) | {"model_span_id": _hex(figures.model_span_id, 16)}
    return asdict(figures) | {"findings": list(map(_finding, figures.findings))}


def _branch(row: BranchRow, origin: int) -> dict[str, Any]:
    attempts = [
        {
            "id": each.id,
            "start_ms": (each.start - origin) / MS,
            "end_ms": None if each.end is None else (each.end - origin) / MS,
            "failed": each.failed,
            "fault": each.fault,
            "turn": each.turn,
            "stand_in": each.stand_in,
        }
        for each in row.attempts
    ]
    return asdict(row) | {"attempts": attempts}


def _time(nanos: int) -> str | None:
    """Return the time in RFC 3339, to the microsecond."""
    return f"{show_time(nanos)[:-1]}.{nanos // 1000 % 10**6:06d}Z" if 0 < nanos < 2**63 else None


def _encoded(value: object) -> bytes:
    """JSON lets most control and direction characters stand as they are, and a terminal would obey them."""
    encoded = to_json(value)
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    text = re.sub("[^ -~]+", lambda run: run[0] if run[0].isprintable() else json.dumps(run[0])[1:-1], encoded.decode())
    return text.encode()


def _hex(id: int | None, digits: int) -> str | None:
    return None if id is None else f"{id % 16**digits:0{digits}x}"
