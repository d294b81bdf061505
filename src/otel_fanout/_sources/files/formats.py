"""Tells the formats of trace files apart, and calls the reader of each."""

import re
from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

from ..._model.span import Span
from ..traces import Item, Partial, TraceError


class UnknownFormatError(TraceError):
    def __init__(self) -> None:
        super().__init__(
            "holds no spans in a known format: OTLP as JSON or protobuf, the JSON of Jaeger, Langfuse, MLflow or "
            "Phoenix, or the output of Python's ConsoleSpanExporter"
        )


class Format(NamedTuple):
    module: str
    function: str = "read"
    lists: tuple[str, ...] = ()
    """The keys of a JSON document that lead to lists whose items can be read apart from each other."""

    def read(self, content: bytes) -> Iterator[Item]:
        # Each reader is imported when it is needed, which keeps the command's start quick.
        items: Iterator[Item] = getattr(import_module(f"{__package__}.{self.module}"), self.function)(content)
        return items


PROTOBUF, CONSOLE = Format("otlp_protobuf", "read_file"), Format("console")
_LANGFUSE, _MLFLOW = Format("langfuse", lists=("data",)), Format("mlflow", lists=("traces",))
_OTLP_LISTS = (
    *("trace", "result", "batches", "instrumentationLibrarySpans"),
    *("resourceSpans", "scopeSpans", "spans", "resourceLogs", "scopeLogs", "logRecords"),
    *("resource_spans", "scope_spans", "resource_logs", "scope_logs", "log_records"),
)
_OTLP = Format("otlp_json", "read_file", _OTLP_LISTS)

# The first of these keys in the content decides its format.
_BY_KEY = {
    **dict.fromkeys((b"resourceSpans", b"resourceMetrics", b"resourceLogs", b"scopeSpans", b"scopeLogs"), _OTLP),
    **dict.fromkeys((b"batches", b"instrumentationLibrarySpans"), _OTLP),
    **dict.fromkeys((b"resource_spans", b"scope_spans", b"resource_logs"), Format("phoenix", "read_otlp", _OTLP_LISTS)),
    b"start_time_unix_nano": Format("phoenix", "read_otlp_page", ("data",)),
    b"span_kind": Format("phoenix", lists=("data",)),
    **dict.fromkeys((b"parentObservationId", b"parent_observation_id"), _LANGFUSE),
    **dict.fromkeys((b"trace_info", b"mlflow.traceRequestId"), _MLFLOW),
    b"operationName": Format("jaeger", lists=("data",)),
}
_KEY = re.compile(rb'"(%b)"\s*:' % b"|".join(map(re.escape, _BY_KEY)))
# These are known by how they open, since the keys further on may be those of another format or of the application.
_BY_OPENING = (
    (rb'"trace"\s*:\s*\{\s*"id"|"id"\s*:\s*"[^"]*"\s*,\s*"timestamp"', _LANGFUSE),
    (
        rb'"info"\s*:\s*\{\s*"(?:trace_id|request_id)"|(?:"data"\s*:\s*\{\s*)?"spans"\s*:\s*\[(?=.*?"mlflow\.\w+"\s*:)',
        _MLFLOW,
    ),
)
# The console's ids begin with `0x`. Monocle may leave that out, and then `kind` follows the context.
_CONSOLE = re.compile(rb'"span_id": ?"(?:0x|[0-9a-f]{16}",\s*"trace_state": ?"[^"]*"\s*\},\s*"kind")')
_NO_SPANS = re.compile(rb'\s*(\{\s*("(data|traces)"\s*:\s*\[\s*\].*)?\}|\[\s*\])?\s*', re.DOTALL)


def format_of(content: bytes) -> Format | None:
    """The format of UTF-8 or protobuf content, going by any part of it that holds a span."""
    # A protobuf message and a text can both begin with a newline, but a text has no 0x12.
    if content.startswith(b"\n") and re.search(rb"[\x00-\x08\x12]", content[:4096]):
        return PROTOBUF
    for opening, format in _BY_OPENING:
        if re.match(rb"\s*(?:\[\s*)?\{\s*(?:%b)" % opening, content, re.DOTALL):
            return format
    # The console goes before the keys, since what else a program prints may look like anything.
    if _CONSOLE.search(content):
        return CONSOLE
    return _BY_KEY[found[1]] if (found := _KEY.search(content)) else None


def read_content(content: bytes) -> Iterator[Item]:
    if (format := format_of(content)) is not None:
        return format.read(content)
    if len(content) <= 4096 and _NO_SPANS.fullmatch(content):
        return iter(())
    raise UnknownFormatError


def read_answer(content: bytes) -> Iterator[Span | Partial]:
    """Read one answer of a backend's API. Its cursor is ignored, since the caller asks for the next page."""
    return (item for item in read_content(content) if isinstance(item, Span | Partial))
