"""Ends a span when a future is done.

A future can be seen done before its callbacks have run, so a parent could be judged in between.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry import trace

GRACE = 0.1
"""How long, in seconds, a verdict waits for the callbacks of a future that is done."""


_End = Callable[[BaseException | None, int | None], None]


class _Ending:
    """The future's callback. It ends the span once."""

    def __init__(self, end: _End) -> None:
        self._ends = [end]

    def __call__(self, future: Any, at: int | None = None) -> None:
        try:
            exception = future.exception()
        except BaseException as cancellation:
            exception = cancellation
        try:
            end = self._ends.pop()
        except IndexError:
            return
        end(exception, at)

    def hasten(self, now: int | None) -> None:
        """A verdict is due. An earlier callback on a loop may have evidence to add, but cannot be waited for."""


class _OnLoop(_Ending):
    """For a future without other callbacks. Awaiting one that is done does not give its loop a turn."""

    def __init__(self, end: _End, future: Any) -> None:
        super().__init__(end)
        self._future = weakref.ref(future)

    def hasten(self, now: int | None) -> None:
        if (future := self._future()) is not None and future.done():
            self(future, now)


class _OnThread(_Ending):
    """It is also a waiter of the future, and those are told under its lock, before anyone can see it done."""

    def __init__(self, end: _End) -> None:
        super().__init__(end)
        self._done_at: int | None = None
        self._thread, self._give_up, self._over = 0, 0.0, threading.Event()

    def add_result(self, future: Any) -> None:
        self._done_at, self._thread, self._give_up = time.time_ns(), threading.get_ident(), time.monotonic() + GRACE

    add_exception = add_result

    def add_cancelled(self, future: Any) -> None:
        pass  # `cancel()` has run the callbacks long since

    def __call__(self, future: Any, at: int | None = None) -> None:
        try:
            super().__call__(future, self._done_at)
        finally:
            self._over.set()

    def hasten(self, now: int | None) -> None:
        if self._thread != threading.get_ident():
            self._over.wait(max(self._give_up - time.monotonic(), 0))


_ENDINGS: weakref.WeakValueDictionary[int, _Ending] = weakref.WeakValueDictionary()
"""By span id."""


def when_done(future: Any, span: trace.Span, end: _End) -> None:
    """Call `end` with the exception and the time, after the callbacks that the future already has."""
    ending = _Ending(end)
    if span.is_recording():
        if type(getattr(future, "_waiters", None)) is list and hasattr(future, "_condition"):
            ending = _OnThread(end)
            with future._condition:
                future._waiters.insert(0, ending)
        elif hasattr(future, "_asyncio_future_blocking") and not getattr(future, "_callbacks", True):
            ending = _OnLoop(end, future)
        _ENDINGS[span.get_span_context().span_id] = ending
    future.add_done_callback(ending)


def let_end(span_id: int, now: int | None) -> None:
    """If the span's future is done, see that the span has ended. `now` is the latest that it can have."""
    if (ending := _ENDINGS.get(span_id)) is not None:
        ending.hasten(now)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ENDINGS.clear)
