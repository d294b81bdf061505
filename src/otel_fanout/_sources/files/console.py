"""The output of Python's ConsoleSpanExporter, also amid what else the program printed."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ..._dialects.resources import origin_of
from ..._model.span import Span
from ..._model.text import parse_time
from ..traces import TraceError, note_events, read_id, read_links
from .documents import at

# Only a span begins like this. Python's json, since the exporter writes NaN.
_SPAN_START = re.compile(r'\{\s*"name"\s*:\s*"(?:[^"\\\n]|\\.)*"\s*,\s*"context"')
# Between spans, these betray one that is damaged or in another format.
_REMAINS = re.compile(
    r'"parent_id"\s*:|^\{\s+"name"\s*:[^{}]*\Z|"(?:spanId|spanID)"\s*:.{0,999}"startTime(?:UnixNano)?"', re.MULTILINE
)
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


def read(content: bytes) -> Iterator[Span]:
    text = content.decode(errors="replace")
    position, line = 0, 1
    while True:
        found = _SPAN_START.search(text, position)
        if remains := _REMAINS.search(text, position, found.start() if found else len(text)):
            line += text.count("\n", position, remains.start())
            raise TraceError(f"line {line}: a span is damaged, or in another format; give each format its own file")
        if not found:
            return
        line += text.count("\n", position, found.start())
        with at(f"the span from line {line}"):
            data, position = _decode(text, found.start())
            span = _span(msgspec.convert(data, _Span))
        line += text.count("\n", found.start(), position)
        yield span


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
