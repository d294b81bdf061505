"""One thread for the deadlines of all runs."""

import heapq
import os
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from math import inf
from typing import Any

from ._background import BackgroundThread, native

Action = Callable[[], None]
Alarm = list[Any]
"""An alarm holds its time, a number that breaks ties, and its action. Cancelling it sets the action to None."""


class Timer:
    def __init__(self) -> None:
        self._thread = BackgroundThread(self._step, cooperative=True)
        self._numbers = count()
        self.reset()

    def reset(self) -> None:
        """A forked child starts without its parent's alarms."""
        self._thread.reset()
        self._lock = native.RLock()
        self._heap: list[Alarm] = []
        self._cancelled = 0
        self._soon: deque[Action] = deque()

    def start(self) -> None:
        """Let a greenlet take over, if the process has been patched since the last alarm was set."""
        self._thread.start()

    def after(self, seconds: float, action: Action) -> Alarm:
        alarm = [time.monotonic() + seconds, next(self._numbers), action]
        with self._lock:
            heapq.heappush(self._heap, alarm)
            is_next = self._heap[0] is alarm
        if is_next:
            self._thread.wake()
        else:
            self._thread.start()
        return alarm

    def cancel(self, alarm: Alarm) -> None:
        with self._lock:
            alarm[2] = None
            self._cancelled += 1
            if self._cancelled > 16 + len(self._heap) // 2:
                # The first alarm stays, so that the next run's deadline is not the earliest and wakes no thread.
                self._heap[1:] = [each for each in self._heap[1:] if each[2]]
                heapq.heapify(self._heap)
                self._cancelled = 0

    def soon(self, action: Action) -> None:
        """Run the action on the timer's thread. This waits for no lock, so the garbage collector may call it."""
        self._soon.append(action)
        self._thread.wake()

    def _step(self) -> float:
        with self._lock:
            if self._soon:
                action: Action | None = self._soon.popleft()
            elif self._heap and self._heap[0][0] <= time.monotonic():
                action = heapq.heappop(self._heap)[2]
            else:
                return self._heap[0][0] - time.monotonic() if self._heap else inf
        if action:
            action()
        return 0


TIMER = Timer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=TIMER.reset)
