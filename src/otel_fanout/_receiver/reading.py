"""Turns the spans and log events of one request into what the ledger keeps of them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from .. import attributes as wire
from .._dialects.logs import attributes_by_span
from .._faults import log_fault, warn
from .._ledger.verdicts import FOREVER
from .._model import limits
from .._model.span import LogEvent, Span
from .._runs.catalog import Catalog, has_manifest
from .._runs.evaluation import OUTCOMES
from .._runs.lost_context import may_be_lost_call
from .._runs.membership import may_be_parent
from .._runs.trace_tree import is_verdict_span
from .._sources.traces import Item, Partial, TraceError, check_span
from .batches import POLLED, Batch, EncodedBatch, encode_batch, ties_of
from .decoding import too_large
from .losses import Loss
from .lost_calls import LostCall
from .redaction import Redactor

_CHUNK = 4096
_MOST_REJECTED = 10_000


class Accepted(NamedTuple):
    """The spans of one batch, in case it cannot be committed."""

    trace: int
    span_ids: tuple[int, ...]
    batch: EncodedBatch


class RequestReader:
    """Reads one request, and keeps no content. Its methods raise TraceError or Refusal if all of it is at fault."""

    def __init__(self, sender: str, catalog: Catalog, redactor: Redactor) -> None:
        self.sender, self._catalog, self._redactor = sender, catalog, redactor
        self.batches: list[EncodedBatch] = []
        self.size = 0
        self.lost_calls: list[LostCall] = []
        self.accepted: list[Accepted] = []
        self.rejected: list[int | None] = []
        """The trace of each span that could not be read, if that is known."""
        self.message = ""
        """Why the first rejected span could not be read."""

    def reject(self, trace: int | None, error: TraceError) -> None:
        self.rejected.append(trace)
        self.message = self.message or str(error)
        if len(self.rejected) > _MOST_REJECTED:
            raise TraceError(f"more than {_MOST_REJECTED:,} spans cannot be read; {self.message}")

    def read_spans(self, spans: Iterator[Span]) -> None:
        while chunk := list(islice(spans, _CHUNK)):
            # A parent ends last, but its manifest says what to make of the content of the spans before it.
            for span in filter(has_manifest, chunk):
                self._redactor.learn(span)
            by_trace: dict[int, list[Span]] = {}
            for span in chunk:
                is_own_export = wire.PLACEHOLDER_BRANCH in span.attributes or is_verdict_span(span)
                if not is_own_export:
                    by_trace.setdefault(span.trace, []).append(span)
            for trace, own in by_trace.items():
                self._add_spans(trace, own)
        if self.rejected:
            warn(f"spans that cannot be read are being rejected, such as: {self.message}", "rejected spans")
            self._add_loss(filter(None, self.rejected), Loss("unreadable", time.time_ns()))

    def read_logs(self, events: Iterator[LogEvent]) -> None:
        by_trace: dict[int, list[Span]] = {}
        for (trace, id), logged in attributes_by_span(events).items():
            by_trace.setdefault(trace, []).append(self._redactor.stand_in(trace, id, logged))
        for trace, stand_ins in by_trace.items():
            self._add(encode_batch(trace, Batch(self.sender, logs=stand_ins)))

    def read_items(self, items: Sequence[Item]) -> None:
        self.read_spans(item for item in items if isinstance(item, Span))
        self.read_logs(item for item in items if isinstance(item, LogEvent))
        self._add_loss((item.trace for item in items if isinstance(item, Partial)), Loss("partial", FOREVER))

    def _add_spans(self, trace: int, spans: list[Span]) -> None:
        copies, has_parent = [], False
        for span in reversed(spans):  # A parent mostly comes last, and the search ends with it.
            try:
                check_span(span)
                copy = self._redactor.redact(span)
                has_parent = has_parent or may_be_parent(span, self._catalog)
                if may_be_lost_call(span, self._catalog, was_evaluated=OUTCOMES in copy.attributes):
                    self.lost_calls.append(LostCall.of(copy))
                copies.append(copy)
            except TraceError as error:
                self.reject(trace, error)
            except Exception:
                self.reject(trace, TraceError(log_fault("reading a span").message))
        if copies:
            batch = encode_batch(trace, Batch(self.sender, copies[::-1]), has_parent=has_parent, ties=ties_of(copies))
            self._add(batch)
            self.accepted.append(Accepted(trace, tuple([copy.id for copy in copies]), batch))

    def _add_loss(self, traces: Iterable[int], loss: Loss) -> None:
        for trace in set(traces):
            self._add(encode_batch(trace, Batch(self.sender, losses=[loss])))

    def _add(self, batch: EncodedBatch) -> None:
        self.batches.append(batch)
        self.size += len(batch.body)
        # A polled trace cannot be sent in smaller batches. It is trimmed when it is judged.
        if self.size > limits.REQUEST_BYTES and self.sender != POLLED:
            raise too_large(f"{limits.REQUEST_BYTES // 2**20} MiB once its spans are stored")
