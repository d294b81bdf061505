"""A span as every source gives it: the SDK, a file or the wire."""

from typing import Any

import msgspec

from .text import quote


class Span(msgspec.Struct, gc=False):
    trace: int
    id: int
    parent_id: int | None
    name: str
    scope: str
    start: int
    end: int | None
    """None if it is unfinished."""
    failed: bool
    """Its status is ERROR."""
    attributes: dict[str, Any]
    host: str | None = None
    remote: bool = False
    """Its parent is known to be another service's."""
    client: bool = False
    """Its kind is CLIENT."""
    links: tuple[tuple[int, int], ...] = ()
    """Trace and span ids. Only needed of a span without a parent."""
    dropped: bool = False
    """The SDK's limit cost it attributes."""
    coarse: bool | None = False
    """Its SDK or its backend cuts times to whole milliseconds. None if the source does not name the SDK."""
    unset: bool = False
    """Its status is known to be UNSET. Only a file's reader need tell."""
    service: str | None = None
    """The `service.name` of its resource."""
    process: str | None = None
    """An opaque text that is equal for the spans of one process. It is None if the source has no resource."""
    entry: bool = False
    """Its kind is SERVER or CONSUMER, so a request or a message entered the service by it."""

    def __str__(self) -> str:
        return f"span {self.id:016x} ({quote(self.name)}) of trace {self.trace:032x}"


class LogEvent(msgspec.Struct, gc=False):
    """A log record that holds content of the span `span`. It may arrive before or after that span."""

    trace: int
    span: int
    name: str
    time: int
    attributes: dict[str, Any]
    """The record's attributes, and the fields of its body."""
