"""The default ledger. It remembers finished runs up to a bound, and nothing past the process."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from .._model import limits
from .._model.history import Fact, Freeze, Report
from .._model.record import SpanRecord
from .base import Entry

# About the size of one step.
_BYTES_PER_FACT = 400


class MemoryLedger:
    shared = down = False
    offset = 0

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._facts: dict[str, dict[str, Freeze | Report]] = {}
        self._logs: dict[str, list[SpanRecord]] = {}
        self._finished: OrderedDict[str, int] = OrderedDict()
        """Their weights in facts, oldest first."""
        self._weight = 0

    def log(self, run: str, own: list[SpanRecord]) -> list[SpanRecord]:
        # All parents of a run share one list, so a step needs no storing.
        return self._logs.setdefault(run, own)

    def append(self, run: str, steps: Sequence[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        return True

    def exchange(self, run: str, entry: Entry | None, cursor: int | None) -> tuple[Sequence[Fact], int]:
        if entry is None:
            return list(self._facts.get(run, {}).values()), 0
        with self._lock:
            if entry.fact.key not in self._facts.setdefault(run, {}):
                self._facts[run][entry.fact.key] = entry.fact
                self._weight -= self._finished.pop(run, 0)
                if entry.listing.due_at is None:
                    self._finish(run)
            return list(self._facts[run].values()), 0

    def _finish(self, run: str) -> None:
        text = sum(len(fact.manifest) for fact in self._facts[run].values() if isinstance(fact, Freeze))
        self._finished[run] = weight = len(self._logs.get(run, ())) + text // _BYTES_PER_FACT
        self._weight += weight
        while len(self._finished) > (1 if self._weight > limits.REMEMBERED_FACTS else limits.REMEMBERED_RUNS):
            oldest, weight = self._finished.popitem(last=False)
            self._weight -= weight
            del self._facts[oldest]
            self._logs.pop(oldest, None)

    def overdue(self, grace: int) -> Sequence[str]:
        return ()

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        pass
