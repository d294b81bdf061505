"""One OTLP protobuf message."""

from collections.abc import Iterable, Iterator
from typing import Any

from .._dialects.events import EVENT_NAMES
from .._dialects.reading import host_of
from .._extras import require
from .._model import limits
from .._model.span import Span
from .otlp_json import IS_REMOTE
from .traces import TraceError, note_events, too_many_spans

_ERROR = 2


def read(content: bytes) -> Iterator[Span]:
    messages = require("opentelemetry.proto.trace.v1.trace_pb2", "reading protobuf")
    try:
        data = messages.TracesData.FromString(content)
    except require("google.protobuf.message", "reading protobuf").DecodeError:
        raise TraceError("not a valid OTLP protobuf message; it may be cut short") from None
    if sum(len(scoped.spans) for part in data.resource_spans for scoped in part.scope_spans) > limits.INPUT_SPANS:
        raise too_many_spans()
    for part in data.resource_spans:
        host = host_of(_attributes(part.resource.attributes))
        for scoped in part.scope_spans:
            scope = scoped.scope.name
            for given in scoped.spans:
                trace, id, above = given.trace_id, given.span_id, given.parent_span_id
                if len(trace) != 16 or len(id) != 8 or len(above) not in (0, 8):
                    raise TraceError(f"span {id.hex():.32}: an id is malformed; a trace's has 16 bytes and a span's 8")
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
                )
                if events := given.events:
                    note_events(
                        span, ((it.name, _attributes(it.attributes)) for it in events if it.name in EVENT_NAMES)
                    )
                yield span


def _attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _plain(value) for pair in pairs}


def _plain(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_plain(each) for each in value.array_value.values]
    return getattr(value, kind) if kind in ("string_value", "bool_value", "int_value", "double_value") else None
