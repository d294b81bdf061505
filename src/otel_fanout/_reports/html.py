"""The report as one page that needs no other file.

The template draws the sums. The runs go into the page as JSON, and its script draws only those that are in view, so a
page of 10,000 runs opens about as fast as a page of ten.
"""

import base64
import hashlib
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import Any

from .._extras import require
from .._model.text import MS, clip, plural, printable, show_time, to_json
from .._model.verdict import State, describe_overlap
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from . import timeline, wording
from .report import Report
from .summary import duration, falls_short

MOST_FINDINGS = 50


def as_html(report: Report, refresh: float | None = None) -> bytes:
    """With `refresh`, the page fetches its own address every so many seconds, and keeps its filters and open runs."""
    script, summaries = _asset("report.js"), report.summaries()
    entries = [_of_run(run, report.source_of(run)) for run in report.worst_first()]
    states = Counter(entry["state"] for entry in entries)
    entries += map(_of_group, report.groups)
    entries.sort(key=lambda entry: entry["status"] == "pass")
    page: str = template().render(
        report=report,
        summaries=summaries,
        branches=[branch for summary in summaries for branch in summary.branches],
        states=states,
        refresh=refresh,
        style=_asset("report.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        # No text in a script element can end it, or open a comment in it, without this character.
        entries=to_json(entries).decode().replace("<", "\\u003c"),
    )
    return page.encode()


@cache
def template() -> Any:
    """Raises `MissingExtraError`, so a caller can learn that before it does the work."""
    jinja2 = require("jinja2", "the HTML report")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        name=_name, plural=plural, ms=wording.show_ms, share=wording.show_share, number="{:,}".format
    )
    environment.globals.update(highlights=wording.highlights)
    return environment.from_string(_asset("report.html"))


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _name(text: str) -> str:
    return printable(clip(text, 200))


def _of_run(run: JudgedRun, source: str | None) -> dict[str, Any]:
    verdict, overlap = run.verdict, run.verdict.overlap
    findings = [finding.message for finding in verdict.findings if finding.message not in verdict.summary]
    if len(findings) > MOST_FINDINGS:
        findings[MOST_FINDINGS:] = [f"and {plural(len(findings) - MOST_FINDINGS, 'more finding')}"]
    if overlap.peak > 1 or overlap.status:
        findings.append(describe_overlap(overlap, overlap.status))
    state, reason = verdict.state.value, wording.qualifier(verdict)
    if verdict.state is State.COMPLETE and reason:
        state, reason = reason, state  # its overlap is what failed
    return {
        "status": verdict.status,
        "state": state,
        "reason": reason,
        "corrected": verdict.corrected,
        "manifest": _name(verdict.manifest or "(no manifest)"),
        "run": _name(verdict.run_id),
        "trace": "" if run.trace_id is None else f"{run.trace_id:032x}",
        "span": "" if run.span_id is None else f"{run.span_id:016x}",
        "source": source,
        "began": show_time(verdict.frozen_at) if 0 < verdict.frozen_at < 2**63 else "",
        "summary": printable(verdict.summary),
        "findings": [*map(printable, findings), *wording.describe_batches(overlap.batches)],
        "ms": duration(verdict) / MS,
        "excess": overlap.excess_ms or 0,
        "short": [_name(row.id) for row in falls_short(verdict)],
        "rows": _bars(timeline.rows_of_run(verdict), verdict.frozen_at),
    }


def _of_group(group: JudgedGroup) -> dict[str, Any]:
    overlap, rows = group.overlap, timeline.rows_of_group(group.members)
    messages = [printable(finding.message) for finding in overlap.findings]
    first, *others = [*messages, describe_overlap(overlap, overlap.status)]
    return {
        "status": overlap.status,
        "state": f"overlap {overlap.status}",
        "manifest": f"group {_name(overlap.name)}",
        "trace": "" if group.trace_id is None else f"{group.trace_id:032x}",
        "summary": first,
        "findings": others,
        "ms": overlap.group_ms,
        "excess": overlap.excess_ms or 0,
        "short": [_name(finding.branch) for finding in overlap.findings if finding.branch],
        "rows": _bars(rows, timeline.extent(rows)[0]),
    }


def _bars(rows: list[timeline.Row], origin: int) -> list[tuple[object, ...]]:
    """Each row's label, kind and note, and its start and end in whole microseconds."""
    return [
        (
            _name(row.label),
            row.kind,
            row.note,
            call and (call.start - origin) // 1000,
            None if call is None or call.end is None else (call.end - origin) // 1000,
        )
        for row in rows
        for call in [row.call]
    ]
