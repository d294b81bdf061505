"""Spans and log events in OTLP/JSON, with the dialects of Tempo, Jaeger's API and the Java exporter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ..._dialects.events import EVENT_NAMES
from ..._dialects.logs import content_event_name, event_fields
from ..._dialects.resources import Origin, origin_of
from ..._model.span import LogEvent, Span
from ..._model.text import clip, printable
from ..traces import Partial, Reject, TraceError, note_events, read_id, read_links
from .documents import at, decode_all, explain, refuse_unknown_documents

IS_REMOTE = 0x200
_JAEGER_MARK = "internal.span.format"
SERVER, CLIENT, CONSUMER = 2, 3, 5
_UNSET_CODES = (None, 0, "0", "UNSET", "STATUS_CODE_UNSET")
_ERROR_CODES = (2, "2", "ERROR", "STATUS_CODE_ERROR")
# Tempo's v2 API gives this status to a trace that is over its size limit.
_PARTIAL = (1, "PARTIAL")
# Jaeger writes a warning into this attribute of the first span when it leaves out spans.
_JAEGER_WARNINGS = "@jaeger@warnings"
_CLIENT_KINDS = (CLIENT, "3", "CLIENT", "SPAN_KIND_CLIENT")
_ENTRY_KINDS = {SERVER, "2", "SERVER", "SPAN_KIND_SERVER", CONSUMER, "5", "CONSUMER", "SPAN_KIND_CONSUMER"}


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class _Array(_Part):
    values: list[_Value] | None = None


class _Pairs(_Part):
    values: list[_Pair] | None = None


class _Value(_Part):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | float | None = None  # JavaScript writes 1e+21
    double_value: float | None = None
    array_value: _Array | None = None
    kvlist_value: _Pairs | None = None
    bytes_value: str | None = None


class _Pair(_Part):
    key: str = ""
    value: _Value | None = None


class _Event(_Part):
    name: str | None = None
    attributes: msgspec.Raw = msgspec.Raw(b"null")


class _Status(_Part):
    code: int | str | None = None


class _Link(_Part):
    trace_id: str | None = None
    span_id: str | None = None


class _InTrace(_Part):
    trace_id: str


class _Span(_InTrace):
    span_id: str
    start_time_unix_nano: int
    end_time_unix_nano: int | None = None
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    flags: int | None = None
    dropped_attributes_count: int | None = None
    links: list[_Link] | None = None
    attributes: list[_Pair] | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _Named(_Part):
    name: str | None = None
    attributes: list[_Pair] | None = None


class _ScopeSpans(_Part):
    scope: _Named | None = None
    instrumentation_library: _Named | None = None
    # Each span stays undecoded until its turn, which keeps memory low and lets an error name its span.
    spans: list[msgspec.Raw] | None = None


class _Log(_Link):
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    event_name: str | None = None
    attributes: list[_Pair] | None = None
    body: msgspec.Raw = msgspec.Raw(b"null")


class _ScopeLogs(_Part):
    log_records: list[msgspec.Raw] | None = None


class _ResourceLogs(_Part):
    scope_logs: list[_ScopeLogs] | None = None


class _Document(_Part):
    """An export request, an API's envelope around one, or the part of one that belongs to a single resource."""

    resource_spans: list[_Document] | None = None
    batches: list[_Document] | None = None
    trace: _Document | None = None
    result: _Document | None = None
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None
    resource_logs: list[_ResourceLogs] | None = None
    scope_logs: list[_ScopeLogs] | None = None
    status: Any = None
    message: Any = None


# The decoders are not strict, because 64-bit integers come as strings or as numbers.
_DOCUMENTS = msgspec.json.Decoder(_Document | list[_Document], strict=False)
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode
_decode_pairs = msgspec.json.Decoder(list[_Pair] | None, strict=False).decode
_decode_log = msgspec.json.Decoder(_Log, strict=False).decode
_decode_value = msgspec.json.Decoder(_Value | None, strict=False).decode

