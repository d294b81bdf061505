"""A ledger in a database. One thread does all of its I/O, in batches.

Handing a write to that thread takes about half as long as a commit on a fast disk. In return, no caller ever waits past
a bound, even for a disk that hangs.
"""

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import Any

from .._background import BackgroundThread, Signal, native
from .._faults import logger
from .._model.history import Fact
from .._model.record import SpanRecord
from .._timer import TIMER
from .base import Cursor, Entry, LedgerError
from .connection import NewerSchemaError
from .databases import Row
from .store import DamagedFactError, Store, facts_of, row_of

WAIT = 2.0
"""The longest that a caller waits, in seconds."""
WAIT_WHILE_DOWN = 0.1
"""The longest that a freeze or a verdict waits once an earlier wait has run out. Appends then do not wait at all."""
BACKLOG = 100_000
"""How many writes are kept while the database is away."""
_RETRY = 0.025


@dataclass(slots=True)
class _Job:
    """What one caller asks for. In a batch, writes come first, then reads and queries, and closing last."""

    rows: Sequence[Row] = ()
    entry: tuple[str, Entry] | None = None
    durable: bool = False
    read: tuple[str, Cursor | None] | None = None
    query: Callable[[], Any] | None = None
    close: bool = False
    result: Any = None
    error: LedgerError | None = None
    abandoned: bool = False
    done: Signal = field(default_factory=Signal)


