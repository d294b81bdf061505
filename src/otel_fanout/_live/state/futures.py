"""Ends a span when a future is done.

A thread's future wakes those who wait for it before it runs its callbacks, so its run could be judged in between.
"""

import time
from collections.abc import Callable
from typing import Any

GRACE = 0.1
"""How long, in seconds, a verdict waits for the callbacks of a future that is done."""
_POLL = 0.0005


class FutureEnding:
    """Calls `end` with the future's exception and the time, after the callbacks that the future already has."""

    def __init__(self, future: Any, end: Callable[[BaseException | None, int | None], None]) -> None:
        self._future, self._end = future, end
        self._seen_done_at: int | None = None
        self._give_up = 0.0
        self.is_over = False

    def __call__(self, future: Any) -> None:
        try:
            exception = future.exception()
        except BaseException as cancellation:
            exception = cancellation
        try:
            self._end(exception, self._seen_done_at)
        finally:
            self.is_over = True

    def notice(self, now: int) -> None:
        """If the future is done, its span ends no later than now."""
        if not self._give_up and self._future.done():
            self._seen_done_at, self._give_up = now, time.monotonic() + GRACE

    def wait(self) -> None:
        while not self.is_over and time.monotonic() < self._give_up:
            time.sleep(_POLL)
        if self._give_up and not self.is_over:
            self._seen_done_at = None  # The verdict goes ahead, so the span is still running.
