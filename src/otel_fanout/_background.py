"""Background threads, and waiting for them, in a process that gevent or eventlet may patch at any moment.

Patching turns new threads into greenlets, and new locks into ones that only greenlets can share. What was made
before stays as it was. So everything here is built on the operating system's own threads and locks, which work from
anywhere. A greenlet must never block on such a lock, since all greenlets would stop with it: it polls instead.
"""

import _thread
import importlib.util
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from ._faults import log_fault

native: Any = importlib.util.module_from_spec(_thread.__spec__)
"""A second copy of `_thread`, which no patching has touched or will."""
native.__loader__.exec_module(native)

_LONGEST_WAIT = 3600.0
_SHORTEST_POLL, _LONGEST_POLL = 0.0005, 0.02


def _is_patched() -> bool:
    return str(getattr(time.sleep, "__module__", "")).startswith(("gevent", "eventlet"))


# Once patched, `threading` knows only the ids of greenlets.
_main_thread = native.get_ident() if _is_patched() else threading.main_thread().ident


def on_greenlet() -> bool:
    """Return whether the caller shares its thread with the application's greenlets."""
    return native.get_ident() == _main_thread and _is_patched()


class Signal:
    """Wakes one waiter. Setting it never blocks, so the garbage collector may do it."""

    def __init__(self) -> None:
        self._lock = native.allocate_lock()
        self._lock.acquire()

    def set(self) -> None:
        try:  # noqa: SIM105 (it runs twice for each write to a ledger, and contextlib.suppress is slow)
            self._lock.release()
        except RuntimeError:
            pass  # It is set already.

    def wait(self, timeout: float) -> bool:
        """Return whether the signal was set in time, and clear it."""
        if not on_greenlet():
            return bool(self._lock.acquire(timeout=max(0, min(timeout, _LONGEST_WAIT))))
        start = time.monotonic()
        while not self._lock.acquire(blocking=False):
            waited = time.monotonic() - start
            if waited >= timeout:
                return False
            time.sleep(min(max(waited / 4, _SHORTEST_POLL), _LONGEST_POLL, timeout - waited))
        return True


class BackgroundThread:
    """Calls the method `step` over and over, for as long as its object lives.

    `step` returns the seconds until it is due again; `wake` cuts that short. With `cooperative`, a greenlet takes over
    once the process is patched, for work that uses the application's locks and sockets. No method blocks.
    """

    def __init__(self, step: Callable[[], float], *, cooperative: bool) -> None:
        self._step = weakref.WeakMethod(step, lambda _: self._signal.set())
        self._cooperative = cooperative
        self.reset()

    def reset(self) -> None:
        """Forget the thread, as a forked child must. A greenlet survives the fork, and then ends by itself."""
        self._signal = Signal()
        self._starting = native.allocate_lock()
        self._started = self._is_greenlet = False
        self._ident = None

    def is_current(self) -> bool:
        return bool(self._ident == native.get_ident())

    def wake(self) -> None:
        self.start()
        self._signal.set()

    def start(self) -> None:
        """Make sure that a thread of the right kind is running."""
        greenlet = self._cooperative and on_greenlet()
        if self._has_suitable_thread(greenlet) or not self._starting.acquire(blocking=False):
            return
        try:
            if not self._has_suitable_thread(greenlet):
                replaced, self._signal = self._signal, Signal()
                replaced.set()
                self._started = False
                (_thread if greenlet else native).start_new_thread(self._run, (self._signal,))
                self._started, self._is_greenlet = True, greenlet
        except RuntimeError:  # The interpreter is exiting, or is out of threads.
            log_fault("starting a thread")
        finally:
            self._starting.release()

    def _has_suitable_thread(self, greenlet: bool) -> bool:
        return self._started and (self._is_greenlet or not greenlet)

    def _run(self, signal: Signal) -> None:
        self._ident = native.get_ident()
        while signal is self._signal and (step := self._step()):
            try:
                pause = step()
            except BaseException:  # Even a callback's SystemExit must not end the work for other runs.
                log_fault("working in the background")
                pause = _LONGEST_POLL
            del step
            signal.wait(pause)


def _in_child() -> None:
    global _main_thread
    _main_thread = native.get_ident()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
