"""Phoenix's downloads and the spans of its REST API. They name neither a scope nor a resource."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

import msgspec

from ..._dialects.table import OPENINFERENCE_KIND
from ..._model.span import Span
from ..._model.text import parse_time
from ..paging import Page
from ..traces import Item, note_events, read_id
from . import otlp_json
from .documents import Fields, at, field_of, listed_in


class _Context(msgspec.Struct):
    trace_id: str
    span_id: str


class _Event(msgspec.Struct):
    name: str | None = None
    attributes: dict[str, Any] | None = None


class _Span(msgspec.Struct):
    context: _Context
    start_time: str
    id: Any = None
    end_time: str | None = None
    name: str = ""
    parent_id: str | None = None
    span_kind: str = "UNKNOWN"
    status_code: str = "UNSET"
    attributes: dict[str, Any] | None = None
    events: list[_Event] | None = None


_decode_span = msgspec.json.Decoder(_Span).decode
# Phoenix's own id of a span is `Span:` and a row number, in base64.
_SPAN_ID_PREFIX = "U3Bhbj"


def read(content: bytes) -> Iterator[Span | Page]:
    """Read the answer of `/v1/projects/NAME/spans`, or its spans one a line, as in the JSONL download."""
    numbers = count(1)
    for fields, items in listed_in(content, "data"):
        spans = []
        for raw in items:
            with at(f"span {next(numbers)}"):
                spans.append(_span(_decode_span(raw)))
        yield from spans
        if fields:
            yield _page(fields, spans, _decode_span(items[0]).id if items else None)


def read_otlp(content: bytes) -> Iterator[Item]:
    """Read the OTLP download, which has the field names of the protobuf schema."""
    for item in otlp_json.read_file(otlp_json.in_camel_case(content)):
        # A span that names its SDK is from another source that writes these field names.
        yield _restored(item) if isinstance(item, Span) and item.coarse is None else item


def read_otlp_page(content: bytes) -> Iterator[Span | Page]:
    """Read the answer of `/v1/projects/NAME/spans/otlpv1`."""
    for fields, items in listed_in(content, "data"):
        spans = list(map(_restored, otlp_json.read_bare_spans(items)))
        yield from spans
        if fields:
            yield _page(fields, spans, None)


def _restored(span: Span) -> Span:
    """Phoenix keeps microseconds, and makes nanoseconds of them through a float, which is a little off."""
    span.start = round(span.start, -3)
    span.end = None if span.end is None else round(span.end, -3)
    span.resource_lost = True
    return span


def _page(fields: Fields, spans: list[Span], first_id: object) -> Page:
    """In the default order, a page's cursor is the id of its first span. Other orders have cursors of their own."""
    next_cursor = str(field_of(fields, "next_cursor") or "") or None
    has_place = isinstance(first_id, str) and (next_cursor is None or next_cursor.startswith(_SPAN_ID_PREFIX))
    return Page("Phoenix", str(first_id) if has_place else None, next_cursor, frozenset(span.trace for span in spans))


def _span(given: _Span) -> Span:
    span = Span(
        read_id(given.context.trace_id, 16, "trace_id"),
        read_id(given.context.span_id, 8, "span_id"),
        (read_id(given.parent_id, 8, "parent_id") or None) if given.parent_id else None,
        given.name,
        "",
        parse_time(given.start_time),
        parse_time(given.end_time) if given.end_time else None,
        given.status_code == "ERROR",
        given.attributes or {},
        coarse=None,
        unset=given.status_code == "UNSET",
        resource_lost=True,
    )
    if given.span_kind != "UNKNOWN":
        span.attributes.setdefault(OPENINFERENCE_KIND, given.span_kind)
    note_events(span, ((event.name or "", event.attributes or {}) for event in given.events or ()))
    return span
