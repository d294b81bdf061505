"""From a request to its commit, or to the reason why it is refused. HTTP, gRPC and polling all come here."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from itertools import islice
from typing import NamedTuple

from .. import attributes as wire
from .._dialects.logs import attributes_by_span
from .._faults import log_fault, warn
from .._ledger.base import LedgerError
from .._ledger.connection import Connection, Transaction
from .._ledger.verdicts import FOREVER
from .._model import limits
from .._model.span import LogEvent, Span
from .._runs.catalog import Catalog
from .._runs.lost_context import may_be_lost_call
from .._runs.membership import may_be_parent
from .._runs.trace_tree import is_verdict_span
from .._sources.traces import Item, Partial, TraceError, check_span
from .batches import POLLED, Batch, EncodedBatch, encode_batch, ties_of
from .decoding import Payload, Refusal, too_large
from .delivery import warn_of_ledger
from .losses import Loss
from .lost_calls import LostCall, add_lost_calls, traces_judged_without
from .outages import EVERY_SENDER, Outage, add_outages
from .redaction import Redactor, has_manifest
from .settings import Settings
from .telemetry import Telemetry
from .trace_store import TraceStore

RETRY_AFTER = 2
"""Seconds. An SDK's exporter gives a batch ten in all."""
_CHUNK = 4096
_MOST_REJECTED = 10_000
_BYTES_PER_COMMIT = 2 * 2**20
_MOST_REFUSED_BYTES = 16 * 2**20
_MOST_SENDERS = 1000


class Receipt(NamedTuple):
    rejected: int
    message: str


class _Request:
    """What is kept of one request until it is committed. It holds no content."""

    def __init__(self, sender: str) -> None:
        self.sender = sender
        self.answer: Future[Receipt] = Future()
        self.batches: list[EncodedBatch] = []
        self.lost_calls: list[LostCall] = []
        self.accepted: list[tuple[int, Loss, frozenset[str]]] = []
        """For each batch of spans: its trace, what is lost if it cannot be committed, and its ties."""
        self.rejected: list[int | None] = []
        """The trace of each span that could not be read, if that is known."""
        self.message, self.size = "", 0

    def add(self, batch: EncodedBatch) -> None:
        self.batches.append(batch)
        self.size += len(batch.body)
        if self.size > limits.REQUEST_BYTES:
            raise too_large(f"{limits.REQUEST_BYTES // 2**20} MiB once its spans are stored")

    def reject(self, trace: int | None, error: TraceError) -> None:
        self.rejected.append(trace)
        self.message = self.message or str(error)
        if len(self.rejected) > _MOST_REJECTED:
            raise TraceError(f"more than {_MOST_REJECTED:,} spans cannot be read; {self.message}")


