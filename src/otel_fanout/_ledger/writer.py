"""A ledger in a database. Callers share commits through one thread, and never wait past a bound."""

from __future__ import annotations

import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .._model.history import Fact
from .._model.record import SpanRecord
from .base import Entry, LedgerError
from .databases import Row
from .store import DamagedFactError, NewerSchemaError, Store, row_of

logger = logging.getLogger("otel_fanout")
T = TypeVar("T")

WAIT = 2.0
"""The longest that a caller waits, in seconds."""
WAIT_WHILE_DOWN = 0.1
"""The same for a freeze or a verdict, once a wait has run out. Steps then do not wait at all."""
BACKLOG = 100_000
"""The writes that are kept while the database is away."""
_RETRY = 0.05
_IDLE = 5.0


class _Inside(threading.local):
    writing = False
    """The garbage collector may end a span on a thread that is writing, which must not then wait for itself."""


_inside = _Inside()


class _Job:
    __slots__ = ("abandoned", "done", "durable", "entry", "error", "query", "result", "steps")

    def __init__(
        self,
        steps: Sequence[Row] = (),
        durable: bool = True,
        entry: tuple[str, Entry] | None = None,
        query: Callable[[], Any] | None = None,
    ) -> None:
        self.steps, self.durable, self.entry, self.query = steps, durable, entry, query
        self.result: Any = None
        self.error: LedgerError | None = None
        self.abandoned = False
        self.done = threading.Lock()
        self.done.acquire()


class SharedLedger:
    shared = True

    def __init__(self, store: Store) -> None:
        self._store = store
        self.offset = 0
        self._error: LedgerError | None = None
        self._reset()
        _LEDGERS.add(self)
        try:
            self._ask(self._set_clock)
        except NewerSchemaError:
            raise
        except LedgerError:
            pass  # logged; it may be up by the first run

    def _reset(self) -> None:
        self._queue: SimpleQueue[_Job] = SimpleQueue()
        self._held = 0
        self.down = False
        self._running = threading.Lock()
        self._using_store = threading.Lock()

    def log(self, run: str, own: list[SpanRecord]) -> list[SpanRecord]:
        return own

    def append(self, run: str, steps: Sequence[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        if self.down and self._held + self._queue.qsize() >= BACKLOG:
            return False
        rows: list[Row] = []
        for step in steps:
            rows.append(row_of(run, step))
        wait = wait and not _inside.writing and not sys.is_finalizing()
        patience = WAIT if wait and not self.down else 0
        # Waking the thread costs as much as a commit, so a caller who is alone writes for itself.
        if patience and not self._held and self._queue.empty() and self._using_store.acquire(blocking=False):
            start = time.monotonic()
            try:
                _inside.writing = True
                if self._store.try_write(rows, durable):
                    return True
            except BaseException:
                self._submit(_Job(rows, durable), 0)
                raise
            finally:
                _inside.writing = False
                self._using_store.release()
            patience -= time.monotonic() - start
        if not self._submit(_Job(rows, durable), max(patience, 0)) and wait:
            self._go_down()
        return True

    def exchange(self, run: str, entry: Entry | None, cursor: int | None) -> tuple[Sequence[Fact], int]:
        return self._ask(lambda: self._store.read(run, cursor), entry and (run, entry))

    def overdue(self, grace: int) -> Sequence[str]:
        def query() -> list[str]:
            self._set_clock()
            return self._store.overdue(grace)

        return self._ask(query)

    def flush(self, timeout: float) -> bool:
        return self._submit(_Job(), min(timeout, WAIT))

    def close(self) -> None:
        """A later call connects again."""
        if self.flush(WAIT_WHILE_DOWN if self.down else WAIT) and self._using_store.acquire(timeout=WAIT_WHILE_DOWN):
            self._store.close()
            self._using_store.release()

    def _set_clock(self) -> None:
        self.offset = self._store.clock_offset()

    def _ask(self, query: Callable[[], T], entry: tuple[str, Entry] | None = None) -> T:
        job = _Job(durable=entry is not None, entry=entry, query=query)
        if not _inside.writing and not (self.down and self._queue.qsize() >= BACKLOG):
            if not self._submit(job, WAIT_WHILE_DOWN if self.down else WAIT):
                job.abandoned = True
                self._go_down()
            elif job.error is None:
                result: T = job.result
                return result
        error = job.error or self._error or LedgerError(f"{self._store.database.label}: no answer within {WAIT:g} s")
        raise type(error)(*error.args)

    def _submit(self, job: _Job, timeout: float) -> bool:
        self._queue.put(job)
        if self._running.acquire(blocking=False):
            try:
                threading.Thread(target=self._work, name="otel-fanout-ledger", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting, or out of threads
                self._running.release()
                return False
        return job.done.acquire(timeout=timeout)

    def _go_down(self) -> None:
        if not self.down:
            self.down = True
            problem = self._error or f"{self._store.database.label}: no answer within {WAIT:g} s"
            logger.warning("the ledger is unavailable, and runs are uncertain until it is back: %s", problem)

    def _work(self) -> None:
        queue, _inside.writing = self._queue, True
        jobs: list[_Job] = []
        while True:
            try:
                jobs.append(queue.get(timeout=_RETRY if jobs else _IDLE))
            except Empty:
                if not jobs:
                    self._running.release()
                    # A job may have come in just now, from a caller who saw this thread alive.
                    if queue.empty() or not self._running.acquire(blocking=False):
                        return
                    continue
            while not queue.empty():
                jobs.append(queue.get())
            self._held = len(jobs)
            jobs = self._try([job for job in jobs if not job.abandoned])
            self._held = len(jobs)

    def _try(self, jobs: list[_Job]) -> list[_Job]:
        """Do the jobs, and return those to try again. Repeating a write is harmless."""
        retrying = self._error is not None
        try:
            with self._using_store, self._store.session():
                steps = [row for job in jobs for row in job.steps]
                entries = [job.entry for job in jobs if job.entry]
                if steps or entries:
                    self._store.write(steps, entries, any(job.durable for job in jobs))
                for job in jobs:
                    job.steps, job.entry = (), None
                    try:
                        job.result = job.query and job.query()
                    except DamagedFactError as error:
                        job.error = error
        except LedgerError as error:
            self._error = error
            if isinstance(error, NewerSchemaError):
                for job in [job for job in jobs if job.query]:
                    job.abandoned, job.error = True, error
                    job.done.release()
            if retrying:
                time.sleep(_RETRY / 2)
            return jobs
        if jobs:
            if self.down:
                logger.info("the ledger is back")
            self._error, self.down = None, False
        for job in jobs:
            job.done.release()
        return []


_LEDGERS: weakref.WeakSet[SharedLedger] = weakref.WeakSet()
_forking = threading.local()
_inherited: list[object] = []
"""A child keeps its parent's connections from being closed, which would close them for the parent too."""


def _before_fork() -> None:
    _forking.locks = []
    for ledger in list(_LEDGERS):
        if not ledger._store.database.survives_fork and ledger._using_store.acquire(timeout=WAIT):
            _forking.locks.append(ledger._using_store)
            ledger._store.close()


def _in_parent() -> None:
    for lock in _forking.locks:
        lock.release()


def _in_child() -> None:
    for ledger in _LEDGERS:
        _inherited.append(ledger._store.disown())
        ledger._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
