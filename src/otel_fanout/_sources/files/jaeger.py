"""What Jaeger's page downloads: `{"data": [trace]}`, or a bare trace. Times are microseconds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from ..._dialects.resources import SERVICE_NAME, Origin, origin_of
from ..._model.span import Span
from ..._model.values import read_boolean, read_integer
from ..traces import Partial, note_events, read_id
from .documents import at, decode_all, refuse_unknown_documents
from .otlp_json import cut_by_jaeger, scope_in


class _Part(msgspec.Struct, gc=False):
    pass


class _Tag(_Part):
    key: str
    value: Any = None


class _Reference(_Part):
    spanID: str
    traceID: str = ""
    refType: str = "CHILD_OF"


class _Log(_Part):
    fields: list[_Tag] | None = None


class _Process(_Part):
    serviceName: str | None = None
    tags: list[_Tag] | None = None


class _Span(_Part):
    traceID: str
    spanID: str
    startTime: int
    duration: int
    operationName: str = ""
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    processID: str = ""
    warnings: Any = None


class _Trace(_Part):
    data: list[_Trace] | None = None
    spans: list[_Span] | None = None
    processes: dict[str, _Process] | None = None


_DOCUMENTS = msgspec.json.Decoder(_Trace | list[_Trace], strict=False)
_NO_ORIGIN = origin_of({})


def read(content: bytes) -> Iterator[Span | Partial]:
    documents = decode_all(content, _DOCUMENTS)
    if _Trace() in documents:
        refuse_unknown_documents(content, set(_Trace.__struct_fields__))
    traces = [trace for document in documents for trace in document.data or [document]]
    for number, trace in enumerate(traces, 1):
        origins = {id: _origin(process) for id, process in (trace.processes or {}).items()}
        with at(f"trace {number}"):
            spans = [_span(given, origins.get(given.processID, _NO_ORIGIN)) for given in trace.spans or ()]
        yield from spans
        for given, span in zip(trace.spans or (), spans, strict=True):
            if given.warnings:
                yield from cut_by_jaeger(span.trace, given.warnings)


def _span(given: _Span, origin: Origin) -> Span:
    tags = _tags(given.tags)
    # As in Jaeger itself, FOLLOWS_FROM within the trace names the parent where nothing else does.
    references = sorted(given.references or (), key=lambda each: each.refType != "CHILD_OF")
    above = [each.spanID for each in references if each.traceID in ("", given.traceID)]
    span = Span(
        _id(given.traceID, 16, "traceID"),
        _id(given.spanID, 8, "spanID"),
        (_id(above[0], 8, "the parent's spanID") or None) if above else None,
        given.operationName,
        scope_in(tags),
        given.startTime * 1000,
        (given.startTime + given.duration) * 1000,
        # If the span came in through Zipkin, its tag `error` holds the message.
        tags.get("otel.status_code") == "ERROR" or ("error" in tags and read_boolean(tags["error"]) is not False),
        tags,
        client=tags.get("span.kind") == "client",
        dropped=bool(read_integer(tags.get("otel.dropped_attributes_count"))),
        entry=tags.get("span.kind") in ("server", "consumer"),
        unset="otel.status_code" not in tags,
        **origin._asdict(),
    )
    if not above:
        span.links = tuple((_id(it.traceID, 16, "traceID"), _id(it.spanID, 8, "spanID")) for it in references)
    if given.logs:
        events = [_tags(log.fields) for log in given.logs]
        note_events(span, ((str(event.get("event")), event) for event in events))
    return span


def _origin(process: _Process) -> Origin:
    return origin_of({SERVICE_NAME: process.serviceName} | _tags(process.tags))


def _id(text: str, size: int, field: str) -> int:
    # Jaeger leaves out leading zeros.
    return read_id(text.zfill(2 * size) if text.isalnum() else text, size, field)


def _tags(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}
