"""The branches of a run as bars on one time axis. A missing one is a gap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._model.record import SpanRecord
from .._model.text import clip, plural, printable, show_duration
from .._model.verdict import AttemptRow, BranchRow, Verdict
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
    "request_dropped": "asked for, never ran",
}
_ABSENT_CALL = frozenset({"request_dropped", "too_few_calls", "items_missing"})
_GLYPHS = {"covered": ("█", "green"), "running": ("░", "yellow"), "failed": ("▒", "red")}


class Row(NamedTuple):
    label: str
    call: AttemptRow | SpanRecord | None
    kind: str
    """How it is drawn: a branch's status, `running`, or `unowed` for an absence that does no harm."""
    note: str = ""
    wrong: bool = False


def rows_of_run(verdict: Verdict, attempts: bool = False) -> list[Row]:
    """With `attempts`, each row also has its attempt's id and digest."""
    rows = [row for branch in verdict.branches for row in _rows_of_branch(branch, attempts)]
    return rows + [_row_of_call("(join)", join, "covered", []) for join in verdict.joins]


def _rows_of_branch(branch: BranchRow, attempts: bool) -> Iterator[Row]:
    notes = [] if branch.required else ["optional"]
    if branch.reasons and (branch.required or branch.attempts):
        notes += [_NOTES.get(code, code.replace("_", " ")) for code in branch.reasons if code != "failed"]
    # One call of a tool may have run while another was dropped. The dropped one gets a row of its own.
    has_absent_call = not branch.attempts or not _ABSENT_CALL.isdisjoint(branch.reasons)
    status = "covered" if has_absent_call or branch.status == "failed" else branch.status
    for each in branch.attempts:
        details = [f"attempt {printable(clip(each.id, 40))}", (each.digest or "")[:19]] if attempts else []
        yield _row_of_call(branch.id, each, status, details if has_absent_call else notes + details, branch.status)
    if has_absent_call:
        wrong = branch.required and branch.status != "covered"
        yield Row(branch.id, None, "missing" if wrong else "unowed", ", ".join(notes), wrong)


def _row_of_call(
    label: str, call: AttemptRow | SpanRecord, kind: str, notes: list[str], branch_status: str = "covered"
) -> Row:
    if call.failed:
        kind, notes = "failed", ["cancelled" if call.cancelled else "failed", *notes]
    if call.end is None:
        kind = "running"
    return Row(label, call, kind, ", ".join(filter(None, notes)), kind != "covered" and branch_status != "covered")


def rows_of_group(members: Mapping[str, Sequence[SpanRecord]]) -> list[Row]:
    rows = [_row_of_call(member, call, "covered", []) for member, calls in members.items() for call in calls]
    return rows + [Row(member, None, "missing", "missing", True) for member, calls in members.items() if not calls]


def extent(rows: Sequence[Row]) -> tuple[int, int]:
    times = [time for row in rows if row.call for time in (row.call.start, row.call.end) if time is not None]
    return min(times, default=0), max(times, default=0)


def of_run(verdict: Verdict, most: int | None = MOST_ROWS, attempts: bool = False) -> Iterator[Line]:
    return _draw(rows_of_run(verdict, attempts), verdict.frozen_at, verdict.judged_at, most)


def of_group(members: Mapping[str, Sequence[SpanRecord]], most: int | None = MOST_ROWS) -> Iterator[Line]:
    rows = rows_of_group(members)
    return _draw(rows, *extent(rows), most)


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
    glyph, style = _GLYPHS.get(row.kind, ("█", "yellow"))
    return [(" " * first, ""), (glyph * (last - first), style), (" " * (WIDTH - last), "")]


def _caption(row: Row) -> Line:
    call = row.call
    took = f"{show_duration(call.end - call.start)}  " if call is not None and call.end is not None else ""
    return [(took, "dim"), (row.note, "bold red" if row.wrong else "dim")]
