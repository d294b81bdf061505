"""Worker processes that each hold one object, and call its methods for the main process."""

import gc
import multiprocessing
import os
import shutil
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar

from .._sources.traces import TraceError

W = TypeVar("W")
J = TypeVar("J")
R = TypeVar("R")
MOST_WORKERS = 6
"""Each takes up to about 120 MiB, and all processes together are to stay within 1 GiB."""
_worker: Any = None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers(Generic[W]):
    """Each process gets a copy of `worker`. With one core, or no way to start others, this process does the work."""

    def __init__(self, worker: W, folder: Path) -> None:
        self._worker, self._count = worker, min(usable_cores(), MOST_WORKERS)
        self._pool: ProcessPoolExecutor | None = None
        if self._count > 1:
            # Forking is not safe while threads run, as those of the progress bar and of a backend's client do.
            context = multiprocessing.get_context("spawn")
            # Some hosts, such as AWS Lambda, lack the semaphores that a pool needs.
            with suppress(OSError, NotImplementedError):
                self._pool = ProcessPoolExecutor(self._count, context, _start, (worker, folder))
        if self._pool is not None:
            # The processes start on demand. These empty jobs have them load their modules while the input is cut.
            for _ in range(self._count):
                self._pool.submit(int)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map(self, method: Callable[[W, J], R], jobs: Iterable[J]) -> Iterator[R]:
        """The results are in the order of the jobs. Only a few jobs are taken ahead, so neither piles up in memory."""
        if self._pool is None:
            yield from (_collecting_after(method, self._worker, job) for job in jobs)
            return
        pending: deque[Future[R]] = deque()
        try:
            for job in jobs:
                pending.append(self._pool.submit(_work, method, job))
                if len(pending) > 3 * self._count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenProcessPool:
            raise TraceError(
                "a worker process was ended from outside, as when the machine runs out of memory"
            ) from None


def _start(worker: object, folder: Path) -> None:
    global _worker
    _worker = worker
    # Ctrl-C reaches every process, and the main one ends the others.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    gc.disable()
    gc.freeze()


def _end_with_parent(folder: Path) -> None:
    """If the main process is killed, it can neither end the workers nor remove the files."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    # Another worker, or this one's job, may still be adding a file.
    for _ in range(100):
        if folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _work(method: Callable[[Any, J], R], job: J) -> R:
    return _collecting_after(method, _worker, job)


def _collecting_after(method: Callable[[W, J], R], worker: W, job: J) -> R:
    """Nearly all that a job makes lives until its end, so garbage is looked for only then."""
    result = method(worker, job)
    gc.collect(0)
    return result
