"""The output of Python's console exporters for spans and logs, also amid what else the program printed."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ..._dialects.logs import content_event_name, event_fields
from ..._dialects.resources import origin_of
from ..._model.span import LogEvent, Span
from ..._model.text import parse_time
from ..traces import TraceError, note_events, read_id, read_links
from .documents import at

# Only a span or a log record begins like this.
RECORD_START = r'\{\s*"name"\s*:\s*"(?:[^"\\\n]|\\.)*"\s*,\s*"context"|(?<![^\r\n])\{\s*"body"\s*:'
_RECORD_START = re.compile(RECORD_START)
# Between records, these show a span that is damaged or in another format.
_REMAINS = re.compile(
    r'"parent_id"\s*:|^\{\s+"name"\s*:[^{}]*\Z|"(?:spanId|spanID)"\s*:.{0,999}"startTime(?:UnixNano)?"', re.MULTILINE
)
# The exporters write NaN, which only Python's own decoder reads.
_decode = json.JSONDecoder().raw_decode


class _Context(msgspec.Struct):
    trace_id: str
    span_id: str


class _Link(msgspec.Struct):
    context: _Context


class _Holder(msgspec.Struct):
    name: str = ""
    attributes: dict[str, Any] | None = None


class _Status(msgspec.Struct):
    status_code: str = "UNSET"


class _Span(_Holder, kw_only=True):
    context: _Context
    start_time: str
    end_time: str | None = None
    parent_id: str | None = None
    kind: str | None = None
    links: list[_Link] | None = None
    status: _Status | None = None
    events: list[_Holder] | None = None
    resource: _Holder | None = None


class _Log(msgspec.Struct):
    body: Any
    trace_id: str
    span_id: str
    timestamp: str | None = None
    observed_timestamp: str | None = None


def read(content: bytes) -> Iterator[Span | LogEvent]:
    text = content.decode(errors="replace")
    position, line = 0, 1
    while True:
        found = _RECORD_START.search(text, position)
        if remains := _REMAINS.search(text, position, found.start() if found else len(text)):
            line += text.count("\n", position, remains.start())
            raise TraceError(f"line {line}: a span is damaged, or in another format; give each format its own file")
        if not found:
            return
        line += text.count("\n", position, found.start())
        item: Span | LogEvent | None
        if found[0].endswith('"context"'):
            with at(f"the span from line {line}"):
                data, position = _decode(text, found.start())
                item = _span(msgspec.convert(data, _Span))
        else:
            with at(f"the log record from line {line}"):
                item, position = _log_event(text, found)
        line += text.count("\n", found.start(), position)
        if item is not None:
            yield item


def _log_event(text: str, start: re.Match[str]) -> tuple[LogEvent | None, int]:
    """The event, if it holds content of a span, and the position at which to go on reading."""
    try:
        data, end = _decode(text, start.start())
    except json.JSONDecodeError:
        # The program may have printed this itself.
        return None, start.end()
    attributes = data["attributes"] if isinstance(data.get("attributes"), dict) else {}
    name = content_event_name(data.get("event_name"), attributes)
    if not (name and data.get("span_id")):
        return None, end
    given = msgspec.convert(data, _Log)
    time = given.timestamp or given.observed_timestamp
    event = LogEvent(
        read_id(given.trace_id.removeprefix("0x"), 16, "trace_id"),
        read_id(given.span_id.removeprefix("0x"), 8, "span_id"),
        name,
        parse_time(time) if time else 0,
        event_fields(attributes, given.body),
    )
    return event, end


def _span(given: _Span) -> Span:
    resource = (given.resource.attributes if given.resource else None) or {}
    span = Span(
        read_id(given.context.trace_id.removeprefix("0x"), 16, "trace_id"),
        read_id(given.context.span_id.removeprefix("0x"), 8, "span_id"),
        (read_id(given.parent_id.removeprefix("0x"), 8, "parent_id") or None) if given.parent_id else None,
        given.name,
        "",
        parse_time(given.start_time),
        parse_time(given.end_time) if given.end_time else None,
        given.status is not None and given.status.status_code == "ERROR",
        given.attributes or {},
        client=given.kind == "SpanKind.CLIENT",
        entry=given.kind in ("SpanKind.SERVER", "SpanKind.CONSUMER"),
        unset=given.status is None or given.status.status_code == "UNSET",
        **origin_of(resource)._asdict(),
    )
    if given.links and span.parent_id is None:
        contexts = (link.context for link in given.links)
        span.links = read_links((it.trace_id.removeprefix("0x"), it.span_id.removeprefix("0x")) for it in contexts)
    note_events(span, ((event.name, event.attributes or {}) for event in given.events or ()))
    return span