class Intake:
    """Any thread may submit. The work is done by the worker, which commits the requests that have queued up together.

    Each future gives a receipt once the request is on disk, or raises Refusal.
    """

    def __init__(
        self, worker: Executor, connection: Connection, catalog: Catalog, settings: Settings, telemetry: Telemetry
    ) -> None:
        self._worker, self._connection, self._catalog = worker, connection, catalog
        self._settings, self._telemetry = settings, telemetry
        self.redactor = Redactor(catalog)
        self.last_span_at = 0
        self._queue: deque[tuple[_Request, Callable[[_Request], None]]] = deque()
        # These two hold what was refused, until the ledger can be told.
        self._refused_batches: list[EncodedBatch] = []
        self._refused_senders: dict[str, Outage] = {}
        self._refused_size = 0

    def submit_spans(self, payload: Payload, sender: str) -> Future[Receipt]:
        return self._submit(sender, lambda request: self._read_spans(request, payload.spans(request.reject)))

    def submit_logs(self, payload: Payload, sender: str) -> Future[Receipt]:
        return self._submit(sender, lambda request: self._read_logs(request, payload.log_events()))

    def submit_polled(self, items: Sequence[Item]) -> Future[Receipt]:
        def read(request: _Request) -> None:
            self._read_spans(request, (item for item in items if isinstance(item, Span)))
            self._read_logs(request, (item for item in items if isinstance(item, LogEvent)))
            for trace in {item.trace for item in items if isinstance(item, Partial)}:
                request.add(encode_batch(trace, Batch(POLLED, losses=[Loss("partial", FOREVER)])))

        return self._submit(POLLED, read)

    def submit_refused(self, refusal: Refusal, sender: str) -> Future[Receipt]:
        """Take note of a request that is refused before its body has been read."""

        def refuse(request: _Request) -> None:
            raise refusal

        return self._submit(sender, refuse)

    def _submit(self, sender: str, read: Callable[[_Request], None]) -> Future[Receipt]:
        request = _Request(sender)
        request.answer.set_running_or_notify_cancel()  # It goes on even if its sender stops waiting.
        self._queue.append((request, read))
        self._worker.submit(self._take_turn)
        return request.answer

    def _take_turn(self) -> None:
        requests: list[_Request] = []
        refused: list[tuple[_Request, Refusal]] = []
        size = 0
        while self._queue and size < _BYTES_PER_COMMIT:
            request, read = self._queue.popleft()
            if refusal := self._read(request, read):
                refused.append((request, refusal))
            else:
                requests.append(request)
                size += request.size
        failure = self._commit(requests) if requests or refused else None
        for request, refusal in refused:
            request.answer.set_exception(refusal)
        for request in requests:
            self._answer(request, failure)

    def _read(self, request: _Request, read: Callable[[_Request], None]) -> Refusal | None:
        try:
            read(request)
            return None
        except Refusal as error:
            refusal = Refusal(error.status, str(error))  # The original's traceback holds the body.
        except TraceError as error:
            refusal = Refusal(400, str(error))
        except RecursionError:
            refusal = Refusal(400, "it is nested too deeply")
        except Exception:
            refusal = Refusal(500, log_fault("reading a request").message)
        warn(f"a request was refused, so its sender's runs that are going on are uncertain: {refusal}", "refused")
        self._suspect(request.sender)
        return refusal

    def _read_spans(self, request: _Request, spans: Iterator[Span]) -> None:
        while chunk := list(islice(spans, _CHUNK)):
            # A parent ends last, but its manifest says what to make of the content of the spans before it.
            for span in filter(has_manifest, chunk):
                self.redactor.learn(span)
            by_trace: dict[int, list[Span]] = {}
            for span in chunk:
                is_own_export = wire.PLACEHOLDER_BRANCH in span.attributes or is_verdict_span(span)
                if not is_own_export:
                    by_trace.setdefault(span.trace, []).append(span)
            for trace, own in by_trace.items():
                self._add_batch(request, trace, own)
        for trace in filter(None, set(request.rejected)):
            request.add(encode_batch(trace, Batch(request.sender, losses=[Loss("unreadable", time.time_ns())])))
        if request.rejected:
            warn(f"spans that cannot be read are being rejected, such as: {request.message}", "rejected spans")
        if None in request.rejected:
            self._suspect(request.sender)

    def _add_batch(self, request: _Request, trace: int, spans: list[Span]) -> None:
        copies, has_parent = [], False
        for span in reversed(spans):  # A parent mostly comes last.
            try:
                check_span(span)
                copy = self.redactor.redact(span)
                has_parent = has_parent or may_be_parent(span, self._catalog)
                if span.parent_id is None and may_be_lost_call(span, self._catalog):
                    request.lost_calls.append(LostCall.of(copy))
                copies.append(copy)
            except TraceError as error:
                request.reject(trace, error)
            except Exception:
                request.reject(trace, TraceError(log_fault("reading a span").message))
        if copies:
            batch = encode_batch(
                trace, Batch(request.sender, copies[::-1]), has_parent=has_parent, ties=ties_of(copies)
            )
            request.add(batch)
            loss = Loss("refused", batch.latest_start, tuple([copy.id for copy in copies]))
            request.accepted.append((trace, loss, batch.ties))

    def _read_logs(self, request: _Request, events: Iterator[LogEvent]) -> None:
        by_trace: dict[int, list[Span]] = {}
        for (trace, id), logged in attributes_by_span(events).items():
            by_trace.setdefault(trace, []).append(self.redactor.stand_in(trace, id, logged))
        for trace, stand_ins in by_trace.items():
            request.add(encode_batch(trace, Batch(request.sender, logs=stand_ins)))

    def _commit(self, requests: list[_Request]) -> Refusal | None:
        batches = [batch for request in requests for batch in request.batches]
        lost_calls = [call for request in requests for call in request.lost_calls]
        if not (batches or self._refused_batches or self._refused_senders):
            return None
        try:
            with self._connection.transaction() as transaction:
                self._write(transaction, batches, lost_calls)
        except LedgerError as error:
            warn_of_ledger(error)
            return Refusal(503, "the receiver cannot write to its ledger; try again")
        except Exception:
            return Refusal(503, log_fault("storing spans").message)
        self._refused_batches, self._refused_senders, self._refused_size = [], {}, 0
        return None

    def _write(self, transaction: Transaction, batches: list[EncodedBatch], lost_calls: list[LostCall]) -> None:
        # An empty batch has its trace judged again.
        again = [encode_batch(it, Batch()) for it in traces_judged_without(transaction, lost_calls, self._settings)]
        TraceStore(transaction).add([*batches, *again, *self._refused_batches], self._settings)
        add_lost_calls(transaction, lost_calls)
        add_outages(transaction, self._refused_senders.values())
        self.redactor.share(transaction)

    def record_refusals(self) -> bool:
        """Tell the ledger what was refused while it was away, and return whether it knows. This is for the worker."""
        return self._commit([]) is None

    def _answer(self, request: _Request, failure: Refusal | None) -> None:
        count = sum(len(loss.span_ids) for _, loss, _ in request.accepted)
        self._telemetry.count_spans(count, "refused" if failure else "accepted")
        self._telemetry.count_spans(len(request.rejected), "rejected")
        if failure:
            self._note_refused(request)
            request.answer.set_exception(Refusal(failure.status, str(failure)))
            return
        if count:
            self.last_span_at = self._connection.now()
        request.answer.set_result(Receipt(len(request.rejected), request.message))

    def _note_refused(self, request: _Request) -> None:
        """The sender will try again. If it gives up, the runs that lack these very spans are uncertain."""
        if request.sender == POLLED:
            return
        if self._refused_size > _MOST_REFUSED_BYTES:
            self._suspect(request.sender)
            return
        for trace, loss, ties in request.accepted:
            self._refused_batches.append(batch := encode_batch(trace, Batch(request.sender, losses=[loss]), ties=ties))
            self._refused_size += len(batch.body) + 300

    def _suspect(self, sender: str) -> None:
        """Note that the sender may have lost spans of any trace."""
        if sender == POLLED:
            return
        if sender not in self._refused_senders and len(self._refused_senders) >= _MOST_SENDERS:
            sender = EVERY_SENDER
        now = self._connection.now()
        earlier = self._refused_senders.get(sender)
        self._refused_senders[sender] = Outage(sender, earlier.opened_at if earlier else now, now, "refused")
