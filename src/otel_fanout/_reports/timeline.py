"""The calls of a run as bars on one time axis, in a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from .._model.record import SpanRecord
from .._model.text import printable, show_duration
from .._model.verdict import Verdict
from .drawing import Row, extent, rows_of_group, rows_to_keep, sections_of
from .terminal import Line, left_out

WIDTH = 40
MOST_ROWS = 20
_LABEL_WIDTH = 36
_GLYPHS = {
    "covered": ("█", "green"),
    "untimed": ("░", "green"),
    "running": ("░", "yellow"),
    "failed": ("▒", "red"),
    "broke_rule": ("▒", "red"),
}


def short_label(name: str) -> str:
    """Shorten a name in its middle, since the tools of one server differ only at the end of their names."""
    name = printable(name)
    return name if len(name) <= _LABEL_WIDTH else f"{name[:8]}...{name[11 - _LABEL_WIDTH :]}"


def of_run(verdict: Verdict, most: int | None = MOST_ROWS, attempts: bool = False) -> Iterator[Line]:
    rows = [row for section in sections_of(verdict, attempts) for row in section.rows]
    return _draw(rows, verdict.frozen_at, verdict.judged_at, most)


def of_group(members: Mapping[str, Sequence[SpanRecord]], most: int | None = MOST_ROWS) -> Iterator[Line]:
    rows = rows_of_group(members)
    return _draw(rows, *extent(rows), most)


def _draw(rows: list[Row], start: int, end: int, most: int | None) -> Iterator[Line]:
    kept = rows_to_keep(rows, most)
    shown = [row for place, row in enumerate(rows) if place in kept]
    labels = [short_label(row.label) for row in shown]
    width = max(map(len, labels), default=0)
    for label, row in zip(labels, shown, strict=True):
        yield [(f"  {label:{width}} ", ""), ("│", "dim"), *_bar(row, start, end), ("│ ", "dim"), *_caption(row)]
    yield from left_out(len(rows), most, "row")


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
    took = f"{show_duration(call.end - call.start)}  " if call and call.end is not None and row.is_timed else ""
    return [(took, "dim"), (row.note, "bold red" if row.wrong else "dim")]
