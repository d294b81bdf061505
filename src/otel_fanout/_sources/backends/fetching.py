"""Fetches whole traces from a backend: those of a window, or those with given ids."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..._model.span import Span
from ..._model.text import printable
from ..traces import Partial, TraceError
from .address import BackendError
from .base import REPEATED_PAGE, STILL_ARRIVING, Backend, Item, Search, SearchPage
from .client import AnswerTooLargeError, StatusError
from .concurrency import run_concurrently
from .window import Window


@dataclass
class FetchedTrace:
    number: int
    id: str
    """The trace id as the backend spells it."""
    asked_at: int
    """When the request began. A span that reached the backend later may be lacking."""
    spans: list[Span] = field(default_factory=list)
    partials: list[Partial] = field(default_factory=list)

    @property
    def last_activity(self) -> int:
        return max(span.end or span.start for span in self.spans)

    @property
    def has_ended(self) -> bool:
        """Whether its outermost span has come. A span reaches a backend when it ends, so that one comes last."""
        ids = {span.id for span in self.spans}
        outermost = [span for span in self.spans if span.parent_id not in ids]
        if any(span.end is None for span in outermost) or Partial(self.number, STILL_ARRIVING) in self.partials:
            return False
        return any(span.parent_id is None for span in outermost) or all(span.remote for span in outermost)

    def is_going_on(self, settle: int, give_up: int) -> bool:
        return self.asked_at - self.last_activity < (settle if self.has_ended else give_up)


def _refuse(problem: str) -> None:
    raise BackendError(problem)


class Fetcher:
    """Fetches traces concurrently. It yields each trace once, and holds only the answers that are under way."""

    def __init__(self, backend: Backend, on_unreadable: Callable[[str], None] = _refuse) -> None:
        """`on_unreadable` is told why a single trace cannot be had. If it returns, the trace is left out."""
        self._backend, self._on_unreadable = backend, on_unreadable
        self._searches: list[Search] = []
        self._searched: set[Search] = set()
        self._waiting: deque[str] = deque()
        self._found: set[int] = set()
        self._pending: dict[int, str] = {}
        """The traces that have been found but not yet fetched."""

    @property
    def total(self) -> int:
        """How many traces have been found so far."""
        return len(self._found)

    def in_window(self, window: Window) -> Iterator[FetchedTrace]:
        """Yield the traces that the backend finds in the window. Raises BackendError unless that was all of them."""
        self._searches.append(Search(window))
        try:
            yield from self._run()
            if self._pending and not self._backend.lists_empty_traces:
                self._on_unreadable(f"it listed trace {min(self._pending):032x}, and then gave none of its spans")
        except TraceError as error:
            raise BackendError(f"the traces {window} were not read whole: {error}") from None

    def with_ids(self, ids: Iterable[str]) -> Iterator[FetchedTrace]:
        """Yield those of the traces that the backend has."""
        self._expect(ids)
        return self._run()

    def _run(self) -> Iterator[FetchedTrace]:
        for page, traces in run_concurrently(self._next_request):
            self._expect(page.ids)
            self._plan(page.more)
            for trace in traces:
                if trace.number in self._pending or trace.number not in self._found:
                    self._found.add(trace.number)
                    trace.id = self._pending.pop(trace.number, trace.id)
                    yield trace

    def _expect(self, ids: Iterable[str]) -> None:
        for id in ids:
            if (number := self._backend.number_of(id)) not in self._found:
                self._found.add(number)
                self._pending[number] = id
                self._waiting.append(id)

    def _plan(self, searches: Sequence[Search]) -> None:
        if not self._searched.isdisjoint(searches):
            raise BackendError(REPEATED_PAGE)
        self._searched.update(searches)
        self._searches += searches

    def _next_request(self) -> Callable[[], tuple[SearchPage, list[FetchedTrace]]] | None:
        # Searches go first, so that the total is soon known.
        if self._searches:
            return partial(self._search, self._searches.pop())
        count = min(self._backend.batch_size, len(self._waiting))
        ids = [self._waiting.popleft() for _ in range(count)]
        return (lambda: (SearchPage([]), self._fetch(ids))) if ids else None

    def _search(self, search: Search) -> tuple[SearchPage, list[FetchedTrace]]:
        asked_at = time.time_ns()
        page = self._backend.search(search)
        return page, _by_trace(page.items, asked_at)

    def _fetch(self, ids: list[str]) -> list[FetchedTrace]:
        asked_at, numbers = time.time_ns(), set(map(self._backend.number_of, ids))
        try:
            return [trace for trace in _by_trace(self._backend.fetch(ids), asked_at) if trace.number in numbers]
        except TraceError as error:
            if not _is_caused_by_a_trace(error):
                raise
            if len(ids) == 1:
                self._on_unreadable(f"trace {printable(ids[0])}: {error}")
                return []
        return self._fetch(ids[::2]) + self._fetch(ids[1::2])


def _is_caused_by_a_trace(error: TraceError) -> bool:
    """Whether a request for other traces could succeed. An error that is no BackendError is a reader's."""
    if isinstance(error, StatusError):
        return error.status == 404
    return isinstance(error, AnswerTooLargeError) or not isinstance(error, BackendError)


def _by_trace(items: Iterable[Item], asked_at: int) -> list[FetchedTrace]:
    traces: dict[int, FetchedTrace] = {}
    for item in items:
        number = item.trace
        if (trace := traces.get(number)) is None:
            trace = traces[number] = FetchedTrace(number, f"{number:032x}", asked_at)
        if isinstance(item, Span):
            trace.spans.append(item)
        else:
            trace.partials.append(item)
    return [trace for trace in traces.values() if trace.spans]
