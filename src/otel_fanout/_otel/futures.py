"""Ends a span when a future is done.

A thread's future wakes those who wait for it before it runs its callbacks, so a parent could be judged in between.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from opentelemetry import trace

GRACE = 0.1
"""How long, in seconds, a verdict waits for the callbacks of a future that is done."""


class _Ending:
    """It is also a waiter of the future, and those are told under its lock, before anyone can see it done."""

    def __init__(self, id: int, end: Callable[[BaseException | None, int | None], None]) -> None:
        self._id, self._end = id, end
        self._done_at: int | None = None
        self.thread, self.give_up, self.over = 0, 0.0, threading.Event()

    def add_result(self, future: Any) -> None:
        self._done_at, self.thread, self.give_up = time.time_ns(), threading.get_ident(), time.monotonic() + GRACE
        _ENDING[self._id] = self

    add_exception = add_result

    def add_cancelled(self, future: Any) -> None:
        pass  # `cancel()` has run the callbacks long since

    def __call__(self, future: Any) -> None:
        try:
            exception = future.exception()
        except BaseException as cancellation:
            exception = cancellation
        try:
            self._end(exception, self._done_at)
        finally:
            _ENDING.pop(self._id, None)
            self.over.set()


_ENDING: dict[int, _Ending] = {}
"""By span id: those whose future is done, and whose callback has yet to run."""


def when_done(future: Any, span: trace.Span, end: Callable[[BaseException | None, int | None], None]) -> None:
    """Call `end` with the exception and the time, after the callbacks that the future already has."""
    ending = _Ending(span.get_span_context().span_id, end)
    if span.is_recording() and type(getattr(future, "_waiters", None)) is list and hasattr(future, "_condition"):
        with future._condition:
            future._waiters.insert(0, ending)
    future.add_done_callback(ending)


def await_callbacks(span_id: int) -> None:
    if (ending := _ENDING.get(span_id)) is not None and ending.thread != threading.get_ident():
        ending.over.wait(max(ending.give_up - time.monotonic(), 0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ENDING.clear)
