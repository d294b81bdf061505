"""Phoenix's downloads and the spans of its REST API. They name neither a scope nor a resource."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ..._dialects.table import OPENINFERENCE_KIND
from ..._model.span import Span
from ..._model.text import parse_time
from ..traces import note_events, read_id
from . import otlp_json
from .documents import at, listed_in


class _Context(msgspec.Struct):
    trace_id: str
    span_id: str


class _Event(msgspec.Struct):
    name: str = ""
    attributes: dict[str, Any] | None = None


class _Span(msgspec.Struct):
    context: _Context
    start_time: str
    end_time: str | None = None
    name: str = ""
    parent_id: str | None = None
    span_kind: str = "UNKNOWN"
    status_code: str = "UNSET"
    attributes: dict[str, Any] | None = None
    events: list[_Event] | None = None


_decode_span = msgspec.json.Decoder(_Span).decode


def read(content: bytes) -> Iterator[Span]:
    """The answer of `/v1/projects/NAME/spans`, or its spans one a line, as in the JSONL download."""
    spans = []
    for number, raw in enumerate(listed_in(content, "data"), 1):
        with at(f"span {number} of the file"):
            spans.append(_span(_decode_span(raw)))
    return _with_clocks(spans)


def read_otlp(content: bytes) -> Iterator[Span]:
    """The OTLP download, which has the field names of the protobuf schema."""
    return _with_clocks(otlp_json.read(otlp_json.in_camel_case(content)))


def read_otlp_page(content: bytes) -> Iterator[Span]:
    """The answer of `/v1/projects/NAME/spans/otlpv1`."""
    return read_otlp(b'{"scope_spans":[{"spans":[%b]}]}' % b",".join(listed_in(content, "data")))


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
    )
    if given.span_kind != "UNKNOWN":
        span.attributes.setdefault(OPENINFERENCE_KIND, given.span_kind)
    note_events(span, ((event.name, event.attributes or {}) for event in given.events or ()))
    return span


def _with_clocks(spans: Iterable[Span]) -> Iterator[Span]:
    """Without a resource, a trace's clock is coarse if all of its spans start on a whole millisecond."""
    spans = list(spans)
    # Phoenix's nanoseconds have passed through a float.
    exact = {span.trace for span in spans if (span.start + 500) % 1_000_000 >= 1000}
    for span in spans:
        if span.coarse is None:
            span.coarse = span.trace not in exact
        yield span
