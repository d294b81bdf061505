"""A backend's window of time as the input of a command that reads traces once, such as `check`."""

import time
from collections.abc import Callable, Iterator

from ..._model.text import SECOND, plural
from ..traces import Partial, TraceError, recorded_freezes
from .address import BackendError
from .base import Backend, Item
from .fetching import FetchedTrace, Fetcher
from .window import Window

SETTLE = 10 * SECOND
"""How long after a trace's end its spans may still be on their way. An SDK sends a batch every five seconds."""
GIVE_UP = 600 * SECOND
"""A trace that lacks its outermost span is still going on until it has been quiet for this long."""
_CLOCK_SLACK = 1_000_000

CountProgress = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is done, and how much there is."""


class WindowReader:
    def __init__(self, backend: Backend, window: Window, progress: CountProgress) -> None:
        self.backend, self.window, self._progress = backend, window, progress
        self.label = str(backend.address)
        self.trace_ids: set[int] = set()
        """The traces that have been read."""
        self.left_for_later = 0

    def items(self, only: int | None = None) -> Iterator[Item]:
        """Yield the spans of every trace that started in the window and is over.

        If the backend has the trace `only`, yield that one instead, whatever its time.
        """
        try:
            if only is not None and (wanted := self._look_up(only)):
                self.trace_ids.add(only)
                yield from wanted.spans
                yield from wanted.partials
                return
            for trace in self._finished_traces():
                self.trace_ids.add(trace.number)
                yield from trace.spans
                yield from trace.partials
                if self._resumes_an_earlier_run(trace):
                    yield Partial(trace.number, "its run began before the window, so give an earlier --since")
        except TraceError as error:
            raise BackendError(f"{self.label}: {error}") from None

    def notes(self) -> list[str]:
        """What the user should know about the window, once it has been read."""
        if self.left_for_later:
            return [f"{self.label}: left {plural(self.left_for_later, 'trace')} for later, as still going on"]
        if not self.trace_ids:
            return [f"{self.label}: no trace started {self.window}; check the address and --since"]
        return []

    def _look_up(self, trace_id: int) -> FetchedTrace | None:
        # If this request goes wrong, reading the window shows why.
        return next(Fetcher(self.backend, lambda problem: None).with_ids([self.backend.spell(trace_id)]), None)

    def _finished_traces(self) -> Iterator[FetchedTrace]:
        fetcher = Fetcher(self.backend)
        just_ended: dict[str, int] = {}
        settled_at = 0
        self._progress(f"searching {self.label}", 0, 0)
        for done, trace in enumerate(fetcher.in_window(self.window), 1):
            self._progress(f"fetching traces from {self.label}", done, fetcher.total)
            if not self.window.includes(self.backend.start_of(trace.spans)):
                continue
            if not trace.is_going_on(SETTLE, GIVE_UP):
                yield trace
            elif trace.has_ended:
                just_ended[trace.id] = len(trace.spans)
                settled_at = max(settled_at, min(time.time_ns(), trace.last_activity) + SETTLE)
            else:
                self.left_for_later += 1
        if just_ended:
            yield from self._once_settled(just_ended, settled_at)

    def _once_settled(self, span_counts: dict[str, int], settled_at: int) -> Iterator[FetchedTrace]:
        """Wait for the traces that have only just ended, so that a check can follow the tests that made them."""
        self._progress(f"waiting for the last spans of {plural(len(span_counts), 'trace')}", 0, 0)
        time.sleep(max(0, settled_at - time.time_ns()) / SECOND)
        self.left_for_later += len(span_counts)
        for trace in Fetcher(self.backend).with_ids(span_counts):
            # A trace from a clock that runs ahead is quiet if it has not grown.
            if len(trace.spans) == span_counts[trace.id] or not trace.is_going_on(SETTLE, GIVE_UP):
                self.left_for_later -= 1
                yield trace

    def _resumes_an_earlier_run(self, trace: FetchedTrace) -> bool:
        """The calls from before its suspension are then in a trace that the window does not hold."""
        return any(freeze < self.window.since - _CLOCK_SLACK for freeze in recorded_freezes(trace.spans))
