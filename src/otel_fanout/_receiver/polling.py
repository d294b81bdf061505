"""`serve --from`: polls a backend, and hands the traces that are over to the receiver.

A backend finds traces by their start, but gets their spans later and in any order. So each stretch of time is read
several times, by sweeps that follow the present at different distances:

    ──────┬───────────────────┬─────────┬──────┬────► now
        1 hour           7.5 minutes   40 s   10 s           (with the default --settle and --give-up)

The first sweep finds most runs, the next ones bring late spans while they can still correct a verdict, and the last
finds traces that took long to appear. A trace that is still going on is watched by its id until it is over.

The sweeps' positions and the watched traces are in the ledger, and are stored only after the spans. A restart can
therefore repeat a step but never skip one, and the receiver ignores a span that it has had before.
"""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

import msgspec

from .._faults import log_fault, warn
from .._ledger.base import LedgerError
from .._ledger.connection import Connection, Transaction
from .._ledger.state import read_state, write_state
from .._model.text import SECOND
from .._sources.backends.base import Backend
from .._sources.backends.fetching import FetchedTrace, Fetcher
from .._sources.backends.window import Window
from .._sources.traces import Item, TraceError, Traces
from .batches import POLLED
from .outages import Outage, add_outages
from .settings import Settings

_LAST_SWEEP = 3600 * SECOND
_LONGEST_STEP = 600 * SECOND
"""After an outage, the position is stored each time that this much has been caught up."""
_SPANS_PER_COMMIT = 2000


class Position(msgspec.Struct):
    sweeps: list[int]
    """How far each sweep has read, the one furthest behind first."""
    watched: dict[str, int] = {}
    """When to look again at each trace that is still going on."""
    next_poll: int = 0
    """Until then no receiver starts a poll, so that several on one ledger take turns."""


def sweep_distances(settings: Settings) -> list[int]:
    """Return how far behind the present each sweep reads, longest first. No sweep reaches runs that may be pruned."""
    settle, give_up, keep = settings.settle, settings.give_up, settings.keep
    last_correction = give_up * 3 // 4
    distances = {settle, max(settle, last_correction), max(settle, min(max(_LAST_SWEEP, give_up), keep // 2))}
    distance = 4 * max(settle, SECOND // 4)
    while 3 * distance <= last_correction:
        distances.add(distance)
        distance *= 4
    return sorted(distances, reverse=True)


class Poller:
    def __init__(
        self,
        backend: Backend,
        since: int,
        settings: Settings,
        feed: Callable[[Sequence[Item]], None],
        connection: Callable[[], Connection],
    ) -> None:
        """`since` is where to begin if the ledger has no position for this backend. `feed` commits spans."""
        self._backend, self._since, self._feed, self._connection = backend, since, feed, connection
        self._settle, self._give_up = settings.settle, settings.give_up
        self._distances = sweep_distances(settings)
        self._interval = min(max(settings.settle, SECOND // 4), 60 * SECOND)
        self._key = f"poll {backend.address}"

    def run(self) -> None:
        """Poll until the process ends. It can end at any moment, since no step is lost by that."""
        while threading.main_thread().is_alive():
            try:
                self.poll()
            except (TraceError, LedgerError) as error:
                warn(f"{self._backend.address}: {error}; trying again", self._key)
            except Exception:
                # While the process exits, the receiver takes no more spans.
                if threading.main_thread().is_alive():
                    log_fault("polling a backend")
            time.sleep(self._interval / SECOND)

    def poll(self) -> None:
        """Catch up with the present, unless another receiver has just done so or is doing it."""
        with self._connection().transaction() as transaction:
            position, now = self._read_position(transaction), transaction.now
            if now < position.next_poll:
                return
            self._write_position(transaction, position, busy=True)
        self._look_at_watched(position, now)
        is_behind = True
        while is_behind:
            is_behind = self._sweep(position, now)
            with self._connection().transaction() as transaction:
                self._write_position(transaction, position, busy=is_behind)

    def _read_position(self, transaction: Transaction) -> Position:
        if stored := read_state(transaction, self._key):
            position = msgspec.json.decode(stored, type=Position)
        else:
            position = Position([self._since])
            add_outages(transaction, [Outage(POLLED, self._since, self._since, "new_ledger")])
        if len(position.sweeps) != len(self._distances):
            position.sweeps = [min(position.sweeps)] * len(self._distances)
        return position

    def _write_position(self, transaction: Transaction, position: Position, busy: bool) -> None:
        # If a poll takes longer than this, another receiver repeats some of it, which does no harm.
        position.next_poll = transaction.now + (3 * self._interval if busy else self._interval * 3 // 4)
        write_state(transaction, self._key, msgspec.json.encode(position).decode())

    def _sweep(self, position: Position, now: int) -> bool:
        """Move the sweeps that are due forward, and return whether there is more to catch up."""
        for index, distance in enumerate(self._distances):
            # What a sweep further behind has read needs no reading by this one.
            since = position.sweeps[index] = max(position.sweeps[: index + 1])
            goal = now - distance
            if goal - since <= distance // 8:
                continue
            window = Window(since, min(goal, since + max(_LONGEST_STEP, (goal - since) // 20)))
            self._take(self._fetcher().in_window(window), position, now)
            position.sweeps[index] = window.until
            if window.until < goal:
                return True
        return False

    def _look_at_watched(self, position: Position, now: int) -> None:
        due = [id for id, moment in position.watched.items() if moment <= now]
        for id in due:
            del position.watched[id]
        self._take(self._fetcher().with_ids(due), position, now)

    def _fetcher(self) -> Fetcher:
        return Fetcher(self._backend, self._warn_of_unreadable)

    def _warn_of_unreadable(self, problem: str) -> None:
        warn(f"{self._backend.address}: a trace is left out: {problem}", f"{self._key} unreadable")

    def _items_of(self, trace: FetchedTrace) -> list[Item]:
        # `Traces` drops repeated spans, and tells the clock of a backend that does not name the SDK.
        traces = Traces()
        try:
            traces.add(trace.spans, "")
        except TraceError as error:
            self._warn_of_unreadable(str(error))
            return []
        return [*traces.finish().by_id[trace.number].values(), *trace.partials]

    def _take(self, traces: Iterable[FetchedTrace], position: Position, now: int) -> None:
        items: list[Item] = []
        for trace in traces:
            if (next_look := self._next_look(trace, now)) is not None:
                position.watched[trace.id] = next_look
            if not trace.is_going_on(self._settle, self._give_up):
                items += self._items_of(trace)
            if len(items) >= _SPANS_PER_COMMIT:
                self._feed(items)
                items = []
        if items:
            self._feed(items)

    def _next_look(self, trace: FetchedTrace, now: int) -> int | None:
        start, end = min(span.start for span in trace.spans), trace.last_activity
        if trace.is_going_on(self._settle, self._give_up):
            # The longer a trace lasts, the less often it is fetched.
            return now + (0 if trace.has_ended else min((now - start) // 8, self._give_up // 4))
        # The early sweeps have passed a long trace by the time that its late spans come.
        late_spans_until = end + min(6 * self._settle, self._give_up // 2)
        return late_spans_until if end - start > 2 * self._settle and trace.asked_at < late_spans_until else None
