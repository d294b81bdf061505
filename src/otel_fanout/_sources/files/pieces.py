"""Pieces of files: each is small enough to read in memory, and any process can read it."""

import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import NamedTuple

from ..traces import Item, TraceError
from .cutting import JsonCutter, ProtobufCutter, Stretch, cut_before, cut_frames
from .formats import CONSOLE, PROTOBUF, Format, UnknownFormatError, format_of, read_content
from .unpacking import PlainFile, frames, is_framed, is_plainly_no_trace, reading


class Piece(NamedTuple):
    file: PlainFile
    stretch: Stretch
    format: Format | None = None
    """The format of the whole file. If it is None, the piece itself shows its format."""

    @property
    def size(self) -> int:
        return self.stretch.size

    @property
    def place(self) -> str:
        """What an error calls the piece. The lines and spans that it numbers count from the piece's start."""
        return f"{self.file.label}, from byte {self.stretch.start:,} on" if self.stretch.start else self.file.label

    def read(self) -> Iterator[Item]:
        content = self.stretch.read_from(self.file)
        if self.format is not None:
            yield from self.format.read(content)
        elif is_framed(content[:8]):
            yield from _read_frames(content)
        else:
            try:
                yield from read_content(content)
            except UnknownFormatError:
                if not _may_be_skipped(self.file):
                    raise


def pieces_of(file: PlainFile, size: int) -> Iterator[Piece]:
    """Cut the file into pieces of about `size` bytes."""
    if file.size <= size:
        yield Piece(file, Stretch(0, file.size))
        return
    with reading(file.label):
        if is_framed(file.read(0, 8)):
            yield from (Piece(file, stretch) for stretch in cut_frames(file, size))
        elif (format := _format_of_large(file)) is not None:
            yield from (Piece(file, stretch, format) for stretch in _cut(file, size, format))
        elif not _may_be_skipped(file):
            raise UnknownFormatError


def _format_of_large(file: PlainFile) -> Format | None:
    """A program may print much before its first span. The parts that are searched overlap, so none cuts a key."""
    found = (format_of(file.read(start, 2**22 + 2**12)) for start in range(0, file.size, 2**22))
    return next(filter(None, found), None)


def _cut(file: PlainFile, size: int, format: Format) -> Iterable[Stretch]:
    if format is PROTOBUF:
        return ProtobufCutter(file, size).cut()
    if format is CONSOLE:
        from .console import RECORD_START

        return cut_before(file, size, re.compile(RECORD_START.encode()))
    return JsonCutter(file, size, format.lists).cut()


def _may_be_skipped(file: PlainFile) -> bool:
    return file.found_at is not None and is_plainly_no_trace(file.found_at)


def _read_frames(content: bytes) -> Iterator[Item]:
    for number, frame in enumerate(frames(BytesIO(content)), 1):
        try:
            yield from read_content(frame)
        except TraceError as error:
            raise TraceError(f"message {number}: {error}") from None
