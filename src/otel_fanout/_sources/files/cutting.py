"""Cuts a large file into stretches that can be read apart from each other, without holding the file in memory.

A stretch is a run of whole items of one list. What stands around that list, such as the resource and the scope of the
spans, is repeated before and after each stretch. So a reader sees a small document of the usual form.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ..traces import TraceError, invalid_protobuf
from .documents import byte_of, invalid_json
from .protobuf_wire import HEADER_BYTES, field_at, field_header
from .unpacking import PlainFile, check_value_size, frames

_skip_value = msgspec.json.Decoder(msgspec.Raw).decode
_NOT_BLANK = re.compile(rb"[^ \t\r\n]")
_FIRST_KEY = re.compile(rb'\{\s*"\w+"')
# The items of these lists need nothing that stands beside the list, so they can be read while the rest is being cut.
_SELF_CONTAINED = ("resourceSpans", "resource_spans", "batches", "resourceLogs")


class Stretch(NamedTuple):
    start: int
    end: int
    before: bytes = b""
    after: bytes = b""

    @property
    def size(self) -> int:
        return self.end - self.start

    def read_from(self, file: PlainFile) -> bytes:
        return self.before + file.read(self.start, self.size) + self.after

    def inside(self, before: bytes, after: bytes) -> "Stretch":
        return Stretch(self.start, self.end, before + self.before, self.after + after)


def cut_frames(file: PlainFile, size: int) -> Iterator[Stretch]:
    start = 0
    with file.open() as opened:
        for _ in frames(opened):
            end = opened.tell()
            if end - start >= size or end >= file.size:
                yield Stretch(start, end)
                start = end
            if end >= file.size:
                return


def cut_before(file: PlainFile, size: int, pattern: re.Pattern[bytes]) -> Iterator[Stretch]:
    """Cut a text just before matches of the pattern."""
    start, position = 0, size
    while position < file.size:
        # The search starts at the second byte, so that the pattern can look at the one before it.
        if found := pattern.search(file.read(position - 1, size + 1), 1):
            yield Stretch(start, start := position - 1 + found.start())
            position = start
        position += size
        check_value_size(position - start - size)
    yield Stretch(start, file.size)


class _Window:
    """The part of a file that is being scanned."""

    def __init__(self, file: PlainFile, size: int) -> None:
        self._file, self._size = file, size
        self._start, self._view = 0, memoryview(b"")

    def at(self, position: int, least: int) -> memoryview:
        """The content from the position on: at least so many bytes, unless the file ends before that."""
        end = self._start + len(self._view)
        if position < self._start or (position + least > end and end < self._file.size):
            self._start, self._view = position, memoryview(self._file.read(position, least + self._size))
            if len(self._view) < min(least, self._file.size - position):
                raise TraceError("it became shorter while it was read")
        return self._view[position - self._start :]


class JsonCutter:
    """Cuts JSON documents at the lists that `keys` lead to. Finding where a value ends is left to msgspec."""

    def __init__(self, file: PlainFile, size: int, keys: Collection[str]) -> None:
        self._file, self._size, self._keys = file, size, keys
        self._window = _Window(file, size)
        self._position = 0

    def cut(self) -> Iterator[Stretch]:
        return self._items(closer=b"")

    def _items(self, closer: bytes) -> Iterator[Stretch]:
        """Cut the items of a list up to its `]`, or the documents up to the end of the file."""
        while self._peek() != closer:
            start = self._position
            if (end := self._skip_small_items(closer)) > start:
                yield Stretch(start, end)
            else:
                yield from self._large_value()
                self._pass_comma(closer)
        self._position += len(closer)

    def _skip_small_items(self, closer: bytes) -> int:
        """Move past as many items as fit in one stretch, and return the end of the last."""
        end, limit = self._position, self._position + self._size
        if closer and (length := _length_of_similar_items(self._window.at(end, self._size)[: self._size])):
            end = self._position = end + length
            self._pass_comma(closer)
        while self._peek() != closer and self._skip(max(limit - self._position, 0)):
            end = self._position
            self._pass_comma(closer)
        return end

    def _large_value(self) -> Iterator[Stretch]:
        opener, start = self._peek(), self._position
        if opener == b"{":
            yield from self._object()
        elif opener == b"[":
            self._position += 1
            yield from (stretch.inside(b"[", b"]") for stretch in self._items(closer=b"]"))
        else:
            self._skip_whole()
            yield Stretch(start, self._position)

    def _object(self) -> Iterator[Stretch]:
        """The other members may come after a list, so most stretches are known only at the object's end."""
        start, others = self._position, []
        waiting: list[Stretch] = []
        self._position += 1
        while self._peek() != b"}":
            member_start, key = self._position, self._key()
            name = key.decode(errors="replace").strip('" \t\r\n')
            if name not in self._keys:
                self._skip_whole()
            elif not self._skip(self._size):
                stretches: Iterable[Stretch] = (stretch.inside(key + b":", b"") for stretch in self._large_value())
                if name in _SELF_CONTAINED:
                    yield from (stretch.inside(b"{", b"}") for stretch in stretches)
                    stretches = [Stretch(start, start, key + b":[]")]
                waiting += stretches
                member_start = self._position
            if member_start < self._position:
                others.append((member_start, self._position - member_start))
            self._pass_comma(b"}")
        self._position += 1
        check_value_size(sum(size for _, size in others))
        if waiting:
            opening = b"{" + b"".join(self._file.read(*member) + b"," for member in others)
            yield from (stretch.inside(opening, b"}") for stretch in waiting)
        else:
            yield Stretch(start, self._position)

    def _key(self) -> bytes:
        start = self._position
        if self._peek() != b'"':
            raise self._malformed("object keys must be strings")
        self._skip_whole()
        key = self._file.read(start, self._position - start)
        if self._peek() != b":":
            raise self._malformed("expected ':'")
        self._position += 1
        self._peek()
        return key

    def _pass_comma(self, closer: bytes) -> None:
        if not closer:
            return  # No comma stands between documents.
        found = self._peek()
        if found not in (b",", closer):
            raise self._malformed(f"expected ',' or '{closer.decode()}'")
        if found == b",":
            self._position += 1
            if self._peek() == closer:
                raise self._malformed("trailing comma")

    def _peek(self) -> bytes:
        """Move to the next byte that is not white space, and return it. At the end of the file it is empty."""
        while view := self._window.at(self._position, 1):
            if found := _NOT_BLANK.search(view):
                self._position += found.start()
                return bytes(found[0])
            self._position += len(view)
        return b""

    def _skip_whole(self) -> None:
        most = self._size
        while not self._skip(most):
            check_value_size(most + 1)
            most *= 2

    def _skip(self, most: int) -> bool:
        """Move past the value at the position and return True, unless it is longer than `most` bytes."""
        view = self._window.at(self._position, most)[:most]
        is_last = self._position + len(view) >= self._file.size
        try:
            length = _length_of_value(view)
        except msgspec.DecodeError as error:
            offset = byte_of(error)
            # msgspec may call a value malformed when only its last few bytes are beyond the view.
            if not is_last and (offset is None or len(view) - offset < 16):
                return False
            offset = len(bytes(view).rstrip()) if offset is None else offset
            raise invalid_json(self._line(self._position + offset), error) from None
        if length == len(view) and not is_last:
            return False
        self._position += length
        return True

    def _malformed(self, cause: str) -> TraceError:
        cause = cause if self._position < self._file.size else "it is cut short"
        return TraceError(f"line {self._line(self._position)}: not valid JSON: {cause}")

    def _line(self, position: int) -> int:
        starts = range(0, position, self._size)
        return 1 + sum(self._file.read(start, min(self._size, position - start)).count(b"\n") for start in starts)


