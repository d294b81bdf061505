"""Runs whose parent is in another process: serving their branches, and reporting those whose parent has died."""

from __future__ import annotations

import re
import weakref
from collections import OrderedDict
from contextlib import suppress
from typing import TYPE_CHECKING

from .._ledger.base import LedgerError
from .._ledger.journal import Journal
from .._model.history import History
from .._model.text import SECOND
from .._timer import TIMER
from .run import Run, unavailable
from .sharing import Sharing
from .tree import Node

if TYPE_CHECKING:
    from .runs import Runs

SWEEP_INTERVAL = 1.0
SWEEP_GRACE = SECOND
"""A parent that is alive reports its own deadline within this time."""
_KNOWN_RUNS = 64
_is_mark = re.compile(r"[0-9a-f]{32}\.[0-9]{1,10}").fullmatch


class Workers:
    def __init__(self, runs: Runs) -> None:
        self._runs = weakref.ref(runs)
        self._known: OrderedDict[str, History] = OrderedDict()
        self._sweeping = True
        self._schedule(SWEEP_INTERVAL)

    def enter(self, runs: Runs, mark: str, node: Node | None) -> Run | None:
        """The run that a `tracestate` mark names, for the span with which its context came in."""
        if not _is_mark(mark):
            return None
        journal = Journal(runs.ledger, mark.partition(".")[0], [])
        try:
            history = self._history(journal, mark)
        except LedgerError as error:
            # Its receipts are kept for the ledger's return all the same.
            run = Run(runs, journal.key, 0)
            run.refusal = unavailable(error)
        else:
            if not history.manifests:
                return None
            journal.history.freezes, journal.history.manifests = dict(history.freezes), history.manifests
            run = _view(runs, journal)
        run.log, run.entry, run.accepting, run.sharing = journal.log, node, True, Sharing(run, journal)
        return run

    def _history(self, journal: Journal, mark: str) -> History:
        if (history := self._known.get(mark)) is None:
            history = History()
            history.learn(journal.ledger.exchange(journal.key, None, None)[0])
            self._known[mark] = history
            if len(self._known) > _KNOWN_RUNS:
                self._known.popitem(last=False)
        return history

    def _schedule(self, delay: float) -> None:
        if self._sweeping:
            TIMER.after(delay, self._sweep)

    def _sweep(self) -> None:
        if not self._sweeping or (runs := self._runs()) is None:
            return
        delay = SWEEP_INTERVAL
        try:
            with suppress(LedgerError):
                reported = [self._report(runs, key) for key in runs.ledger.overdue(SWEEP_GRACE)]
                delay = 0 if any(reported) else delay
        finally:
            self._schedule(delay)

    def _report(self, runs: Runs, key: str) -> bool:
        journal = Journal(runs.ledger, key, [])
        try:
            journal.sync()
        except LedgerError:
            if runs.ledger.down:
                raise
            return False
        history = journal.history
        if not history.manifests or history.report("final") or history.report("deadline"):
            return False
        run = _view(runs, journal)
        if run.now() <= run.frozen_at + run.manifests[-1].deadline_ns:
            return False
        # A parent that is alive here has reported its deadline, while the ledger was away.
        alive = any(each.id == run.id and each.alarm is None for each in tuple(runs.open))
        run.outcome = "open" if alive else "suspended" if history.last_turn == "suspended" else "failure"
        verdict = run.verdict(synced=False)
        if (won := journal.claim("deadline", verdict, run.now())) and not alive:
            runs.reporter.report(run, verdict)
        return won

    def stop(self) -> None:
        self._sweeping = False

    def after_fork(self) -> None:
        self._schedule(SWEEP_INTERVAL)


def _view(runs: Runs, journal: Journal) -> Run:
    first = journal.history.first
    run = Run(runs, first.run_id, first.at)
    run.journal, run.log = journal, journal.log
    run.adopt(journal.history.manifests)
    return run
