"""Cuts a large request into small ones, because two bytes of protobuf can take a hundred once they are decoded.

It is cut as a large file is. This module adds the limits that bound the time and memory which one request can take.
"""

from collections.abc import Iterator
from typing import Any

from .._model import limits
from .._sources.files.cutting import ProtobufCutter
from .._sources.files.protobuf_wire import field_at
from .._sources.files.unpacking import PlainFile

_PIECE_BYTES = 2**19


class TooManyObjectsError(Exception):
    """The request is over a limit, which the error's text names."""


class _Budget:
    def __init__(self) -> None:
        self._fields_left = limits.REQUEST_FIELDS
        self._copies_left = 4 * limits.REQUEST_BYTES

    def spend_field(self) -> None:
        self._fields_left -= 1
        if self._fields_left < 0:
            raise TooManyObjectsError(f"{limits.REQUEST_FIELDS:,} fields")

    def spend_copy(self, size: int) -> None:
        """Each piece has a copy of the resource and the scope above its spans."""
        self._copies_left -= size
        if self._copies_left < 0:
            raise TooManyObjectsError("is allowed for so large a resource or scope")


def pieces(content: bytes, descriptor: Any) -> Iterator[bytes]:
    """`descriptor` describes the whole message. Raises TraceError or TooManyObjectsError."""
    if len(content) <= _PIECE_BYTES:
        yield content
        return
    request, budget = PlainFile("the request", content, len(content)), _Budget()
    for stretch in ProtobufCutter(request, _PIECE_BYTES, budget.spend_field).cut():
        budget.spend_copy(len(stretch.before))
        piece = stretch.read_from(request)
        if max(stretch.size, len(stretch.before)) > _PIECE_BYTES:
            _count_fields(piece, descriptor, budget)
        yield piece


def _count_fields(piece: bytes, descriptor: Any, budget: _Budget) -> None:
    """A span, a scope or a resource cannot be cut. It may be large for its text, but not for its number of fields."""
    unread = [(memoryview(piece), descriptor)]
    for _ in range(limits.SPAN_FIELDS):
        budget.spend_field()
        message, descriptor = unread.pop()
        tag, value_start, end = field_at(message, 0)
        if end < len(message):
            unread.append((message[end:], descriptor))
        if value_start < end and (field := descriptor.fields_by_number.get(tag >> 3)) and field.message_type:
            unread.append((message[value_start:end], field.message_type))
        if not unread:
            return
    raise TooManyObjectsError(f"{limits.SPAN_FIELDS:,} fields in one span")