def _length_of_similar_items(view: memoryview) -> int:
    """The length of a run of whole items at the start of the view, or 0 if none is found.

    Skipping items one by one is slow. They mostly begin with the same key, so this guesses that one ends at the comma
    before that key's last use. The guess is right if all that comes before the comma is valid as a list.
    """
    if opening := _FIRST_KEY.match(view):
        items = bytearray(b"[") + view
        if (comma := items.rfind(b",", 0, items.rfind(opening[0]))) > 0:
            items[comma:] = b"]"
            with suppress(msgspec.DecodeError):
                _skip_value(items)
                return comma - 1
    return 0


def _length_of_value(view: memoryview) -> int:
    """The length of the JSON value at the start of the view, with the white space that follows it."""
    try:
        _skip_value(view)
    except msgspec.DecodeError as error:
        position = byte_of(error)
        if position is None:
            raise
        if "trailing characters" in str(error):
            return position - 1
        # The readers accept NaN and half of a surrogate pair. Here, anything valid of the same length will do.
        content = bytes(view)
        mended = content.replace(b"NaN", b"111").replace(b"Infinity", b"11111111")
        mended = mended.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0")
        if mended == content:
            raise
        return _length_of_value(memoryview(mended))
    return len(view)


class ProtobufCutter:
    """Cuts one OTLP message. It lists resources, which list scopes, which list spans or log records."""

    _LIST_TAGS = (0x0A, 0x12, 0x12)
    """For each level, the byte before each item: the number of the list's field, and the wire type of a message."""

    def __init__(self, file: PlainFile, size: int, on_field: Callable[[], None] = lambda: None) -> None:
        """`on_field` is called each time that a field is looked at, and may raise to bound the work."""
        self._file, self._size, self._on_field = file, size, on_field
        self._window = _Window(file, size)

    def cut(self) -> Iterator[Stretch]:
        return self._message(0, self._file.size, 0)

    def _message(self, start: int, end: int, level: int) -> Iterator[Stretch]:
        """The other fields may come after the list, so they are collected first."""
        others = bytearray()
        for tag, field_start, _, field_end in self._fields(start, end):
            if tag != self._LIST_TAGS[level]:
                size = field_end - field_start
                check_value_size(len(others) + size)
                others += self._window.at(field_start, size)[:size]
        before = bytes(others)
        return (stretch.inside(before, b"") for stretch in self._items(start, end, level))

    def _items(self, start: int, end: int, level: int) -> Iterator[Stretch]:
        """Group the small items that follow each other. A large one is cut in turn, unless it is a span."""
        group_start = group_end = start
        for tag, field_start, value_start, field_end in self._fields(start, end):
            if tag != self._LIST_TAGS[level]:
                continue
            if field_start > group_end or field_end - group_start > self._size:
                if group_start < group_end:
                    yield Stretch(group_start, group_end)
                group_start = field_start
            if field_end - field_start > self._size and level + 1 < len(self._LIST_TAGS):
                yield from (_as_field(tag, inner) for inner in self._message(value_start, field_end, level + 1))
                group_start = field_end
            else:
                check_value_size(field_end - field_start)
            group_end = field_end
        if group_start < group_end:
            yield Stretch(group_start, group_end)

    def _fields(self, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Each field's tag, its start, the start of its value, and its end."""
        while position < end:
            self._on_field()
            tag, value_offset, length = field_at(self._window.at(position, HEADER_BYTES), 0)
            if not tag or position + length > end:
                raise invalid_protobuf()
            yield tag, position, position + value_offset, position + length
            position += length


def _as_field(tag: int, stretch: Stretch) -> Stretch:
    return stretch.inside(field_header(tag, len(stretch.before) + stretch.size), b"")
