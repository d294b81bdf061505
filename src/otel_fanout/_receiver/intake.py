"""From the body of an OTLP request to spans that are held, or to the reason why not. HTTP and gRPC share it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from .. import attributes as wire
from .._faults import log_fault, warn
from .._model import limits
from .._model.span import Span
from .._model.verdict import Finding
from .._runs.trace_tree import is_verdict_span
from .._sources.files import otlp_json, otlp_protobuf
from .._sources.traces import Reject, TraceError, Traces
from .holding import TRACE_BYTES, size_of, ties_of
from .keeper import Keeper
from .losses import OUT_OF_MEMORY, TOO_LARGE, UNREADABLE, Loss
from .outlet import Outlet
from .redaction import Redactor, has_manifest


class Encoding(NamedTuple):
    read: Callable[[bytes, Reject], Iterator[Span]]
    openings: tuple[bytes, ...]
    """How its objects begin. Two or three bytes can decode to a hundred, so they are counted first."""


JSON = Encoding(otlp_json.read, (b"{",))
# The tag of a span and of an attribute's value; then each other kind of list item, if it is empty.
PROTOBUF = Encoding(otlp_protobuf.read, (b"\x12", *(bytes([tag, 0]) for tag in b"\x0a\x1a\x22\x4a\x5a\x6a")))
RETRY_AFTER = 2
"""Seconds. An SDK's exporter gives a batch ten in all."""
_CHUNK = 4096
_MOST_REJECTED = 10_000


class Refusal(Exception):
    """The whole request is turned down."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        """As HTTP has it."""


class Receipt(NamedTuple):
    rejected: int
    message: str


class _Batch:
    """The spans of one request, without their content."""

    def __init__(self) -> None:
        self.traces = Traces()
        self.sizes: Counter[int] = Counter()
        self.rejected: list[int | None] = []
        """The trace of each span that could not be read."""
        self.message = ""

    @property
    def size(self) -> int:
        return self.sizes.total() + TRACE_BYTES * len(self.sizes)

    def reject(self, trace: int | None, error: TraceError) -> None:
        self.rejected.append(trace)
        self.message = self.message or str(error)
        if len(self.rejected) > _MOST_REJECTED:
            raise TraceError(f"more than {_MOST_REJECTED:,} spans cannot be read; {self.message}")


class Intake:
    def __init__(self, keeper: Keeper, outlet: Outlet) -> None:
        self._keeper, self._outlet = keeper, outlet
        self._redactor = Redactor(keeper.catalog)

    def take(self, body: bytes, encoding: Encoding) -> Receipt:
        """Raises Refusal."""
        if len(body) > limits.REQUEST_OBJECTS and sum(map(body.count, encoding.openings)) > limits.REQUEST_OBJECTS:
            raise self.too_large(f"{limits.REQUEST_OBJECTS:,} objects")
        batch, keeper = _Batch(), self._keeper
        try:
            self._read(encoding.read(body, batch.reject), batch)
        except (TraceError, RecursionError) as error:
            self._note_lost(batch.traces, UNREADABLE)
            raise Refusal(400, str(error) if isinstance(error, TraceError) else "it is nested too deeply") from None
        finally:
            self._note_rejected(batch)
        if not keeper.make_room(batch.size):
            warn("the receiver's memory is full, so it refuses spans, and their runs are uncertain; raise --memory")
            self._note_lost(batch.traces, OUT_OF_MEMORY)
            raise Refusal(503, "the receiver's memory is full; try again, or raise --memory")
        keeper.hold(batch.traces, batch.sizes)
        self._outlet.count_spans(batch.traces.count, "accepted")
        return Receipt(len(batch.rejected), batch.message)

    def too_large(self, limit: str = f"{limits.REQUEST_BYTES // 2**20} MiB, decompressed") -> Refusal:
        """Any run that is going on may have had spans in the request."""
        self._keeper.losses.add_anywhere(Loss(time.time_ns(), TOO_LARGE))
        refusal = Refusal(413, f"the request is larger than {limit}; send smaller batches")
        warn(f"{refusal}. Runs that are going on are uncertain.")
        return refusal

    def _read(self, spans: Iterator[Span], batch: _Batch) -> None:
        while chunk := list(islice(spans, _CHUNK)):
            # A parent ends last, but its manifest says what to make of the content of the spans before it.
            for span in filter(has_manifest, chunk):
                self._redactor.learn(span)
            for span in chunk:
                if wire.PLACEHOLDER_BRANCH not in span.attributes and not is_verdict_span(span):
                    self._add(span, batch)
            if batch.size > self._keeper.settings.memory:
                raise self.too_large("--memory")

    def _add(self, span: Span, batch: _Batch) -> None:
        try:
            span = self._redactor.redact(span)
            size = size_of(span)
            batch.traces.add((span,), "received")
            batch.sizes[span.trace] += size
        except TraceError as error:
            batch.reject(span.trace, error)
        except Exception:
            batch.reject(span.trace, TraceError(log_fault("reading a span").message))

    def _note_rejected(self, batch: _Batch) -> None:
        if batch.rejected:
            warn(f"spans that cannot be read are being rejected, such as: {batch.message}", "rejected spans")
            self._outlet.count_spans(len(batch.rejected), "rejected")
            self._keeper.lose([*filter(None, set(batch.rejected))], Loss(time.time_ns(), UNREADABLE))

    def _note_lost(self, traces: Traces, why: Finding) -> None:
        self._outlet.count_spans(traces.count, "refused")
        for id, spans in traces.by_id.items():
            keys = [id, *(key for span in spans.values() for key in ties_of(span))]
            self._keeper.lose(keys, Loss(max(span.start for span in spans.values()), why))