_CAMEL_CASE = {
    f'"{snake}"'.encode(): f'"{camel}"'.encode()
    for part in (_Value, _Span, _Log, _ScopeLogs, _Document)
    for snake, camel in zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True)
    if snake != camel
}
_SNAKE_CASE = re.compile(rb"(?:%b)(?=\s*:)" % b"|".join(_CAMEL_CASE))


def read(content: bytes, reject: Reject | None = None) -> Iterator[Span]:
    """The spans of one request."""
    return (span for _, span in _spans(decode_all(content, _DOCUMENTS), reject))


def read_logs(content: bytes) -> Iterator[LogEvent]:
    """The log events of one request that hold content of a span."""
    return _log_events(decode_all(content, _DOCUMENTS))


def read_file(content: bytes) -> Iterator[Span | LogEvent | Partial]:
    documents = decode_all(content, _DOCUMENTS)
    if any(_Document(status=each.status, message=each.message) == each for each in documents):
        known = {*_Document.__struct_encode_fields__, "resourceMetrics", "scopeMetrics"} - {"status", "message"}
        refuse_unknown_documents(content, known)
    for document, span in _spans(documents, None):
        yield span
        if document.status in _PARTIAL:
            said = printable(clip(str(document.message or "no reason is given"), 200))
            yield Partial(span.trace, f"Tempo says that the trace is partial ({said})")
        if _JAEGER_WARNINGS in span.attributes:
            yield from cut_by_jaeger(span.trace, span.attributes[_JAEGER_WARNINGS])
    yield from _log_events(documents)


def read_bare_spans(spans: list[msgspec.Raw]) -> list[Span]:
    """Read spans that have no resource or scope around them, and the field names of the protobuf schema."""
    return list(read(in_camel_case(b'{"scopeSpans":[{"spans":[%b]}]}' % b",".join(spans))))


def scope_in(attributes: dict[str, Any]) -> str:
    """Jaeger keeps the instrumentation scope among a span's attributes."""
    return str(attributes.get("otel.scope.name") or attributes.get("otel.library.name") or "")


def cut_by_jaeger(trace: int, warnings: object) -> Iterator[Partial]:
    if found := re.search(r"trace has more than \d{1,19} spans", str(warnings)):
        yield Partial(trace, f"Jaeger left out spans, because the {found[0]}; raise its max_trace_size")


def _spans(documents: list[_Document], reject: Reject | None) -> Iterator[tuple[_Document, Span]]:
    trace_ids: dict[str, int] = {}
    count = 0
    for number, document in enumerate(documents, 1):
        for origin, scope, spans in _scopes(document):
            for raw in spans:
                count += 1
                try:
                    yield document, _span(_decode_span(raw), scope, origin, trace_ids)
                except (ValueError, msgspec.DecodeError) as error:
                    if reject is None:
                        with at(f"document {number}, span {count}"):
                            raise
                    reject(_trace_of(raw), TraceError(f"span {count}: {explain(error)}"))


def _scopes(document: _Document) -> Iterator[tuple[Origin, str, list[msgspec.Raw]]]:
    """The spans of each instrumentation scope, with their origin and the scope's name."""
    document = document.trace or document.result or document
    for part in document.resource_spans or document.batches or [document]:
        origin = origin_of(_attributes(part.resource.attributes) if part.resource else {})
        for scoped in part.scope_spans or part.instrumentation_library_spans or ():
            named = scoped.scope or scoped.instrumentation_library
            yield origin, (named.name if named else None) or "", scoped.spans or []


def _log_events(documents: list[_Document]) -> Iterator[LogEvent]:
    parts = (part for document in documents for part in document.resource_logs or [_ResourceLogs(document.scope_logs)])
    records = (raw for part in parts for scoped in part.scope_logs or () for raw in scoped.log_records or ())
    for number, raw in enumerate(records, 1):
        # Most log records are the application's own, and need not be decoded.
        if b"gen_ai." in bytes(raw):
            with at(f"log record {number}"):
                event = _log_event(_decode_log(raw))
            if event is not None:
                yield event


