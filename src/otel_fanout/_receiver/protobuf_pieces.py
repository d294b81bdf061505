"""Cuts a large OTLP message into small ones, because two bytes of protobuf can take a hundred once they are decoded.

An OTLP message has three levels: resources, their scopes, and their spans or log records. Each piece is a message of
its own, with some of the spans and a copy of the resource and the scope above them.
"""

from collections.abc import Iterator
from typing import Any

from .._model import limits
from .._sources.protobuf_wire import LENGTH_DELIMITED, field_at, field_header
from .._sources.traces import invalid_protobuf

_PIECE_BYTES = 2**19
_LIST_FIELDS = (1, 2, 2)
"""At each level, the number of the field that lists the next level's messages."""


class TooManyObjectsError(Exception):
    """The request is over a limit, which the error's text names."""


def pieces(content: bytes, descriptor: Any) -> Iterator[bytes]:
    """`descriptor` describes the whole message. Raises TraceError or TooManyObjectsError."""
    if len(content) <= _PIECE_BYTES:
        yield content
    else:
        yield from _Cutter().cut(memoryview(content), descriptor, 0)


class _Cutter:
    def __init__(self) -> None:
        self._fields_left = limits.REQUEST_FIELDS
        self._copies_left = 4 * limits.REQUEST_BYTES

    def cut(self, message: memoryview, descriptor: Any, level: int) -> Iterator[bytes]:
        if level == len(_LIST_FIELDS):
            self._check_size(message, descriptor)
            yield bytes(message)
            return
        number, header = _LIST_FIELDS[level], bytearray()
        for field, whole, _ in self._fields(message):
            if field != number:
                header += whole
        self._check_size(memoryview(header), descriptor)
        for items in self._items(message, descriptor.fields_by_number[number].message_type, level):
            self._copies_left -= len(header)
            if self._copies_left < 0:
                raise TooManyObjectsError("is allowed for so large a resource or scope")
            yield b"".join((header, items))

    def _items(self, message: memoryview, descriptor: Any, level: int) -> Iterator[bytes | bytearray]:
        """Yield the list's items in groups that are small enough. An item that is too large alone is cut."""
        number, group = _LIST_FIELDS[level], bytearray()
        for field, whole, value in self._fields(message):
            if field != number:
                continue
            if len(group) + len(whole) > _PIECE_BYTES and group:
                yield group
                group = bytearray()
            if len(whole) <= _PIECE_BYTES:
                group += whole
                continue
            for piece in self.cut(value, descriptor, level + 1):
                yield field_header(number << 3 | LENGTH_DELIMITED, len(piece)) + piece
        if group:
            yield group

    def _check_size(self, message: memoryview, descriptor: Any) -> None:
        """A span cannot be cut. It may be large if that is for its text, and not for the number of its parts."""
        if len(message) <= _PIECE_BYTES:
            return
        pending, count = [(message, descriptor)], 0
        while pending:
            message, descriptor = pending.pop()
            for field, _, value in self._fields(message):
                if (count := count + 1) > limits.SPAN_FIELDS:
                    raise TooManyObjectsError(f"{limits.SPAN_FIELDS:,} fields in one span")
                if value and (known := descriptor.fields_by_number.get(field)) and known.message_type:
                    pending.append((value, known.message_type))

    def _fields(self, message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
        """Yield each field's number, all of its bytes, and its value if that is a text or a message."""
        end = 0
        while (start := end) < len(message):
            self._fields_left -= 1
            if self._fields_left < 0:
                raise TooManyObjectsError(f"{limits.REQUEST_FIELDS:,} fields")
            tag, value_start, end = field_at(message, start)
            if end > len(message):
                raise invalid_protobuf()
            yield tag >> 3, message[start:end], message[value_start:end]