class SharedLedger:
    shared = True

    def __init__(self, store: Store) -> None:
        self._store = store
        self.offset = 0
        self._error: LedgerError | None = None
        # This is never a greenlet, since the drivers and the disk would block all the others.
        self._thread = BackgroundThread(self._step, cooperative=False)
        self._reset()
        _LEDGERS.add(self)
        try:
            self._ask(_Job(query=self._set_clock))
        except NewerSchemaError:
            raise
        except LedgerError:
            pass  # This has been logged, and the ledger may be up by the first run.

    def _reset(self) -> None:
        self._thread.reset()
        self._queue: deque[_Job] = deque()
        self._batch: list[_Job] = []
        self._using_store = native.allocate_lock()
        self.down = False

    def append(self, run: str, records: Sequence[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        if self._is_full():
            return False
        job = self._submit(_Job([row_of(run, record) for record in records], durable=durable))
        if wait and not self.down and self._can_wait() and not job.done.wait(WAIT):
            self._go_down()
        return True

    def exchange(self, run: str, entry: Entry | None, cursor: Cursor | None) -> tuple[Sequence[Fact], Cursor]:
        return facts_of(self._ask(_Job(entry=entry and (run, entry), durable=entry is not None, read=(run, cursor))))

    def read_all(self, runs: Sequence[str], cursor: Cursor | None) -> dict[str, Sequence[Fact]]:
        found: dict[str, Sequence[Fact]] = {}
        job = _Job(query=lambda: self._store.fetch([(run, cursor) for run in runs]))
        for run, rows in zip(runs, self._ask(job) if runs else (), strict=True):
            with suppress(DamagedFactError):
                found[run] = facts_of(rows)[0]
        return found

    def overdue(self, grace: int) -> Sequence[str]:
        def query() -> list[str]:
            self._set_clock()
            return self._store.overdue(grace)

        runs: list[str] = self._ask(_Job(query=query))
        return runs

    def flush(self, timeout: float) -> bool:
        return self._can_wait() and self._submit(_Job()).done.wait(min(timeout, WAIT))

    def close(self) -> None:
        """Write what is waiting, and close the connection. A later call connects again."""
        if self._can_wait():
            self._submit(_Job(close=True)).done.wait(self._longest_wait())

    def _set_clock(self) -> None:
        self.offset = self._store.clock_offset()

    def _longest_wait(self) -> float:
        return WAIT_WHILE_DOWN if self.down else WAIT

    def _is_full(self) -> bool:
        return self.down and len(self._batch) + len(self._queue) >= BACKLOG

    def _can_wait(self) -> bool:
        # The garbage collector may end a span on the ledger's own thread, or after that thread has been stopped.
        return not self._thread.is_current() and not sys.is_finalizing()

    def _submit(self, job: _Job) -> _Job:
        self._queue.append(job)
        self._thread.wake()
        return job

    def _ask(self, job: _Job) -> Any:
        if self._can_wait() and not (self.down and len(self._queue) >= BACKLOG):
            if not self._submit(job).done.wait(self._longest_wait()):
                job.abandoned = True
                self._go_down()
            elif job.error is None:
                return job.result
        error = job.error or self._problem()
        raise type(error)(*error.args)

    def _problem(self) -> LedgerError:
        return self._error or LedgerError(f"{self._store.database.label}: no answer within {WAIT:g} s")

    def _go_down(self) -> None:
        if not self.down:
            self.down = True
            logger.warning("the ledger is unavailable, and runs are uncertain until it is back: %s", self._problem())

    def _step(self) -> float:
        """Do all the jobs that have come in. A batch that fails is tried again: repeating a write is harmless."""
        if self._batch:
            self._batch = [job for job in self._batch if not job.abandoned]
        while self._queue:
            if not (job := self._queue.popleft()).abandoned:
                self._batch.append(job)
        if not self._batch:
            return inf
        try:
            with self._using_store, self._store.session():
                self._do(self._batch)
        except LedgerError as error:
            self._fail(error)
            return 0
        if self.down:
            # Logging takes the application's locks, which this thread cannot share with greenlets.
            TIMER.soon(lambda: logger.info("the ledger is back"))
        self._error, self.down = None, False
        done, self._batch = self._batch, []
        for job in done:
            job.done.set()
        return inf

    def _do(self, jobs: list[_Job]) -> None:
        self._write(jobs)
        if asking := [job for job in jobs if job.read or job.query or job.close]:
            self._answer(asking)

    def _write(self, jobs: list[_Job]) -> None:
        rows: list[Row] = []
        entries, durable = [], False
        for job in jobs:
            rows += job.rows
            durable |= job.durable
            if job.entry:
                entries.append(job.entry)
        if rows or entries:
            self._store.write(rows, entries, durable)
        for job in jobs:
            job.rows, job.entry = (), None  # If a read fails, these need not be written again.

    def _answer(self, jobs: list[_Job]) -> None:
        results = iter(self._store.fetch([job.read for job in jobs if job.read]))
        for job in jobs:
            job.result = next(results) if job.read else job.query and job.query()
        if any(job.close for job in jobs):
            self._store.close()

    def _fail(self, error: LedgerError) -> None:
        failed_before, self._error = self._error is not None, error
        if isinstance(error, NewerSchemaError):
            for job in self._batch:
                if job.read or job.query:
                    job.abandoned, job.error = True, error
                    job.done.set()
        if failed_before:
            Signal().wait(_RETRY)  # New jobs cannot cut this pause short.


_LEDGERS: weakref.WeakSet[SharedLedger] = weakref.WeakSet()
_held_for_fork: dict[int, list[Any]] = {}
"""The locks that each forking thread holds."""
_inherited: list[object] = []
"""A child keeps its parent's connections from being closed, which would close them for the parent too."""


def _before_fork() -> None:
    held = _held_for_fork[native.get_ident()] = []
    for ledger in list(_LEDGERS):
        if not ledger._store.database.survives_fork and ledger._using_store.acquire(timeout=WAIT):
            held.append(ledger._using_store)
            ledger._store.close()


def _in_parent() -> None:
    for lock in _held_for_fork.pop(native.get_ident(), ()):
        lock.release()


def _in_child() -> None:
    _held_for_fork.clear()
    for ledger in _LEDGERS:
        _inherited.append(ledger._store.disown())
        ledger._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