def _log_event(given: _Log) -> LogEvent | None:
    attributes = _attributes(given.attributes)
    name = content_event_name(given.event_name, attributes)
    if not (name and given.trace_id and given.span_id):
        return None
    return LogEvent(
        read_id(given.trace_id, 16, "traceId"),
        read_id(given.span_id, 8, "spanId"),
        name,
        given.time_unix_nano or given.observed_time_unix_nano or 0,
        event_fields(attributes, _plain(_decode_value(given.body))),
    )


def _trace_of(span: msgspec.Raw) -> int | None:
    try:
        return read_id(msgspec.json.decode(span, type=_InTrace).trace_id, 16, "traceId")
    except (ValueError, msgspec.DecodeError):
        return None


def in_camel_case(content: bytes) -> bytes:
    """Rename the fields of content that spells them as the protobuf schema does."""
    # Inside a string the quotes would be escaped, so only a field's name can match.
    return _SNAKE_CASE.sub(lambda found: _CAMEL_CASE[found[0]], content)


def _span(given: _Span, scope: str, origin: Origin, trace_ids: dict[str, int]) -> Span:
    trace = trace_ids.get(given.trace_id)
    if trace is None:
        trace = trace_ids[given.trace_id] = read_id(given.trace_id, 16, "traceId")
    above = given.parent_span_id
    attributes = _attributes(given.attributes)
    # The early versions of Jaeger's api_v3 leave the status among the attributes.
    code = given.status.code if given.status else attributes.get("otel.status_code")
    code = code.upper() if isinstance(code, str) else code if isinstance(code, int) else None
    span = Span(
        trace,
        read_id(given.span_id, 8, "spanId"),
        (read_id(above, 8, "parentSpanId") or None) if above else None,
        given.name or "",
        scope or scope_in(attributes),
        given.start_time_unix_nano,
        given.end_time_unix_nano or (0 if given.end_time_unix_nano == given.start_time_unix_nano else None),
        code in _ERROR_CODES,
        attributes,
        origin.host,
        bool(given.flags and given.flags & IS_REMOTE),
        given.kind in _CLIENT_KINDS,
        (),
        bool(given.dropped_attributes_count),
        origin.coarse,
        code in _UNSET_CODES,
        origin.service,
        origin.process,
        given.kind in _ENTRY_KINDS,
    )
    if given.links and span.parent_id is None:
        span.links = read_links((link.trace_id or "", link.span_id or "") for link in given.links)
    if given.events and _JAEGER_MARK in attributes:
        note_events(span, map(_jaeger_event, given.events))
    elif given.events:
        events = (event for event in given.events if event.name in EVENT_NAMES)
        note_events(span, ((event.name or "", _attributes(_decode_pairs(event.attributes))) for event in events))
    return span


def _jaeger_event(given: _Event) -> tuple[str, dict[str, Any]]:
    """The early versions of Jaeger's api_v3 leave an event's name in `event`, and put its `message` in its place."""
    attributes = _attributes(_decode_pairs(given.attributes))
    if "event" not in attributes:
        return given.name or "", attributes
    return str(attributes.pop("event")), ({"message": given.name} if given.name else {}) | attributes


def _attributes(pairs: list[_Pair] | None) -> dict[str, Any]:
    return {pair.key: value.string_value or _plain(value) for pair in pairs or () if (value := pair.value) is not None}


def _plain(value: _Value | None) -> Any:
    """The value as JSON data. Bytes stay in base64."""
    if value is None:
        return None
    for scalar in (value.int_value, value.bool_value, value.string_value, value.double_value, value.bytes_value):
        if scalar is not None:
            return scalar
    if value.kvlist_value is not None:
        return {pair.key: _plain(pair.value) for pair in value.kvlist_value.values or ()}
    return None if value.array_value is None else [_plain(each) for each in value.array_value.values or ()]
