"""Lets a process work for runs whose parent is in another process."""

import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial

from opentelemetry.trace import SpanContext

from ..._ledger.base import Ledger, LedgerError
from ..._model.history import History
from ..._timer import TIMER
from ..loops import running_loop
from ..offload import in_background
from ..state.lifecycle import Stage
from ..state.processes import OtherProcesses
from ..state.registry import RunRegistry
from ..state.run import Run
from . import propagation
from .parent import SharedRun
from .watchdog import Watchdog
from .worker import WorkerRun

_CACHED_RUNS = 64
_LAST_WORK = 2.0
"""How many seconds a shutdown gives to each kind of work that is left for the runs of other processes."""


class Workers(OtherProcesses):
    run_class = SharedRun
    serving: dict[Run, None]

    def __init__(self, registry: RunRegistry) -> None:
        self._ledger, self._watchdog = registry.ledger, Watchdog(registry)
        self.serving = {}
        self._histories: OrderedDict[str, History] = OrderedDict()
        """The manifests of recent runs, by their mark."""
        self._fetches: set[Future[None]] = set()

    def run_key_in(self, context: SpanContext) -> str | None:
        mark = propagation.mark_in(context)
        return mark and propagation.key_in(mark)

    def run_of(self, context: SpanContext) -> Run | None:
        """An event loop does not wait for the run's manifest."""
        if (mark := propagation.mark_in(context)) is None:
            return None
        TIMER.start()
        run = WorkerRun(propagation.key_in(mark), self._ledger, self._watchdog.review_later)
        if mark in self._histories or running_loop() is None:
            run.begin(self._history(mark))
        else:
            self._fetches.add(fetch := in_background(lambda: run.begin(self._history(mark))))
            fetch.add_done_callback(self._fetches.discard)
        return None if run.stage is Stage.CLOSED else run

    def _history(self, mark: str) -> History | None:
        """Return None if the ledger does not answer."""
        if (history := self._histories.get(mark)) is not None:
            return history
        history = History()
        try:
            history.learn(self._ledger.exchange(propagation.key_in(mark), None, None)[0])
        except LedgerError:
            return None
        # Version 0 comes from a worker that had no manifest yet, so that mark would not change with a revision.
        if history.manifests and not mark.endswith(".0"):
            self._histories[mark] = history
            if len(self._histories) > _CACHED_RUNS:
                self._histories.popitem(last=False)
        return history

    def serve(self, run: Run) -> Callable[[], None] | None:
        if not isinstance(run, WorkerRun):
            return None
        self.serving[run] = None
        return partial(self._leave, run)

    def _leave(self, run: Run) -> None:
        run.spans.release()
        self.serving.pop(run, None)

    def _await_fetches(self, timeout: float) -> bool:
        """Spans that ended before their manifest had come reach the ledger only once it has."""
        return not self._fetches or not wait(self._fetches.copy(), timeout).not_done

    def flush(self, ledger: Ledger, timeout: float) -> bool:
        give_up = time.monotonic() + timeout
        if stored := self._await_fetches(timeout) and ledger.flush(give_up - time.monotonic()):
            self._watchdog.review(give_up - time.monotonic())
        return stored

    def shutdown(self) -> None:
        self._watchdog.stop()
        self._await_fetches(_LAST_WORK)
        self._watchdog.review(_LAST_WORK)

    def after_fork(self) -> None:
        self.serving, self._fetches = {}, set()
        self._watchdog.after_fork()
