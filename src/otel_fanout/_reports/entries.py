"""The runs and groups of a page, as the data from which its script draws them."""

from collections.abc import Iterator, Sequence
from typing import Any

from .._model.faults import faults_of, setup_gap, short_branches
from .._model.text import MS, clip, printable, show_time
from .._model.verdict import Verdict, describe_overlap, further_findings
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from . import drawing, wording
from .summary import duration, subject_of

MOST_FINDINGS = 50
MOST_ROWS = 5000

Entry = dict[str, Any]


def shown_name(text: str | None) -> str:
    return printable(clip(text or "", 200))


def shown_time(nanos: int) -> str:
    return show_time(nanos).replace("T", " ").replace("Z", " UTC") if 0 < nanos < 2**63 else ""


def entry_of_run(
    run: JudgedRun, source: str | None = None, link: str | None = None, most_rows: int | None = None
) -> Entry:
    verdict, overlap = run.verdict, run.verdict.overlap
    outcome, faults, gap = wording.outcome_of(verdict), faults_of(verdict), setup_gap(verdict)
    short = [] if gap else [row.id for row in short_branches(verdict)] + [branch for _, branch in faults if branch]
    sections = drawing.sections_of(verdict)
    return {
        "status": verdict.status,
        "state": outcome,
        "reason": gap[0] if gap else "" if verdict.ok else verdict.reason,
        "reasons": list({reason: None for reason, _ in faults}),
        "gap": gap and printable(gap[1]),
        "corrected": verdict.corrected,
        "manifest": shown_name(subject_of(run).label),
        "title": shown_name(subject_of(run).agent or verdict.manifest or "(no manifest)"),
        "service": shown_name(run.service),
        "agent": shown_name(run.agent),
        "verdict": verdict.state.value,
        "run": shown_name(verdict.run_id),
        "trace": "" if run.trace_id is None else f"{run.trace_id:032x}",
        "span": "" if run.span_id is None else f"{run.span_id:016x}",
        "link": link,
        "source": source,
        "began": shown_time(run.started_at or verdict.frozen_at),
        "summary": printable(verdict.summary),
        "findings": list(map(printable, _findings(verdict))),
        "ms": duration(verdict) / MS,
        "excess": (overlap.excess_ms or 0) if overlap.serial_cause else 0,
        "short": list(dict.fromkeys(map(shown_name, short))),
        **_picture(sections, verdict.frozen_at, most_rows or MOST_ROWS),
    }


def entry_of_group(group: JudgedGroup, link: str | None = None) -> Entry:
    overlap, rows = group.overlap, drawing.rows_of_group(group.members)
    first, *others = [*(printable(it.message) for it in overlap.findings), describe_overlap(overlap, overlap.status)]
    start, name = drawing.extent(rows)[0], f"group {shown_name(overlap.name)}"
    return {
        "status": overlap.status,
        "state": f"overlap {overlap.status}",
        "reasons": [finding.code for finding in overlap.findings],
        "manifest": name,
        "title": name,
        "trace": "" if group.trace_id is None else f"{group.trace_id:032x}",
        "link": link,
        "began": shown_time(start),
        "summary": first,
        "findings": [*others, *filter(None, [wording.describe_timing(overlap)])],
        "ms": overlap.group_ms,
        "excess": overlap.excess_ms if overlap.serial_cause else 0,
        "short": [shown_name(finding.branch) for finding in overlap.findings if finding.branch],
        **_picture([drawing.Section("", None, rows)], start, MOST_ROWS),
    }


def _findings(verdict: Verdict) -> Iterator[str]:
    yield from further_findings(verdict, MOST_FINDINGS)
    yield from verdict.overlap.lines(MOST_FINDINGS)
    # A turn's own timing stands above its rows.
    if not any(batch.serial_cause for batch in verdict.overlap.batches):
        yield from (line for line in wording.describe_serial_work(verdict.overlap) if line.startswith("group"))


def _picture(sections: Sequence[drawing.Section], origin: int, most_rows: int) -> Entry:
    """Return each section's heading, and each row with the place of its section. Times are whole microseconds."""
    rows = [(place, row) for place, section in enumerate(sections) for row in section.rows]
    kept = drawing.rows_to_keep([row for _, row in rows], most_rows)
    has_turns = any(section.batch and section.batch.model_span_id is not None for section in sections)
    drawn = {rows[number][0] for number in kept}
    return {
        "sections": [_heading(it, has_turns) if place in drawn else () for place, it in enumerate(sections)],
        "rows": [_bar(place, row, origin) for number, (place, row) in enumerate(rows) if number in kept],
        "left_out": len(rows) - len(kept),
    }


def _heading(section: drawing.Section, has_turns: bool) -> tuple[str, str, bool]:
    """A run without any model span needs no titles."""
    batch = section.batch
    is_serial = batch is not None and batch.serial_cause is not None
    return section.title if has_turns else "", wording.describe_timing(batch) if batch else "", is_serial


def _bar(section: int, row: drawing.Row, origin: int) -> tuple[object, ...]:
    call = row.call
    start = call and (call.start - origin) // 1000
    end = None if call is None or call.end is None else (call.end - origin) // 1000
    return shown_name(row.label), row.kind, row.note, start, end, section, int(row.wrong), int(row.is_timed)
