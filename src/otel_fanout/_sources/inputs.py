"""The one place where a command's arguments become traces."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._model import limits
from .._model.text import printable
from .files.pieces import pieces_of
from .files.unpacking import PlainFile, Unpacker, reading
from .scratch import Scratch
from .traces import Item, Traces

PIECE_BYTES = 4 * 2**20
Progress = Callable[[str], None]


class Stream(NamedTuple):
    """An input of unknown size that can be read once, such as a backend's traces."""

    label: str
    items: Iterable[Item]


Argument = str | Stream
"""A text names a file or a folder, or is `-` for standard input."""
Input = PlainFile | Stream


@contextmanager
def open_inputs(arguments: Iterable[Argument], most_bytes: int, progress: Progress) -> Iterator[list[Input]]:
    """What had to be unpacked into temporary files is removed at the end of the block."""
    with Scratch() as scratch:
        unpacker = Unpacker(scratch, most_bytes)
        inputs: list[Input] = []
        for argument in arguments:
            if isinstance(argument, Stream):
                inputs.append(argument)
            else:
                progress("reading standard input" if argument == "-" else f"reading {printable(argument)}")
                inputs += unpacker.unpack(argument)
        yield inputs


def load(arguments: Iterable[Argument], progress: Progress = lambda doing: None) -> Traces:
    """Read all the traces into memory."""
    with open_inputs(arguments, limits.LOADED_BYTES, progress) as inputs:
        return read_inputs(inputs, progress)


def read_inputs(inputs: Iterable[Input], progress: Progress) -> Traces:
    traces = Traces()
    for each in inputs:
        progress(f"reading {each.label}")
        if isinstance(each, Stream):
            traces.add(each.items, each.label)
            continue
        for piece in pieces_of(each, PIECE_BYTES):
            with reading(piece.place):
                traces.add(piece.read(), each.label)
    return traces.finish()
