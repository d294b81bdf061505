"""One thread for the deadlines of all runs."""

import heapq
import os
import threading
import time
from collections.abc import Callable
from itertools import count
from math import inf
from queue import Empty, SimpleQueue
from typing import Any

from ._faults import log_fault

Action = Callable[[], None]
Alarm = list[Any]
"""Its time, a tie-breaker, and its action or, once cancelled, None."""


class Timer:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._heap: list[Alarm] = []
        self._order = count()
        self._cancelled = 0
        self._inbox: SimpleQueue[Action | None] = SimpleQueue()
        self._wakes_at = inf
        self._started = False

    def after(self, seconds: float, action: Action) -> Alarm:
        when = time.monotonic() + seconds
        alarm = [when, next(self._order), action]
        with self._lock:
            heapq.heappush(self._heap, alarm)
            if when < self._wakes_at:
                self._wakes_at = when
                self._inbox.put(None)
            if not self._started:
                self._start()
        return alarm

    def _start(self) -> None:
        try:
            threading.Thread(target=self._work, name="otel-fanout-timer", daemon=True).start()
            self._started = True
        except RuntimeError:  # the interpreter is exiting, or out of threads
            log_fault("starting its timer")

    def cancel(self, alarm: Alarm) -> None:
        with self._lock:
            alarm[2] = None
            self._cancelled += 1
            if self._cancelled > 16 + len(self._heap) // 2:
                self._heap[:] = [each for each in self._heap if each[2] is not None]
                heapq.heapify(self._heap)
                self._cancelled = 0

    def soon(self, action: Action) -> None:
        """Takes no lock, so the garbage collector may call it."""
        self._inbox.put(action)

    def _work(self) -> None:
        while True:
            try:
                (self._next() or (lambda: None))()
            except BaseException:  # even SystemExit from a callback must not end the deadlines of other runs
                log_fault("reporting a deadline")

    def _next(self) -> Action | None:
        with self._lock:
            now = time.monotonic()
            if self._heap and self._heap[0][0] <= now:
                action: Action | None = heapq.heappop(self._heap)[2]
                return action
            # Staying with an earlier time, though its alarm is gone, saves being woken by each next run.
            self._wakes_at = min(
                self._heap[0][0] if self._heap else inf, self._wakes_at if self._wakes_at > now else inf
            )
            wait = min(self._wakes_at - now, 3600)
        try:
            return self._inbox.get(timeout=wait)
        except Empty:
            return None


TIMER = Timer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: Timer.__init__(TIMER))
