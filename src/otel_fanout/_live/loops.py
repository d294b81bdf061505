"""Measures how long an asyncio loop stands still, by how late a heartbeat comes."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import cache
from time import monotonic_ns
from typing import TYPE_CHECKING, cast

from .._background import native
from .._ids import random_bits
from .._model.text import MS, SECOND

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Handle

# The beat is quick after a span has started, when a tool's body is about to run, and slows as that span ages.
_QUICKEST, _SLOWEST, _SLOWING = 2 * MS, 100 * MS, 3
_JITTER = 3 * MS
"""A beat may be this late because of the operating system's scheduler, so that counts as no stall."""
_REAL_LOOPS = ("asyncio", "uvloop", "winloop")


class Heartbeat:
    """Each event loop that has runs gets one. The loop keeps it alive, and it never keeps the loop alive."""

    __slots__ = ("_due", "_handle", "_interval", "_quickened_at", "_stalled", "id", "loop", "users")

    def __init__(self, loop: AbstractEventLoop) -> None:
        self.id = random_bits(32)
        self.loop = weakref.ref(loop)
        self.users = 1
        self._stalled = self._due = self._interval = 0
        self._handle: Callable[[], Handle | None] = lambda: None
        self._quickened_at = now = monotonic_ns()
        if loop is running_loop():
            self._schedule(loop, now)
        else:
            self._beat_soon(loop, now)

    def is_beating(self) -> bool:
        """A loop that has stopped or closed is not stalled: nothing waits for it."""
        return bool(self.users) and (loop := self.loop()) is not None and loop.is_running()

    def stalled(self) -> int:
        """Return the total stalled time so far. The difference of two readings is the stalled time between them."""
        return self._stalled + self._stall_behind(monotonic_ns() - self._due)

    def quicken(self) -> int:
        """Quicken the beat because a span is starting on some thread, and return the total stalled time so far."""
        self._quickened_at = now = monotonic_ns()
        late = now - self._due
        if late < -_QUICKEST and (loop := self.loop()) is not None:
            self._beat_soon(loop, now)
        return self._stalled + self._stall_behind(late) if late > _JITTER else self._stalled

    def _beat_soon(self, loop: AbstractEventLoop, now: int) -> None:
        self._due, self._interval = now, 0
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(self._beat, context=Context())

    def _stall_behind(self, late: int) -> int:
        # A stall began some time between the last beat and the one that it delays.
        return late + min(late, self._interval) if late > _JITTER else 0

    def _beat(self) -> None:
        now = monotonic_ns()
        stall, self._due = self._stall_behind(now - self._due), now
        self._stalled += stall
        self._cancel()
        if self.users and (loop := self.loop()) is not None:
            self._schedule(loop, now)

    def _schedule(self, loop: AbstractEventLoop, now: int) -> None:
        self._interval = min(max((now - self._quickened_at) // _SLOWING, _QUICKEST), _SLOWEST)
        self._due = now + self._interval
        # Without an empty context, the timer would keep the current span alive.
        self._handle = weakref.ref(loop.call_later(self._interval / SECOND, self._beat, context=Context()))

    def _cancel(self) -> None:
        if (handle := self._handle()) is not None:
            handle.cancel()

    def leave(self) -> None:
        """Stop beating once no run uses the loop. If this is called on another thread, the next beat is the last."""
        with lock:
            self.users -= 1
            if self.users:
                return
            for key in [key for key, heartbeat in _heartbeats.items() if heartbeat is self]:
                del _heartbeats[key]
        if self.loop() is running_loop():
            self._cancel()


_heartbeats: dict[int, Heartbeat] = {}
lock = native.RLock()


def _join(loop: AbstractEventLoop) -> Heartbeat:
    """Return the loop's heartbeat. The caller must call its `leave` later."""
    with lock:
        heartbeat = _heartbeats.get(id(loop))
        if heartbeat is None or heartbeat.loop() is not loop:
            heartbeat = _heartbeats[id(loop)] = Heartbeat(loop)
        else:
            heartbeat.users += 1
    return heartbeat


class Loops:
    """The event loops that one run measures."""

    __slots__ = ("_released", "heartbeats")

    def __init__(self) -> None:
        self.heartbeats: tuple[Heartbeat, ...] = ()
        self._released = False

    def watch(self, loop: AbstractEventLoop) -> Heartbeat | None:
        for heartbeat in self.heartbeats:
            if heartbeat.loop() is loop:
                return heartbeat
        with lock:
            if self._released:
                return None
            heartbeat = _join(loop)
            self.heartbeats += (heartbeat,)
        return heartbeat

    def heartbeat_for(self, loop: AbstractEventLoop | None, above: Heartbeat | None) -> Heartbeat | None:
        """Return the heartbeat for a span that starts on `loop`, or on a thread that works on some loop's behalf."""
        if loop is not None:
            return self.watch(loop)
        return next((each for each in (above, *self.heartbeats) if each and each.is_beating()), None)

    def release(self) -> None:
        with lock:
            heartbeats, self.heartbeats, self._released = self.heartbeats, (), True
        for heartbeat in heartbeats:
            heartbeat.leave()


def running_loop() -> AbstractEventLoop | None:
    """Return the running loop if it is known to keep real time.

    In a Temporal workflow, each timer would become part of the workflow's history.
    """
    # A program that has not imported asyncio has no loop, and should not pay for the import.
    asyncio = sys.modules.get("asyncio")
    try:
        loop: AbstractEventLoop | None = asyncio and asyncio.get_running_loop()  # type: ignore[assignment]
    except (RuntimeError, AttributeError):  # No loop runs, or asyncio is still being imported.
        return None
    return loop if loop is not None and _keeps_real_time(cast(type, type(loop))) else None


@cache
def _keeps_real_time(kind: type) -> bool:
    return any(
        base.__module__.partition(".")[0] in _REAL_LOOPS and base.__name__ != "AbstractEventLoop"
        for base in kind.__mro__
    )


def current_task(loop: AbstractEventLoop) -> object:
    return sys.modules["asyncio"].current_task(loop)


def _forget_all() -> None:
    global lock
    lock = native.RLock()
    _heartbeats.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
