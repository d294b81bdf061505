"""The branches of a run as bars on one time axis. A missing one is a gap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._model.record import SpanRecord
from .._model.text import clip, plural, printable, show_duration
from .._model.verdict import AttemptRow, Verdict
from .terminal import Line

WIDTH = 40
MOST_ROWS = 20
_NOTES = {
    "never_started": "missing",
    "running": "still running",
    "paused": "awaits approval",
    "late": "past the deadline",
    "too_few_calls": "too few calls",
    "attempt_absent": "not the named attempt",
    "conflicting_receipts": "conflicting",
    "stale_evidence": "stale evidence",
    "missing_digest": "no evidence",
    "check_failed": "check failed",
    "missing_check": "not checked",
    "failed": "failed",
}


class Row(NamedTuple):
    label: str
    call: AttemptRow | SpanRecord | None
    note: str = ""
    wrong: bool = False


def of_run(verdict: Verdict, most: int | None = MOST_ROWS, attempts: bool = False) -> Iterator[Line]:
    rows = []
    for branch in verdict.branches:
        notes = ["optional"] * (not branch.required)
        if branch.required or branch.attempts:
            notes += [_NOTES.get(code, code.replace("_", " ")) for code in branch.reasons if code != "failed"]
        for each in branch.attempts:
            details = [f"attempt {printable(clip(each.id, 40))}", (each.digest or "")[:19]] if attempts else []
            rows.append(Row(branch.id, each, ", ".join(filter(None, notes + details)), branch.status != "covered"))
        if not branch.attempts:
            rows.append(Row(branch.id, None, ", ".join(notes), branch.required and branch.status != "covered"))
    rows += [Row("(join)", join) for join in verdict.joins]
    return _draw(rows, verdict.frozen_at, verdict.judged_at, most)


def of_group(members: Mapping[str, Sequence[SpanRecord]], most: int | None = MOST_ROWS) -> Iterator[Line]:
    rows = [Row(member, call) for member, calls in members.items() for call in calls]
    times = [time for row in rows if row.call for time in (row.call.start, row.call.end) if time is not None]
    rows += [Row(member, None, "missing", True) for member, calls in members.items() if not calls]
    return _draw(rows, min(times, default=0), max(times, default=0), most)


def _draw(rows: list[Row], start: int, end: int, most: int | None) -> Iterator[Line]:
    shown = rows
    if most is not None and len(rows) > most:
        kept = set(sorted(range(len(rows)), key=lambda place: not rows[place].wrong)[:most])
        shown = [row for place, row in enumerate(rows) if place in kept]
    labels = [clip(printable(row.label), 28) for row in shown]
    width = max(map(len, labels), default=0)
    for label, row in zip(labels, shown, strict=True):
        yield [(f"  {label:{width}} ", ""), ("│", "dim"), *_bar(row, start, end), ("│ ", "dim"), *_caption(row)]
    if len(shown) < len(rows):
        yield [(f"  and {plural(len(rows) - len(shown), 'more row')}; --all shows them", "dim")]


def _bar(row: Row, start: int, end: int) -> Line:
    call = row.call
    if call is None:
        return [("· " * (WIDTH // 2), "red" if row.wrong else "dim")]
    length = max(end - start, 1)
    first = min(max((call.start - start) * WIDTH // length, 0), WIDTH - 1)
    last = WIDTH if call.end is None else min(max(round((call.end - start) * WIDTH / length), first + 1), WIDTH)
    glyph, style = (
        ("░", "yellow")
        if call.end is None
        else ("▒", "red")
        if call.failed
        else ("█", "yellow" if row.wrong else "green")
    )
    return [(" " * first, ""), (glyph * (last - first), style), (" " * (WIDTH - last), "")]


def _caption(row: Row) -> Line:
    call, notes = row.call, [row.note] * bool(row.note)
    if call is not None and call.failed:
        notes.insert(0, "cancelled" if call.cancelled else "failed")
    took = f"{show_duration(call.end - call.start)}  " if call is not None and call.end is not None else ""
    return [(took, "dim"), (", ".join(notes), "bold red" if row.wrong else "dim")]
