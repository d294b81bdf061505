"""MLflow's traces, as `Trace.to_json()` and its page save them, and as its API answers with them.

MLflow has spelled a span in three ways. Version 2 has a `context`, version 3 has the fields of OTLP with a plain object
for the attributes, and the API has OTLP itself. In the first two, each attribute's value is JSON text.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from ..._dialects.payloads import as_data
from ..._dialects.table import KIND_KEYS
from ..._model.span import Span
from ..._model.values import read_integer
from ..traces import Partial, TraceError, note_events, read_id, read_links
from . import otlp_json
from .documents import as_attribute, at, decode_all, refuse_unknown_documents

_OWN_PREFIX = "mlflow."
_SPAN_TYPE, _SIZE_STATS = "mlflow.spanType", "mlflow.trace.sizeStats"


class _Ids(msgspec.Struct):
    trace_id: str = ""
    span_id: str = ""


class _Event(msgspec.Struct):
    name: str | None = None
    attributes: dict[str, Any] | None = None


class _Status(msgspec.Struct):
    code: str | None = None


class _Span(_Ids):
    name: str | None = None
    parent_span_id: str | None = None
    kind: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None
    attributes: dict[str, Any] | None = None
    events: list[_Event] | None = None
    links: list[_Ids] | None = None
    # The remaining fields are those of version 2.
    context: _Ids | None = None
    parent_id: str | None = None
    start_time: int | None = None
    end_time: int | None = None
    status_code: str | None = None


class _Spelling(msgspec.Struct):
    """As much of a span as shows whether it is in OTLP."""

    attributes: list[msgspec.Raw] | dict[str, msgspec.Raw] | None = None


class _Info(msgspec.Struct):
    trace_metadata: dict[str, Any] | None = None


class _Trace(msgspec.Struct):
    """A trace, or an envelope around one or several."""

    info: _Info | None = None
    trace_info: _Info | None = None
    spans: list[msgspec.Raw] | None = None
    data: _Trace | None = None
    trace: _Trace | None = None
    traces: list[_Trace] | None = None


_DOCUMENTS = msgspec.json.Decoder(_Trace | list[_Trace])
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode
_decode_spelling = msgspec.json.Decoder(_Spelling).decode


def read(content: bytes) -> Iterator[Span | Partial]:
    documents = decode_all(content, _DOCUMENTS)
    if _Trace() in documents:
        refuse_unknown_documents(content, set(_Trace.__struct_fields__))
    traces = [trace for document in documents for trace in document.traces or [document.trace or document]]
    for number, trace in enumerate(traces, 1):
        with at(f"trace {number}"):
            spans = _spans((trace.data or trace).spans or [])
        yield from spans
        if spans and (stored := _stored_spans(trace.info or trace.trace_info)) > len(spans):
            yield Partial(
                spans[0].trace, f"MLflow counts {stored:,} spans in the trace, and the input has {len(spans):,}"
            )


def _stored_spans(info: _Info | None) -> int:
    statistics = as_data(info.trace_metadata.get(_SIZE_STATS)) if info and info.trace_metadata else None
    return read_integer(statistics.get("num_spans")) or 0 if isinstance(statistics, dict) else 0


def _spans(items: list[msgspec.Raw]) -> list[Span]:
    if not any(isinstance(_decode_spelling(raw).attributes, list) for raw in items):
        return [_span(_decode_span(raw)) for raw in items]
    spans = otlp_json.read_bare_spans(items)
    for span in spans:
        span.attributes = {key: as_attribute(key, value) for key, value in span.attributes.items() if value is not None}
        span.resource_lost = True
        # The API decodes the type, whose JSON text is what marks a span of MLflow's own tracing. A span that says
        # what it is in another way came in over OTLP, and the server has only added the type.
        if _SPAN_TYPE in span.attributes and KIND_KEYS.isdisjoint(span.attributes):
            span.attributes[_SPAN_TYPE] = json.dumps(as_data(str(span.attributes[_SPAN_TYPE])) or "")
    return spans


def _span(given: _Span) -> Span:
    ids, parent = given.context or given, given.parent_span_id or given.parent_id
    start = given.start_time if given.start_time_unix_nano is None else given.start_time_unix_nano
    if start is None:
        raise TraceError("a span has no start time")
    status = (given.status.code if given.status else given.status_code) or "UNSET"
    values = {key: _value(key, text) for key, text in (given.attributes or {}).items()}
    span = Span(
        read_id(_bare(ids.trace_id), 16, "trace_id"),
        read_id(_bare(ids.span_id), 8, "span_id"),
        (read_id(_bare(parent), 8, "the parent's id") or None) if parent else None,
        given.name or "",
        "",
        start,
        given.end_time_unix_nano or given.end_time or None,
        status.endswith("ERROR"),
        {key: value for key, value in values.items() if value is not None},
        client=given.kind == "SPAN_KIND_CLIENT",
        coarse=None,
        unset=status.endswith("UNSET"),
        entry=given.kind in ("SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER"),
        resource_lost=True,
    )
    if given.links and span.parent_id is None:
        span.links = read_links((_bare(link.trace_id), _bare(link.span_id)) for link in given.links)
    note_events(span, ((event.name or "", event.attributes or {}) for event in given.events or ()))
    return span


def _bare(id: str) -> str:
    """Besides base64, MLflow writes an id as `0xHEX`, `tr-HEX` or `trace:/LOCATION/HEX`."""
    if id.startswith("trace:/"):
        id = id.rpartition("/")[2]
    # Base64 can begin with `0x` too, but it ends with `=`.
    return id if id.endswith("=") else id.removeprefix("0x").removeprefix("tr-")


def _value(key: str, text: object) -> object:
    """The value that the attribute was given. Objects, lists and MLflow's own attributes stay JSON text."""
    if not isinstance(text, str) or key.startswith(_OWN_PREFIX) or text.startswith(("{", "[")):
        return text
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text)
    return text
