"""One OTLP protobuf message."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..._dialects.events import EVENT_NAMES
from ..._dialects.resources import origin_of
from ..._extras import require
from ..._model import limits
from ..._model.span import Span
from ..traces import Reject, TraceError, note_events, too_many_spans
from .otlp_json import CLIENT, CONSUMER, IS_REMOTE, SERVER

_UNSET, _ERROR = 0, 2


def read(content: bytes, reject: Reject | None = None) -> Iterator[Span]:
    messages = require("opentelemetry.proto.trace.v1.trace_pb2", "reading protobuf")
    try:
        data = messages.TracesData.FromString(content)
    except require("google.protobuf.message", "reading protobuf").DecodeError:
        raise TraceError("not a valid OTLP protobuf message; it may be cut short") from None
    if sum(len(scoped.spans) for part in data.resource_spans for scoped in part.scope_spans) > limits.INPUT_SPANS:
        raise too_many_spans()
    for part in data.resource_spans:
        resource = _attributes(part.resource.attributes)
        host, coarse, service, process = origin_of(resource)
        for scoped in part.scope_spans:
            scope = scoped.scope.name
            for given in scoped.spans:
                trace, id, above = given.trace_id, given.span_id, given.parent_span_id
                if len(trace) != 16 or len(id) != 8 or len(above) not in (0, 8):
                    error = TraceError(f"span {id.hex():.32}: an id is malformed; a trace's has 16 bytes, a span's 8")
                    if reject is None:
                        raise error
                    reject(int.from_bytes(trace, "big") if len(trace) == 16 else None, error)
                    continue
                span = Span(
                    int.from_bytes(trace, "big"),
                    int.from_bytes(id, "big"),
                    int.from_bytes(above, "big") or None,
                    given.name,
                    scope,
                    given.start_time_unix_nano,
                    given.end_time_unix_nano or None,
                    given.status.code == _ERROR,
                    _attributes(given.attributes),
                    host,
                    bool(given.flags & IS_REMOTE),
                    given.kind == CLIENT,
                    () if above else _links(given.links),
                    given.dropped_attributes_count > 0,
                    coarse,
                    given.status.code == _UNSET,
                    service,
                    process,
                    given.kind in (SERVER, CONSUMER),
                )
                if events := given.events:
                    note_events(
                        span, ((it.name, _attributes(it.attributes)) for it in events if it.name in EVENT_NAMES)
                    )
                yield span


def read_any_signal(content: bytes) -> Iterator[Span]:
    """The Collector writes logs and metrics to the same file, and nothing but their fields tells them from spans."""
    try:
        yield from read(content)
    except TraceError:
        if not _holds_logs_or_metrics(content):
            raise


def _holds_logs_or_metrics(content: bytes) -> bool:
    unreadable = require("google.protobuf.message", "reading protobuf").DecodeError
    with suppress(unreadable):
        data = require("opentelemetry.proto.logs.v1.logs_pb2", "reading protobuf").LogsData.FromString(content)
        logs = [log for part in data.resource_logs for scoped in part.scope_logs for log in scoped.log_records]
        if logs and all(log.time_unix_nano or log.observed_time_unix_nano for log in logs):
            return True
    with suppress(unreadable):
        data = require("opentelemetry.proto.metrics.v1.metrics_pb2", "reading protobuf").MetricsData.FromString(content)
        metrics = [it for part in data.resource_metrics for scoped in part.scope_metrics for it in scoped.metrics]
        return bool(metrics) and all(it.name[:1].isalpha() and it.WhichOneof("data") for it in metrics)
    return False


def _links(links: Iterable[Any]) -> tuple[tuple[int, int], ...]:
    return tuple((int.from_bytes(link.trace_id, "big"), int.from_bytes(link.span_id, "big")) for link in links)


def _attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(each) for each in value.array_value.values]
    return getattr(value, kind) if kind in ("string_value", "bool_value", "int_value", "double_value") else None
