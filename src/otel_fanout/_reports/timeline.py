"""The branches of a run as bars on one time axis. A missing one is a gap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._judge.tally import Tally
from .._model.record import SpanRecord
from .._model.text import clip, plural, printable, show_duration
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
    step: SpanRecord | None
    note: str = ""
    wrong: bool = False


def of_run(tally: Tally, end: int, most: int | None = MOST_ROWS, attempts: bool = False) -> Iterator[Line]:
    rows = []
    for branch, terms in tally.manifest.terms.items():
        standing = tally.standing(branch)
        notes = ["optional"] * (not terms.required)
        if terms.required or branch in tally.attempts:
            notes += [_NOTES[code] for code in standing.codes if code != "failed"]
        found = sorted(tally.attempts.get(branch, ()), key=lambda step: step.start)
        for step in found:
            own = (
                [*notes, f"attempt {printable(clip(step.attempt_id, 40))}", (step.digest or "")[:19]]
                if attempts
                else notes
            )
            rows.append(Row(branch, step, ", ".join(filter(None, own)), standing.gap is not None))
        if not found:
            rows.append(Row(branch, None, ", ".join(notes), terms.required))
    if tally.merge:
        rows += [Row("(join)", step) for step in sorted(tally.merge.joins.values(), key=lambda step: step.start)]
    return _draw(rows, tally.window.frozen_at, end, most)


def of_group(members: Mapping[str, Sequence[SpanRecord]], most: int | None = MOST_ROWS) -> Iterator[Line]:
    rows = [Row(member, step) for member, steps in members.items() for step in steps]
    times = [time for row in rows if row.step for time in (row.step.start, row.step.end) if time is not None]
    rows += [Row(member, None, "missing", True) for member, steps in members.items() if not steps]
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
    step = row.step
    if step is None:
        return [("· " * (WIDTH // 2), "red" if row.wrong else "dim")]
    length = max(end - start, 1)
    first = min(max((step.start - start) * WIDTH // length, 0), WIDTH - 1)
    last = WIDTH if step.end is None else min(max(round((step.end - start) * WIDTH / length), first + 1), WIDTH)
    glyph, style = (
        ("░", "yellow")
        if step.end is None
        else ("▒", "red")
        if step.failed
        else ("█", "yellow" if row.wrong else "green")
    )
    return [(" " * first, ""), (glyph * (last - first), style), (" " * (WIDTH - last), "")]


def _caption(row: Row) -> Line:
    step, notes = row.step, [row.note] * bool(row.note)
    if step is not None and step.failed:
        notes.insert(0, "cancelled" if step.cancelled else "failed")
    took = f"{show_duration(step.end - step.start)}  " if step is not None and step.end is not None else ""
    return [(took, "dim"), (", ".join(notes), "bold red" if row.wrong else "dim")]
