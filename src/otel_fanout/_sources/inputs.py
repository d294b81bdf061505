"""The one place where a command's arguments become traces."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._model import limits
from .._model.text import printable
from .files.pieces import pieces_of
from .files.unpacking import PlainFile, Unpacker, reading
from .paging import Page
from .scratch import Scratch
from .traces import Item, Traces

PIECE_BYTES = 16 * 2**20
"""Cutting takes time, so a file that is read into memory is cut only if it is larger than this."""
Progress = Callable[[str], None]


class Stream(NamedTuple):
    """An input of unknown size that can be read once, such as a backend's traces."""

    label: str
    items: Iterable[Item]


Argument = str | Stream
"""A text names a file or a folder, or is `-` for standard input."""
Input = PlainFile | Stream


def open_inputs(arguments: Iterable[Argument], scratch: Scratch, most_bytes: int, progress: Progress) -> list[Input]:
    """Large content that has to be unpacked goes into the scratch folder."""
    unpacker = Unpacker(scratch, most_bytes)
    inputs: list[Input] = []
    for argument in arguments:
        if isinstance(argument, Stream):
            inputs.append(argument)
        else:
            progress("reading standard input" if argument == "-" else f"reading {printable(argument)}")
            inputs += unpacker.unpack(argument)
    return inputs


def load(arguments: Iterable[Argument], progress: Progress = lambda doing: None) -> Traces:
    """Read all the traces into memory."""
    with Scratch() as scratch:
        return read_inputs(open_inputs(arguments, scratch, limits.LOADED_BYTES, progress), progress)


def load_around(
    arguments: Iterable[Argument], is_wanted: Callable[[int], bool], progress: Progress
) -> tuple[Traces, bool]:
    """Read all the traces if they fit in memory, and otherwise only the wanted ones. Also returns whether they fit."""
    with Scratch() as scratch:
        inputs = open_inputs(arguments, scratch, limits.INPUT_BYTES, progress)
        fits = sum(each.size for each in inputs if isinstance(each, PlainFile)) <= limits.LOADED_BYTES
        return read_inputs(inputs, progress, None if fits else is_wanted), fits


def read_inputs(inputs: Iterable[Input], progress: Progress, is_wanted: Callable[[int], bool] | None = None) -> Traces:
    """`is_wanted` takes a trace's id."""

    def wanted(items: Iterable[Item]) -> Iterable[Item]:
        return items if is_wanted is None else (it for it in items if isinstance(it, Page) or is_wanted(it.trace))

    traces = Traces()
    for each in inputs:
        progress(f"reading {each.label}")
        if isinstance(each, Stream):
            traces.add(wanted(each.items), each.label)
            continue
        for piece in pieces_of(each, PIECE_BYTES):
            with reading(piece.place):
                traces.add(wanted(piece.read()), each.label)
    return traces.finish()
