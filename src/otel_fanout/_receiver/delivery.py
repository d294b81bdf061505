"""Takes messages from the outbox to their destinations. One that is slow or down holds up nothing else."""

import threading
from collections.abc import Sequence
from typing import Protocol

import msgspec

from .._faults import log_fault, warn
from .._ledger import outbox
from .._ledger.base import LedgerError
from .._ledger.connection import Connection, Transaction
from .._model.text import SECOND
from .._runs.replay import JudgedRun

_LEASE = 15 * SECOND
"""If a send takes longer, another receiver may repeat it."""
_POLL_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 15


class Announcement(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """A verdict that says something new: a run's first, a correction, or the end of its deadline."""

    run: JudgedRun
    at: int
    """The time that its telemetry bears."""
    parent_start: int
    by_processor: bool = False
    """A processor judged the run, and has already exported its verdict."""
    counts: bool = True
    """Whether it counts in the metric `fanout.runs`."""
    placeholders: tuple[str, ...] = ()
    """The branches that never started, and have had no placeholder span yet."""

    @property
    def is_final(self) -> bool:
        """Whether the parent has just ended for good."""
        return self.run.verdict.outcome != "suspended" and not self.run.verdict.corrected


class Destination(Protocol):
    @property
    def kind(self) -> str:
        """Names its messages in the outbox. Receivers with a destination of one kind share the work."""

    @property
    def batch_size(self) -> int: ...

    def enqueue(self, transaction: Transaction, announcements: Sequence[Announcement]) -> None:
        """Add its messages to the outbox. The transaction is the one that stores the verdicts."""

    def send(self, bodies: list[str]) -> bool:
        """Return False to have all of them tried again later. It runs on its own thread, outside any transaction."""


class DeliveryThread(threading.Thread):
    """The thread that serves one destination."""

    def __init__(self, destination: Destination, connection: Connection) -> None:
        super().__init__(name=f"otel-fanout {destination.kind}", daemon=True)
        self._destination, self._connection = destination, connection
        self._woken, self._stopping = threading.Event(), threading.Event()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Ask the thread to stop. It first goes on until nothing is due or a send fails."""
        self._stopping.set()
        self.wake()

    def run(self) -> None:
        failures, size = 0, self._destination.batch_size
        while True:
            is_last_try = self._stopping.is_set()
            self._woken.clear()
            pause = min(2**failures / 2, _LONGEST_PAUSE_SECONDS)
            sent = self._deliver(size, pause)
            if sent:
                failures, size = 0, min(2 * size, self._destination.batch_size)
            elif is_last_try:
                return
            elif sent is None:
                # Smaller batches get past a limit on size, and past a message that the destination will never take.
                failures, size = min(failures + 1, 10), max(size // 2, 1)
                self._stopping.wait(pause)
            else:
                self._woken.wait(_POLL_SECONDS)

    def _deliver(self, size: int, pause: float) -> int | None:
        """Send one batch. Return the number of its messages, or None if it failed."""
        try:
            with self._connection.transaction() as transaction:
                messages = outbox.claim(transaction, self._destination.kind, size, _LEASE)
            if not messages:
                return 0
            succeeded = self._send(list(messages.values()))
            with self._connection.transaction() as transaction:
                if succeeded:
                    outbox.delete(transaction, messages)
                else:
                    outbox.postpone(transaction, messages, int(pause * SECOND))
        except LedgerError as error:
            warn_of_ledger(error)
            return None
        return len(messages) if succeeded else None

    def _send(self, bodies: list[str]) -> bool:
        try:
            return self._destination.send(bodies)
        except Exception:
            log_fault("sending verdicts")
            return False


def warn_of_ledger(error: LedgerError) -> None:
    warn(f"the ledger is unavailable, so the receiver answers 503 until it is back: {error}", "ledger unavailable")
