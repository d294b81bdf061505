"""The report for programs. docs/reports.md lists its keys."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from .._model.text import MS, show_time, to_json
from .._model.verdict import Batch, BranchRow, Finding, GroupOverlap
from .._runs.replay import JudgedRun
from .report import Report
from .summary import duration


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
