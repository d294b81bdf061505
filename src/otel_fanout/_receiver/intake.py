"""From a request to its commit, or to the reason why it is refused. HTTP, gRPC and polling all come here."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import NamedTuple

from .._faults import log_fault, warn
from .._ledger.base import LedgerError
from .._ledger.connection import Connection, Transaction
from .._model import limits
from .._runs.catalog import Catalog
from .._sources.traces import Item, TraceError
from .batches import POLLED, Batch, encode_batch
from .decoding import Payload, Refusal
from .delivery import warn_of_ledger
from .lost_calls import add_lost_calls, traces_judged_without
from .outages import add_outages
from .reading import RequestReader
from .redaction import Redactor
from .refusals import Refusals
from .settings import Settings
from .telemetry import Telemetry
from .trace_store import TraceStore

RETRY_AFTER = 2
"""How many seconds a refused sender should wait. An SDK's exporter tries a batch for ten seconds in all."""
_BYTES_PER_COMMIT = 2 * 2**20
_MOST_QUEUED_BYTES = 2 * limits.REQUEST_BYTES


class CommitResult(NamedTuple):
    rejected: int
    message: str


class _Request(NamedTuple):
    sender: str
    read: Callable[[RequestReader], None]
    size: int
    has_spans: bool
    """Refused log events only leave content unknown, which a verdict then says."""
    answer: Future[CommitResult]


class Intake:
    """Any thread may submit. The worker then reads the requests that have queued up, and commits them together.

    Each future gives a result once the request is on disk, or raises Refusal.
    """

    def __init__(
        self, worker: Executor, connection: Connection, catalog: Catalog, settings: Settings, telemetry: Telemetry
    ) -> None:
        self._worker, self._connection, self._catalog = worker, connection, catalog
        self._settings, self._telemetry = settings, telemetry
        self.redactor = Redactor(catalog)
        self.last_span_at = 0
        self._refusals = Refusals()
        self._lock = threading.Lock()
        """This lock guards the next three attributes."""
        self._queue: deque[_Request] = deque()
        self._queued_bytes = 0
        self._has_turn = False

    def submit_spans(self, payload: Payload, sender: str) -> Future[CommitResult]:
        return self._submit(sender, lambda reader: reader.read_spans(payload.spans(reader.reject)), len(payload.body))

    def submit_logs(self, payload: Payload, sender: str) -> Future[CommitResult]:
        return self._submit(sender, lambda it: it.read_logs(payload.log_events()), len(payload.body), has_spans=False)

    def submit_polled(self, items: Sequence[Item]) -> Future[CommitResult]:
        return self._submit(POLLED, lambda reader: reader.read_items(items))

    def submit_refused(self, refusal: Refusal, sender: str) -> Future[CommitResult]:
        """Take note of a request with spans that is refused before its body has been read."""
        return self._submit(sender, _refusing(refusal))

    def _submit(
        self, sender: str, read: Callable[[RequestReader], None], size: int = 0, *, has_spans: bool = True
    ) -> Future[CommitResult]:
        answer: Future[CommitResult] = Future()
        answer.set_running_or_notify_cancel()  # The request goes on even if its sender stops waiting.
        with self._lock:
            if self._queued_bytes + size > _MOST_QUEUED_BYTES:
                read, size = _refusing(Refusal(503, "the receiver is overloaded; try again, or add receivers")), 0
            self._queue.append(_Request(sender, read, size, has_spans, answer))
            self._queued_bytes += size
            had_turn, self._has_turn = self._has_turn, True
        if not had_turn:
            self._worker.submit(self._take_turn)
        return answer

    def _take_turn(self) -> None:
        """Only one turn waits for the worker at a time, so that no number of senders can keep the scheduler from it."""
        try:
            self._commit_some()
        finally:
            with self._lock:
                self._has_turn = has_more = bool(self._queue)
            if has_more:
                self._worker.submit(self._take_turn)

    def _commit_some(self) -> None:
        read: dict[Future[CommitResult], RequestReader] = {}
        refused: dict[Future[CommitResult], Refusal] = {}
        size = 0
        while self._queue and size < _BYTES_PER_COMMIT:
            with self._lock:
                request = self._queue.popleft()
                self._queued_bytes -= request.size
            reader = RequestReader(request.sender, self._catalog, self.redactor)
            if refusal := self._read(request, reader):
                refused[request.answer] = refusal
            else:
                read[request.answer] = reader
            size += max(request.size, reader.size)
        failure = self._commit(list(read.values()))
        for answer, refusal in refused.items():
            answer.set_exception(refusal)
        for answer, reader in read.items():
            self._answer(answer, reader, failure)

    def _read(self, request: _Request, reader: RequestReader) -> Refusal | None:
        refusal = None
        try:
            request.read(reader)
        except Refusal as error:
            refusal = Refusal(error.status, str(error))  # The original's traceback holds the body.
        except TraceError as error:
            refusal = Refusal(400, str(error))
        except RecursionError:
            refusal = Refusal(400, "it is nested too deeply")
        except Exception:
            refusal = Refusal(500, log_fault("reading a request").message)
        if refusal:
            what = (
                "spans was refused, so its sender's open runs are uncertain"
                if request.has_spans
                else "logs was refused"
            )
            warn(f"a request with {what}: {refusal}", what)
        if request.has_spans and (refusal or None in reader.rejected):
            self._refusals.add_unknown(request.sender, self._connection.now())
        return refusal

    def record_refusals(self) -> bool:
        """Store what was refused while the ledger was down, and return whether that worked. Only the worker calls
        it."""
        return self._commit([]) is None

    def _commit(self, readers: list[RequestReader]) -> str | None:
        """Commit what the readers have read. Return None, or the reason why that failed."""
        if not (self._refusals or any(reader.batches for reader in readers)):
            return None
        try:
            with self._connection.transaction() as transaction:
                self._write(transaction, readers)
        except LedgerError as error:
            warn_of_ledger(error)
            return "the receiver cannot write to its ledger; try again"
        except Exception:
            return log_fault("storing spans").message
        self._refusals = Refusals()
        return None

    def _write(self, transaction: Transaction, readers: list[RequestReader]) -> None:
        batches = [batch for reader in readers for batch in reader.batches]
        lost_calls = [call for reader in readers for call in reader.lost_calls]
        # An empty batch has its trace judged again.
        again = [encode_batch(it, Batch()) for it in traces_judged_without(transaction, lost_calls, self._settings)]
        TraceStore(transaction).add([*batches, *again, *self._refusals.batches], self._settings)
        add_lost_calls(transaction, lost_calls)
        add_outages(transaction, self._refusals.outages.values())
        self.redactor.share(transaction)

    def _answer(self, answer: Future[CommitResult], reader: RequestReader, failure: str | None) -> None:
        count, now = sum(len(each.span_ids) for each in reader.accepted), self._connection.now()
        self._telemetry.count_spans(count, "refused" if failure else "accepted")
        self._telemetry.count_spans(len(reader.rejected), "rejected")
        if failure:
            self._refusals.add_known(reader.sender, reader.accepted, now)
            answer.set_exception(Refusal(503, failure))
            return
        if count:
            self.last_span_at = now
        answer.set_result(CommitResult(len(reader.rejected), reader.message))


def _refusing(refusal: Refusal) -> Callable[[RequestReader], None]:
    def read(reader: RequestReader) -> None:
        raise refusal

    return read
