"""Writes lines of text and messages. Colour and progress are for a terminal only."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

from .._extras import MissingExtraError, require
from .._model.text import plural
from .._model.verdict import Status

Line = list[tuple[str, str]]
"""Pieces of text, each with its style."""

STYLES: dict[Status, str] = {"fail": "bold red", "inconclusive": "bold yellow", "pass": "bold green"}
_ASCII = str.maketrans("█▒░·│", "#x>.|")


def left_out(count: int, most: int | None, noun: str) -> Iterator[Line]:
    """Yield a line that says how many of `count` things were not shown, if there are more than `most`."""
    if most is not None and count > most:
        yield [(f"  and {plural(count - most, f'more {noun}')}; --all shows them", "dim")]


def tell(*messages: object) -> None:
    """Write each message to standard error, under the program's name."""
    sys.stderr.writelines(f"otel-fanout: {message}\n" for message in messages)


def show(lines: Iterable[Line]) -> None:
    if "utf" not in (sys.stdout.encoding or "utf").lower():
        lines = ([(text.translate(_ASCII), style) for text, style in line] for line in lines)
    hint = ""
    if sys.stdout.isatty():
        try:
            console, text = (require(f"rich.{module}", "colour") for module in ("console", "text"))
        except MissingExtraError as error:
            hint = f"{error}\n"
        else:
            terminal, rest = console.Console(soft_wrap=True), iter(lines)
            while some := list(islice(rest, 1000)):
                terminal.print(text.Text("\n").join(text.Text.assemble(*line) for line in some))
            return
    sys.stdout.writelines("".join(piece for piece, _ in line).rstrip() + "\n" for line in lines)
    sys.stderr.write(hint)


class Progress(Protocol):
    def __call__(self, doing: str, done: int = 0, total: int = 0) -> None:
        """Say what is being done and, if it can be counted, how far it is."""


@contextmanager
def progress() -> Iterator[Progress]:
    """Show a bar on standard error until the block ends, if that is a terminal."""
    try:
        bars = require("rich.progress", "progress") if sys.stderr.isatty() else None
    except MissingExtraError:
        bars = None
    if bars is None:
        yield lambda doing, done=0, total=0: None
        return
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[count]}"),
    )
    console = require("rich.console", "progress").Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        # A bar without a total pulses, and cannot go back to that once it has had one.
        counted, uncounted = (display.add_task("", total=None, visible=False, count="") for _ in range(2))

        def update(doing: str, done: int = 0, total: int = 0) -> None:
            count = f"{done:,} of {total:,}"
            display.update(counted, description=doing, completed=done, total=total, visible=total > 0, count=count)
            display.update(uncounted, description=doing, visible=total == 0)

        yield update
