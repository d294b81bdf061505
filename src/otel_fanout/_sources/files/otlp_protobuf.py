"""Spans and log events in one OTLP protobuf message."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..._dialects.events import EVENT_NAMES
from ..._dialects.logs import content_event_name, event_fields
from ..._dialects.resources import Origin, origin_of
from ..._extras import require
from ..._model import limits
from ..._model.span import LogEvent, Span
from ..traces import Reject, TraceError, invalid_protobuf, note_events, too_many_spans
from .otlp_json import CLIENT, CONSUMER, IS_REMOTE, SERVER

_UNSET, _ERROR = 0, 2


def read(content: bytes, reject: Reject | None = None) -> Iterator[Span]:
    """The spans of one request."""
    data = _parse(content, "trace", "TracesData")
    if sum(len(scoped.spans) for part in data.resource_spans for scoped in part.scope_spans) > limits.LOADED_SPANS:
        raise too_many_spans()
    for part in data.resource_spans:
        origin = origin_of(_attributes(part.resource.attributes))
        for scoped in part.scope_spans:
            scope = scoped.scope.name
            for given in scoped.spans:
                try:
                    yield _span(given, scope, origin)
                except TraceError as error:
                    if reject is None:
                        raise
                    reject(int.from_bytes(given.trace_id, "big") if len(given.trace_id) == 16 else None, error)


def read_logs(content: bytes) -> Iterator[LogEvent]:
    """The log events of one request that hold content of a span."""
    return _log_events(_log_records(content))


def read_file(content: bytes) -> Iterator[Span | LogEvent]:
    """The Collector writes logs and metrics to the same file, and nothing but their fields tells them from spans."""
    try:
        yield from read(content)
    except TraceError:
        if records := _plausible_logs(content):
            yield from _log_events(records)
        elif not _holds_metrics(content):
            raise


def _parse(content: bytes, signal: str, message: str) -> Any:
    messages = require(f"opentelemetry.proto.{signal}.v1.{signal}_pb2", "reading protobuf")
    try:
        return getattr(messages, message).FromString(content)
    except require("google.protobuf.message", "reading protobuf").DecodeError:
        raise invalid_protobuf() from None


def _span(given: Any, scope: str, origin: Origin) -> Span:
    trace, id, parent = given.trace_id, given.span_id, given.parent_span_id
    if len(trace) != 16 or len(id) != 8 or len(parent) not in (0, 8):
        raise TraceError(f"span {id.hex():.32}: an id is malformed; a trace's has 16 bytes, a span's 8")
    code, kind = given.status.code, given.kind
    span = Span(
        int.from_bytes(trace, "big"),
        int.from_bytes(id, "big"),
        int.from_bytes(parent, "big") or None,
        given.name,
        scope,
        given.start_time_unix_nano,
        given.end_time_unix_nano or None,
        code == _ERROR,
        _attributes(given.attributes),
        origin.host,
        bool(given.flags & IS_REMOTE),
        kind == CLIENT,
        () if parent else _links(given.links),
        given.dropped_attributes_count > 0,
        origin.coarse,
        code == _UNSET,
        origin.service,
        origin.process,
        kind in (SERVER, CONSUMER),
    )
    if events := given.events:
        note_events(span, ((each.name, _attributes(each.attributes)) for each in events if each.name in EVENT_NAMES))
    return span


def _log_records(content: bytes) -> list[Any]:
    parts = _parse(content, "logs", "LogsData").resource_logs
    return [record for part in parts for scoped in part.scope_logs for record in scoped.log_records]


def _log_events(records: list[Any]) -> Iterator[LogEvent]:
    for record in records:
        if len(record.trace_id) != 16 or len(record.span_id) != 8:
            continue
        attributes = _attributes(record.attributes)
        # Old releases of opentelemetry-proto have no such field.
        if name := content_event_name(getattr(record, "event_name", None), attributes):
            yield LogEvent(
                int.from_bytes(record.trace_id, "big"),
                int.from_bytes(record.span_id, "big"),
                name,
                record.time_unix_nano or record.observed_time_unix_nano,
                event_fields(attributes, _plain(record.body)),
            )


def _plausible_logs(content: bytes) -> list[Any]:
    """Spans and metrics can be parsed as log records too, but those have no time."""
    with suppress(TraceError):
        records = _log_records(content)
        if all(record.time_unix_nano or record.observed_time_unix_nano for record in records):
            return records
    return []


def _holds_metrics(content: bytes) -> bool:
    with suppress(TraceError):
        parts = _parse(content, "metrics", "MetricsData").resource_metrics
        metrics = [metric for part in parts for scoped in part.scope_metrics for metric in scoped.metrics]
        return bool(metrics) and all(metric.name[:1].isalpha() and metric.WhichOneof("data") for metric in metrics)
    return False


def _links(links: Iterable[Any]) -> tuple[tuple[int, int], ...]:
    return tuple((int.from_bytes(link.trace_id, "big"), int.from_bytes(link.span_id, "big")) for link in links)


def _attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: Any) -> Any:
    """The value as JSON data. Bytes are in base64, as OTLP/JSON has them."""
    kind = value.WhichOneof("value")
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return b64encode(value.bytes_value).decode()
    if kind == "array_value":
        return [_plain(each) for each in value.array_value.values]
    return getattr(value, kind) if kind in ("string_value", "bool_value", "int_value", "double_value") else None
