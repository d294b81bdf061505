"""The traces that wait in the ledger.

`fanout_spans` has their batches. `fanout_traces` is the queue, with a row for each trace: when it is next due, and
whether it is `finished`, which means that it is only to be deleted then. Adding a batch and judging both lock that row,
so no batch is ever passed over. `fanout_ties` groups traces into families, which are judged together.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from .._ledger.connection import Transaction
from .._ledger.verdicts import FOREVER
from .._model import limits
from .._model.text import MS
from .batches import Batch, EncodedBatch, encode_batch
from .losses import Loss
from .settings import Settings

TRACES_PER_CLAIM = 400
_BYTES_PER_CLAIM = 2 * 2**20


class HeldTrace(msgspec.Struct, eq=False):
    key: str
    due_at: int
    size: int
    finished: bool
    batches: list[tuple[int, str]] = []
    """The time at which each was received, and its JSON."""

    @property
    def id(self) -> int:
        return int(self.key, 16)


class Family(NamedTuple):
    traces: list[HeldTrace]
    is_whole: bool = True
    """False if more traces are tied to these than a receiver judges together."""


class TraceStore:
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    def add(self, batches: Sequence[EncodedBatch], settings: Settings) -> None:
        transaction, queued = self._transaction, dict[str, tuple[int, int, int]]()
        for batch in batches:
            wait = 0 if batch.is_polled else settings.settle if batch.has_parent else settings.give_up
            due_at, size, has_parent = queued.get(batch.trace, (FOREVER, 0, 0))
            has_parent |= batch.has_parent or batch.is_polled
            queued[batch.trace] = min(due_at, transaction.now + wait), size + len(batch.body), has_parent
        # All processes lock the rows in one order, so that none can wait for another in a circle.
        transaction.insert(
            "fanout_traces",
            [(trace, *map(int, columns), 0) for trace, columns in sorted(queued.items())],
            f"ON CONFLICT (trace) DO UPDATE SET due_at = {transaction.database.least}(fanout_traces.due_at,"
            " excluded.due_at - CASE WHEN fanout_traces.has_parent > excluded.has_parent"
            f" THEN {settings.give_up - settings.settle} ELSE 0 END), size = fanout_traces.size + excluded.size,"
            " has_parent = fanout_traces.has_parent | excluded.has_parent, finished = 0",
        )
        self._insert(batches, transaction.now)
        ties = {(tie, batch.trace) for batch in batches for tie in batch.ties}
        transaction.insert("fanout_ties", sorted(ties), "ON CONFLICT DO NOTHING")

    def claim(self, most: int) -> list[Family] | None:
        """Lock and load some of the families that are due, and delete finished traces. None if nothing is due."""
        due = self._select("due_at <= ? ORDER BY due_at LIMIT ?", self._transaction.now, most)
        if not due:
            return None
        families: list[Family] = []
        finished, size = [], 0
        for family in self._families_of(due):
            if all(trace.finished for trace in family.traces):
                finished += [trace for trace in family.traces if trace.due_at <= self._transaction.now]
                continue
            own_size = self._trim(family)
            if not families or size + own_size <= _BYTES_PER_CLAIM:
                families.append(family)
                size += own_size
        self.delete(finished)
        traces = {trace.key: trace for family in families for trace in family.traces}
        sql = "SELECT trace, received_at, body FROM fanout_spans WHERE trace IN (...)"
        for key, received_at, body in self._transaction.select_in(sql, traces):
            traces[key].batches.append((received_at, body))
        return families

    def postpone_first(self, delay: int) -> None:
        """Put off the trace that has been due the longest."""
        due = self._select("due_at <= ? ORDER BY due_at LIMIT 1", self._transaction.now)
        self._postpone(due, delay)

    def reschedule(self, traces: Iterable[HeldTrace]) -> None:
        """Store the `due_at` and `finished` that the traces now have."""
        self._transaction.insert(
            "fanout_traces",
            [(trace.key, trace.due_at, trace.size, 1, int(trace.finished)) for trace in traces],
            "ON CONFLICT (trace) DO UPDATE SET due_at = excluded.due_at, size = excluded.size, has_parent = 1,"
            " finished = excluded.finished",
        )

    def delete(self, traces: Sequence[HeldTrace]) -> None:
        for table in ("fanout_spans", "fanout_ties", "fanout_traces"):
            self._transaction.execute_in(f"DELETE FROM {table} WHERE trace IN (...)", [trace.key for trace in traces])

    def give_up(self, losses: dict[HeldTrace, Loss]) -> None:
        """Replace the batches of each trace by a note that they are lost."""
        self._replace_batches(losses, FOREVER, self._transaction.now)
        # The id of a run that is over may be used again.
        over = [trace.key for trace, loss in losses.items() if loss.latest_start < FOREVER]
        self._transaction.execute_in("DELETE FROM fanout_ties WHERE tie LIKE 'run:%' AND trace IN (...)", over)

    def _replace_batches(self, losses: dict[HeldTrace, Loss], until: int, received_at: int) -> None:
        sql = "DELETE FROM fanout_spans WHERE received_at <= ? AND trace IN (...)"
        self._transaction.execute_in(sql, [trace.key for trace in losses], until)
        self._insert([encode_batch(trace.id, Batch(losses=[loss])) for trace, loss in losses.items()], received_at)

    def _insert(self, batches: Sequence[EncodedBatch], received_at: int) -> None:
        rows = [(batch.trace, received_at, batch.latest_start, len(batch.body), batch.body) for batch in batches]
        self._transaction.insert("fanout_spans", rows)

    def _select(self, condition: str, *values: object) -> list[HeldTrace]:
        sql = f"{_SELECT_TRACES} {condition}{self._transaction.database.lock_or_skip}"
        return [HeldTrace(*row) for row in self._transaction.select(sql, *values)]

    def _families_of(self, due: list[HeldTrace]) -> Iterator[Family]:
        """Yield the families that could be locked. Another process has a part of each of the others."""
        neighbours, is_whole = self._ties_around([trace.key for trace in due])
        if not is_whole and len(due) > 1:
            yield from self._families_of(due[: len(due) // 2])
            return
        transaction, locked = self._transaction, {trace.key: trace for trace in due}
        others = neighbours.keys() - locked.keys()
        sql = f"{_SELECT_TRACES} trace IN (...)"
        locked |= {
            row[0]: HeldTrace(*row) for row in transaction.select_in(sql + transaction.database.lock_or_skip, others)
        }
        busy = {row[0] for row in transaction.select_in(sql, others - locked.keys())}
        seen: set[str] = set()
        for trace in due:
            if trace.key not in neighbours:
                yield Family([trace])
            elif trace.key not in seen:
                seen |= (keys := _reachable(trace.key, neighbours))
                members = [locked[key] for key in sorted(keys) if key in locked]
                if busy.isdisjoint(keys):
                    yield Family(members, is_whole)
                else:
                    # The delay is random, so that two processes do not keep locking half of a family each.
                    self._postpone(members, random.randrange(50 * MS, 500 * MS))

    def _postpone(self, traces: list[HeldTrace], delay: int) -> None:
        due_at = self._transaction.now + delay
        sql = "UPDATE fanout_traces SET due_at = ? WHERE due_at < ? AND trace IN (...)"
        self._transaction.execute_in(sql, [trace.key for trace in traces], due_at, due_at)

    def _ties_around(self, keys: list[str]) -> tuple[dict[str, set[str]], bool]:
        """Return the graph of ties that can be reached from the traces, and whether it is whole."""
        neighbours: dict[str, set[str]] = {}
        seen, frontier = set(keys), set(keys)
        while frontier and len(neighbours) <= limits.TIED_TRACES:
            for column in ("trace", "tie"):
                sql = f"SELECT tie, trace FROM fanout_ties WHERE {column} IN (...) LIMIT {limits.TIED_TRACES + 1}"
                for tie, trace in self._transaction.select_in(sql, frontier):
                    neighbours.setdefault(tie, set()).add(trace)
                    neighbours.setdefault(trace, set()).add(tie)
            frontier = neighbours.keys() - seen
            seen |= frontier
        return neighbours, len(neighbours) <= limits.TIED_TRACES

    def _trim(self, family: Family) -> int:
        """Drop the oldest batches of a family that would not fit in memory, and return the size that is left."""
        if (size := sum(trace.size for trace in family.traces)) <= limits.HELD_TRACE_BYTES:
            return size
        traces, losses, until = {trace.key: trace for trace in family.traces}, dict[HeldTrace, Loss](), 0
        sql = "SELECT received_at, trace, latest_start, size FROM fanout_spans WHERE trace IN (...)"
        for received_at, key, latest_start, own_size in sorted(self._transaction.select_in(sql, traces)):
            if size <= limits.HELD_TRACE_BYTES and received_at > until:
                break
            trace, until, size = traces[key], received_at, size - own_size
            trace.size -= own_size
            losses[trace] = Loss("too_large", max(latest_start, losses[trace].latest_start if trace in losses else 0))
        self._replace_batches(losses, until, until)
        self.reschedule(losses)
        return size


_SELECT_TRACES = "SELECT trace, due_at, size, finished FROM fanout_traces WHERE"


def _reachable(first: str, neighbours: dict[str, set[str]]) -> set[str]:
    found, pending = {first}, [first]
    while pending:
        new = neighbours[pending.pop()] - found
        found |= new
        pending += new
    return found
