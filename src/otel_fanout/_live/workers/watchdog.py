"""Corrects the final verdict of a parent that has ended, and reports the deadline of a parent that has died."""

import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from ..._background import BackgroundThread
from ..._faults import log_fault
from ..._judge.judge import judge
from ..._ledger.base import LedgerError
from ..._ledger.journal import Journal
from ..._model.history import Fact, ReportedVerdict
from ..._model.text import SECOND
from ..._model.verdict import ParentOutcome, Verdict
from ..._runs.assembly import Assembly
from ..._timer import TIMER
from ..state.registry import RunRegistry

SWEEP_INTERVAL = 1.0
SWEEP_GRACE = SECOND
"""A parent that is alive reports its own deadline within this time."""
_REVIEWS_PER_READ = 64


class Watchdog:
    """It works for as long as the registry lives, or until `stop`."""

    def __init__(self, registry: RunRegistry) -> None:
        self._ledger, self._registry = registry.ledger, weakref.ref(registry)
        self._to_review: dict[str, None] = {}
        """The keys of the runs for which this process has stored facts, perhaps after their final verdict."""
        # Reviews have a thread of their own. On the timer's thread, many of them would make deadlines late.
        self._reviewer = BackgroundThread(self._review_step, cooperative=True)
        self._is_stopped = False
        self._schedule_sweep()

    def review_later(self, key: str) -> None:
        self._to_review[key] = None
        self._reviewer.start()

    def _review_step(self) -> float:
        if self._is_stopped:
            return inf
        self.review(inf)
        return SWEEP_INTERVAL

    def review(self, timeout: float) -> None:
        """Correct the final verdicts that came before this process's facts. Those that come later see the facts."""
        due, give_up = list(self._to_review.copy()), time.monotonic() + timeout
        while due and not self._ledger.down and time.monotonic() < give_up:
            keys, due = due[:_REVIEWS_PER_READ], due[_REVIEWS_PER_READ:]
            for key in keys:
                self._to_review.pop(key, None)
            try:
                final = [key for key, facts in self._ledger.read_all(keys, None).items() if _is_final(facts)]
                for key, facts in self._ledger.read_all(final, 0).items():
                    self._correct(key, facts)
            except LedgerError:
                self._to_review.update(dict.fromkeys(keys))

    def _correct(self, key: str, facts: Sequence[Fact]) -> None:
        journal = Journal(self._ledger, key, Assembly(key))
        try:
            journal.learn(facts)
            self._report(journal.correct())
        except LedgerError:
            raise
        except Exception:
            log_fault("correcting a verdict")

    def _schedule_sweep(self, delay: float = SWEEP_INTERVAL) -> None:
        if not self._is_stopped and self._registry() is not None:
            TIMER.after(delay, self._sweep)

    def _sweep(self) -> None:
        """Report the runs whose deadline has passed without a word from their parent."""
        reported = []
        try:
            with suppress(LedgerError):
                if not self._is_stopped:
                    reported = [self._report_overdue(key) for key in self._ledger.overdue(SWEEP_GRACE)]
        finally:
            self._schedule_sweep(0 if any(reported) else SWEEP_INTERVAL)

    def _report_overdue(self, key: str) -> bool:
        """Return whether this process was the one to put the deadline's verdict on record."""
        journal = Journal(self._ledger, key, Assembly(key))
        try:
            journal.sync()
        except LedgerError:
            if self._ledger.down:
                raise
            return False
        history, assembly, now = journal.history, journal.assembly, journal.now()
        is_reported = history.report("final") or history.report("deadline")
        if not history.manifests or is_reported or now <= assembly.deadline_at:
            return False
        # A parent that is alive in this process has reported its deadline already, while the ledger was away.
        is_alive = (registry := self._registry()) is not None and registry.has_reported_deadline(assembly.run_id)
        outcome: ParentOutcome = (
            "open" if is_alive else "suspended" if history.last_transition == "suspended" else "failure"
        )
        verdict = judge(assembly.snapshot(outcome, now))
        if (won := journal.claim("deadline", verdict, now)) and not is_alive:
            self._report(verdict)
        return won

    def _report(self, verdict: Verdict | None) -> None:
        if verdict is not None and (registry := self._registry()) is not None:
            registry.report_without_parent(verdict)

    def stop(self) -> None:
        self._is_stopped = True

    def after_fork(self) -> None:
        self._to_review = {}
        self._reviewer.reset()
        self._schedule_sweep()


def _is_final(facts: Sequence[Fact]) -> bool:
    return any(isinstance(fact, ReportedVerdict) and fact.occasion == "final" for fact in facts)
