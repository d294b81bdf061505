"""From the body of an OTLP request to its spans or log events, in bounded memory."""

import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from .._model import limits
from .._model.span import LogEvent, Span
from .._sources.files import otlp_json, otlp_protobuf
from .._sources.traces import Reject
from .protobuf_pieces import TooManyObjectsError, pieces

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

JSON, PROTOBUF = "application/json", "application/x-protobuf"


class Refusal(Exception):
    """The whole request is turned down."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """An HTTP status."""


def too_large(limit: str = f"{limits.REQUEST_BYTES // 2**20} MiB, decompressed") -> Refusal:
    return Refusal(413, f"the request is larger than {limit}; send smaller batches")


def _inflate(body: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    content = stream.decompress(body, most)
    if len(content) < most and (stream.unused_data or not stream.eof):
        raise EOFError
    return content


DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "identity": lambda body, most: body,
    "gzip": lambda body, most: gzip.GzipFile(fileobj=io.BytesIO(body)).read(most),
    "deflate": _inflate,
    "zstd": lambda body, most: zstd.ZstdFile(io.BytesIO(body)).read(most),
}
"""The decompressor for each `Content-Encoding`. Each takes a body, and the most bytes that it may return."""


class Payload(NamedTuple):
    """The body of one request. Its methods raise Refusal, or TraceError for a body that is not OTLP."""

    body: bytes
    content_type: str = PROTOBUF
    compression: str = "identity"

    def spans(self, reject: Reject) -> Iterator[Span]:
        reader = otlp_json if self.content_type == JSON else otlp_protobuf
        for piece in self._pieces(TracesData):
            yield from reader.read(piece, reject)

    def log_events(self) -> Iterator[LogEvent]:
        reader = otlp_json if self.content_type == JSON else otlp_protobuf
        for piece in self._pieces(LogsData):
            yield from reader.read_logs(piece)

    def _pieces(self, message: type[TracesData | LogsData]) -> Iterator[bytes]:
        content = self._decompressed()
        if self.content_type == JSON:
            # Three bytes can decode to a hundred, so the objects are counted first.
            if len(content) > limits.REQUEST_OBJECTS and sum(map(content.count, b"{[")) > limits.REQUEST_OBJECTS:
                raise too_large(f"{limits.REQUEST_OBJECTS:,} objects")
            yield content
            return
        try:
            yield from pieces(content, message.DESCRIPTOR)
        except TooManyObjectsError as error:
            raise too_large(str(error)) from None

    def _decompressed(self) -> bytes:
        try:
            content = DECOMPRESSORS[self.compression](self.body, limits.REQUEST_BYTES + 1)
        except (OSError, EOFError, zlib.error, zstd.ZstdError):
            raise Refusal(400, f"the body is no valid {self.compression}") from None
        if len(content) > limits.REQUEST_BYTES:
            raise too_large()
        return content
