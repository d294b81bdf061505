"""Runs requests side by side, within the stated bound."""

import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import TypeVar

from ..._model import limits

T = TypeVar("T")


def run_concurrently(next_task: Callable[[], Callable[[], T] | None]) -> Iterator[T]:
    """Yield each task's result as it comes, and raise the first error.

    `next_task` returns None while it has none, and is asked again after each result. No task starts while the caller
    is busy with a result, so answers cannot pile up in memory.
    """
    finished: SimpleQueue[T | BaseException] = SimpleQueue()

    def run(task: Callable[[], T]) -> None:
        try:
            finished.put(task())
        except BaseException as error:
            finished.put(error)

    running = 0
    while True:
        while running < limits.BACKEND_REQUESTS and (task := next_task()):
            # The threads of a ThreadPoolExecutor would keep the process alive after an error or Ctrl-C.
            threading.Thread(target=run, args=(task,), name="otel-fanout request", daemon=True).start()
            running += 1
        if not running:
            return
        outcome = finished.get()
        running -= 1
        if isinstance(outcome, BaseException):
            raise outcome
        yield outcome
