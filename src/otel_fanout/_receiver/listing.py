"""The recent runs, for the page and for `/api/runs`."""

from collections import OrderedDict

from .._model import limits
from .._model.text import to_json
from .._runs.replay import JudgedRun


class Listing:
    def __init__(self) -> None:
        self._runs: OrderedDict[tuple[int | None, int | None], tuple[JudgedRun, int]] = OrderedDict()
        self._size = 0

    def put(self, run: JudgedRun) -> None:
        self.remove(run.trace_id, run.span_id)
        size = len(to_json(run.verdict))
        self._runs[run.trace_id, run.span_id] = run, size
        self._size += size
        while len(self._runs) > limits.LISTED_RUNS or (self._size > limits.LISTED_BYTES and len(self._runs) > 1):
            self.remove(*next(iter(self._runs)))

    def remove(self, trace_id: int | None, span_id: int | None) -> None:
        self._size -= self._runs.pop((trace_id, span_id), (None, 0))[1]

    def runs(self) -> list[JudgedRun]:
        """The latest first."""
        return [run for run, _ in reversed(self._runs.values())]
