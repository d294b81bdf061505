"""A span and a log event, in the form that every source gives them: the SDK, a file or the wire."""

from typing import Any

import msgspec

from .text import quote


class Span(msgspec.Struct, gc=False, omit_defaults=True):
    """A receiver stores it as JSON, so a field keeps its name, and a new one needs a default."""

    trace: int
    id: int
    parent_id: int | None
    name: str
    scope: str
    start: int
    end: int | None
    """None if the span is unfinished."""
    failed: bool
    """Its status is ERROR."""
    attributes: dict[str, Any]
    host: str | None = None
    remote: bool = False
    """Its parent is known to be a span of another service."""
    client: bool = False
    """Its kind is CLIENT."""
    links: tuple[tuple[int, int], ...] = ()
    """The trace id and the span id of each link. They are only needed for a span without a parent."""
    dropped: bool = False
    """The SDK dropped some of its attributes, because it had too many."""
    coarse: bool | None = False
    """Its SDK or its backend cuts times to whole milliseconds. None if the source does not name the SDK."""
    unset: bool = False
    """Its status is known to be UNSET. Only the readers of files need to set this."""
    service: str | None = None
    """The `service.name` of its resource."""
    process: str | None = None
    """An opaque text that is equal for the spans of one process. It is None if the source has no resource."""
    entry: bool = False
    """Its kind is SERVER or CONSUMER, so a request or a message entered the service by it."""
    resource_lost: bool = False
    """Its backend keeps no resource, so `coarse` has to be inferred from the times in its trace."""
    has_logs: bool = False
    """Log events have added content to it, which a processor cannot have seen."""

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
