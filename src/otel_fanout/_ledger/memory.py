"""The default ledger. It remembers finished runs up to a bound, and nothing past the process."""

from collections import OrderedDict
from collections.abc import Sequence

from .._background import native
from .._model import limits
from .._model.history import Fact, Freeze
from .._model.record import SpanRecord
from .base import Cursor, Entry

# This is about the size of one span's record.
_BYTES_PER_FACT = 400


class MemoryLedger:
    shared = down = False
    offset = 0

    def __init__(self) -> None:
        self._lock = native.RLock()
        self._facts: dict[str, list[Fact]] = {}
        self._keys: dict[str, set[str]] = {}
        self._finished: OrderedDict[str, int] = OrderedDict()
        """The size of each finished run, counted in facts, the oldest run first."""
        self._weight = 0

    def append(self, run: str, records: Sequence[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        self._facts.get(run, []).extend(records)  # A run that has been forgotten stays forgotten.
        return True

    def exchange(self, run: str, entry: Entry | None, cursor: Cursor | None) -> tuple[Sequence[Fact], Cursor]:
        with self._lock:
            if entry is not None and entry.fact.key not in self._keys.setdefault(run, set()):
                self._keys[run].add(entry.fact.key)
                self._facts.setdefault(run, []).append(entry.fact)
                self._weight -= self._finished.pop(run, 0)
                if entry.listing and entry.listing.due_at is None:
                    self._finish(run)
            facts = self._facts.get(run, [])[cursor:]
        return facts, (cursor or 0) + len(facts)

    def _finish(self, run: str) -> None:
        facts = self._facts[run]
        text = sum(len(fact.manifest) for fact in facts if isinstance(fact, Freeze))
        self._finished[run] = weight = len(facts) - len(self._keys[run]) + text // _BYTES_PER_FACT
        self._weight += weight
        while len(self._finished) > (1 if self._weight > limits.REMEMBERED_FACTS else limits.REMEMBERED_RUNS):
            oldest, weight = self._finished.popitem(last=False)
            self._weight -= weight
            del self._facts[oldest], self._keys[oldest]

    def read_all(self, runs: Sequence[str], cursor: Cursor | None) -> dict[str, Sequence[Fact]]:
        return {run: self.exchange(run, None, cursor)[0] for run in runs}

    def overdue(self, grace: int) -> Sequence[str]:
        return ()

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        pass
