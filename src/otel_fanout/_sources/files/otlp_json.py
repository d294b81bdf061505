"""OTLP/JSON, with the dialects of Tempo, Jaeger's API and the Java exporter."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ..._dialects.events import EVENT_NAMES
from ..._dialects.resources import Origin, origin_of
from ..._model.span import Span
from ..traces import Reject, TraceError, note_events, read_id, read_links
from .documents import at, decode_all, explain, refuse_strangers

IS_REMOTE = 0x200
SERVER, CLIENT, CONSUMER = 2, 3, 5
_OK_CODES = (1, "1", "OK", "STATUS_CODE_OK")
_CLIENT_KINDS = (CLIENT, "3", "CLIENT", "SPAN_KIND_CLIENT")
_ENTRY_KINDS = {SERVER, "2", "SERVER", "SPAN_KIND_SERVER", CONSUMER, "5", "CONSUMER", "SPAN_KIND_CONSUMER"}


class _Part(msgspec.Struct, rename="camel", gc=False):
    pass


class _Array(_Part):
    values: list[_Value] | None = None


class _Value(_Part):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | float | None = None  # JavaScript writes 1e+21
    double_value: float | None = None
    array_value: _Array | None = None


class _Pair(_Part):
    key: str = ""
    value: _Value | None = None


class _Event(_Part):
    name: str = ""
    attributes: msgspec.Raw = msgspec.Raw(b"null")


class _Status(_Part):
    code: int | str | None = None


class _Link(_Part):
    trace_id: str = ""
    span_id: str = ""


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
    # Left undecoded until their turn, which keeps memory low and lets an error name its span.
    spans: list[msgspec.Raw] | None = None


class _Document(_Part):
    """A request, an envelope around one, or one resource's part of it."""

    resource_spans: list[_Document] | None = None
    batches: list[_Document] | None = None
    trace: _Document | None = None
    result: _Document | None = None
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None
    instrumentation_library_spans: list[_ScopeSpans] | None = None


# Not strict: 64-bit integers come as strings or as numbers.
_DOCUMENTS = msgspec.json.Decoder(_Document | list[_Document], strict=False)
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode
_decode_pairs = msgspec.json.Decoder(list[_Pair] | None, strict=False).decode
_FAILED: dict[object, bool] = {None: False} | {
    code: name == "ERROR"
    for number, name in enumerate(("UNSET", "OK", "ERROR"))
    for code in (number, str(number), name, f"STATUS_CODE_{name}")
}


_CAMEL_CASE = {
    f'"{snake}"'.encode(): f'"{camel}"'.encode()
    for part in (_Value, _Span, _ScopeSpans, _Document)
    for snake, camel in zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True)
    if snake != camel
}
_SNAKE_CASE = re.compile(rb"(?:%b)(?=\s*:)" % b"|".join(_CAMEL_CASE))


def read(content: bytes, reject: Reject | None = None) -> Iterator[Span]:
    trace_ids: dict[str, int] = {}
    count = 0
    documents = decode_all(content, _DOCUMENTS)
    if _Document() in documents:
        refuse_strangers(content, {*_Document.__struct_encode_fields__, "resourceMetrics", "resourceLogs"})
    for number, document in enumerate(documents, 1):
        for part in _resources(document):
            resource = _attributes(part.resource.attributes) if part.resource else {}
            origin = origin_of(resource)
            for scoped in part.scope_spans or part.instrumentation_library_spans or ():
                named = scoped.scope or scoped.instrumentation_library
                scope = (named.name if named else None) or ""
                for raw in scoped.spans or ():
                    count += 1
                    try:
                        yield _span(_decode_span(raw), scope, origin, trace_ids)
                    except (ValueError, msgspec.DecodeError) as error:
                        if reject is None:
                            with at(f"document {number}, span {count} of the file"):
                                raise
                        reject(_trace_of(raw), TraceError(f"span {count}: {explain(error)}"))


def _trace_of(span: msgspec.Raw) -> int | None:
    try:
        return read_id(msgspec.json.decode(span, type=_InTrace).trace_id, 16, "traceId")
    except (ValueError, msgspec.DecodeError):
        return None


def in_camel_case(content: bytes) -> bytes:
    """For content that has the field names of the protobuf schema."""
    # Inside a string the quotes would be escaped, so only a field's name can match.
    return _SNAKE_CASE.sub(lambda found: _CAMEL_CASE[found[0]], content)


def _resources(document: _Document) -> Iterator[_Document]:
    if inner := document.trace or document.result:
        document = inner
    return iter(document.resource_spans or document.batches or [document])


def _span(given: _Span, scope: str, origin: Origin, trace_ids: dict[str, int]) -> Span:
    trace = trace_ids.get(given.trace_id)
    if trace is None:
        trace = trace_ids[given.trace_id] = read_id(given.trace_id, 16, "traceId")
    above = given.parent_span_id
    code = given.status.code if given.status else None
    failed = _FAILED.get(code)
    if failed is None and (failed := _FAILED.get(str(code).upper())) is None:
        raise TraceError(f"the status code {code!r:.40} is none of 0, 1, 2 and their names")
    span = Span(
        trace,
        read_id(given.span_id, 8, "spanId"),
        (read_id(above, 8, "parentSpanId") or None) if above else None,
        given.name or "",
        scope,
        given.start_time_unix_nano,
        given.end_time_unix_nano or (0 if given.end_time_unix_nano == given.start_time_unix_nano else None),
        failed,
        _attributes(given.attributes),
        origin.host,
        bool(given.flags and given.flags & IS_REMOTE),
        given.kind in _CLIENT_KINDS,
        (),
        bool(given.dropped_attributes_count),
        origin.coarse,
        not failed and code not in _OK_CODES,
        origin.service,
        origin.process,
        given.kind in _ENTRY_KINDS,
    )
    if given.links and span.parent_id is None:
        span.links = read_links((link.trace_id, link.span_id) for link in given.links)
    if given.events:
        note_events(
            span,
            ((it.name, _attributes(_decode_pairs(it.attributes))) for it in given.events if it.name in EVENT_NAMES),
        )
    return span


def _attributes(pairs: list[_Pair] | None) -> dict[str, Any]:
    return {pair.key: value.string_value or _plain(value) for pair in pairs or () if (value := pair.value) is not None}


def _plain(value: _Value) -> Any:
    for scalar in (value.bool_value, value.int_value, value.string_value, value.double_value):
        if scalar is not None:
            return scalar
    return None if value.array_value is None else [_plain(each) for each in value.array_value.values or ()]
