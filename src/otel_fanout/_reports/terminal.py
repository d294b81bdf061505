"""Colour and progress, on a terminal only."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .._extras import MissingExtraError, require

Line = list[tuple[str, str]]
"""Pieces of text, each with its style."""

_ASCII = str.maketrans("█▒░·│", "#x>.|")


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
            console.Console(soft_wrap=True).print(text.Text("\n").join(text.Text.assemble(*line) for line in lines))
            return
    sys.stdout.write("".join("".join(piece for piece, _ in line).rstrip() + "\n" for line in lines))
    sys.stderr.write(hint)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that says what is being done."""
    try:
        console = require("rich.console", "progress").Console(stderr=True) if sys.stderr.isatty() else None
    except MissingExtraError:
        console = None
    if console is None:
        yield lambda doing: None
        return
    text = require("rich.text", "progress").Text
    with console.status("") as status:
        yield lambda doing: status.update(text(doing))
