"""Measures how long an asyncio loop stands still, by how late a heartbeat comes."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic_ns
from typing import TYPE_CHECKING

from .._model.text import MS, SECOND
from .ids import random_bits

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

# The beat is quick after a span has started, when a tool's body is about to run, and slows as that span ages.
_QUICKEST, _SLOWEST, _SLOWING = 2 * MS, 100 * MS, 3
_JITTER = 3 * MS
"""Lateness up to this is the scheduler's, and no stall."""


class Heartbeat:
    """One for each loop that has runs. Only the loop holds it strongly, never the other way round."""

    __slots__ = ("_due", "_handle", "_interval", "_stalled", "_stirred", "id", "loop", "users")

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.id = random_bits(32)
        self.loop = weakref.ref(loop)
        self.users = 1
        self._stalled = self._due = self._interval = 0
        self._handle: Callable[[], Handle | None] = lambda: None
        self._stirred = now = monotonic_ns()
        if loop is running_loop():
            self._schedule(loop, now)
        else:
            self._beat_soon(loop, now)

    def stalled(self) -> int:
        """The total so far. The difference of two readings is the stalled time between them."""
        return self._stalled + self._charge(monotonic_ns() - self._due)

    def stir(self) -> int:
        """A span starts, on any thread: quicken the beat, and return the total so far."""
        self._stirred = now = monotonic_ns()
        late = now - self._due
        if late < -_QUICKEST and (loop := self.loop()) is not None:
            self._beat_soon(loop, now)
        return self._stalled + self._charge(late) if late > _JITTER else self._stalled

    def _beat_soon(self, loop: AbstractEventLoop, now: int) -> None:
        self._due, self._interval = now, 0
        with suppress(RuntimeError):  # closed
            loop.call_soon_threadsafe(self._beat, context=Context())

    def _charge(self, late: int) -> int:
        # A stall began some time between the last beat and the one that it delays.
        return late + min(late, self._interval) if late > _JITTER else 0

    def _beat(self) -> None:
        now = monotonic_ns()
        charge, self._due = self._charge(now - self._due), now
        self._stalled += charge
        self._cancel()
        if self.users and (loop := self.loop()) is not None:
            self._schedule(loop, now)

    def _schedule(self, loop: AbstractEventLoop, now: int) -> None:
        self._interval = min(max((now - self._stirred) // _SLOWING, _QUICKEST), _SLOWEST)
        self._due = now + self._interval
        # An empty context, or the timer would keep the current span alive.
        self._handle = weakref.ref(loop.call_later(self._interval / SECOND, self._beat, context=Context()))

    def _cancel(self) -> None:
        if (handle := self._handle()) is not None:
            handle.cancel()

    def leave(self) -> None:
        """From another thread than the loop's, the next beat is the last."""
        with lock:
            self.users -= 1
            if self.users:
                return
            for key in [key for key, heartbeat in _heartbeats.items() if heartbeat is self]:
                del _heartbeats[key]
        if self.loop() is running_loop():
            self._cancel()


_heartbeats: dict[int, Heartbeat] = {}
lock = threading.RLock()


def join(loop: AbstractEventLoop) -> Heartbeat:
    """Call `leave()` later."""
    with lock:
        heartbeat = _heartbeats.get(id(loop))
        if heartbeat is None or heartbeat.loop() is not loop:
            heartbeat = _heartbeats[id(loop)] = Heartbeat(loop)
        else:
            heartbeat.users += 1
    return heartbeat


def _until_asyncio_is_imported() -> AbstractEventLoop | None:
    # A program that has not imported asyncio has no loop, and should not pay for the import.
    global running_loop
    if "asyncio" not in sys.modules or not hasattr(sys.modules["asyncio"], "_get_running_loop"):
        return None
    from asyncio import _get_running_loop

    running_loop = _get_running_loop
    return _get_running_loop()


running_loop: Callable[[], AbstractEventLoop | None] = _until_asyncio_is_imported


def waiting_loop() -> AbstractEventLoop | None:
    """On an executor's thread, the loop that awaits its present job. asyncio has no public way to tell."""
    events, frame = sys.modules.get("asyncio.events"), sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
        if frame.f_code.co_name == "run" and frame.f_globals.get("__name__") == "concurrent.futures.thread":
            future = getattr(frame.f_locals.get("self"), "future", None)
            for callback in tuple(getattr(future, "_done_callbacks", ())):
                if events and getattr(callback, "__module__", None) == "asyncio.futures":
                    held = (cell.cell_contents for cell in callback.__closure__ or ())
                    return next((each for each in held if isinstance(each, events.AbstractEventLoop)), None)
    return None


def _forget_all() -> None:
    global lock
    lock = threading.RLock()
    _heartbeats.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
