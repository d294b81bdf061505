"""Runs whose parent is in another process: serving their branches, correcting them, and reporting a parent's death."""

import re
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress

from .._faults import log_fault
from .._judge.judge import judge
from .._ledger.base import Ledger, LedgerError
from .._ledger.journal import Journal
from .._model.history import Fact, History, Report
from .._model.text import SECOND
from .._model.verdict import Outcome, Verdict
from .._runs.assembly import Assembly
from .._runs.lifecycle import Event, Stage
from .._timer import TIMER
from .offload import in_background, off_loop
from .run import Run

SWEEP_INTERVAL = 1.0
SWEEP_GRACE = SECOND
"""A parent that is alive reports its own deadline within this time."""
_KNOWN_RUNS = 64
_is_mark = re.compile(r"[0-9a-f]{32}\.[0-9]{1,10}").fullmatch


class Workers:
    """`report` sends a verdict, and `has_parent` tells whether a run id's parent is open in this process."""

    def __init__(self, ledger: Ledger, report: Callable[[Verdict], None], has_parent: Callable[[str], bool]) -> None:
        self._ledger = ledger
        self._report, self._has_parent = weakref.WeakMethod(report), weakref.WeakMethod(has_parent)
        self._known: OrderedDict[str, History] = OrderedDict()
        """By `tracestate` mark."""
        self._to_review: dict[str, None] = {}
        """The keys of runs for which this process has stored facts, perhaps after their final verdict."""
        self.serving: dict[Run, None] = {}
        self._reviewing: Future[None] | None = None
        self._sweeping = True
        self.schedule_sweep()

    def enter(self, mark: str) -> Run | None:
        """The run that a `tracestate` mark names. An event loop does not wait for its manifest."""
        if not _is_mark(mark):
            return None
        key = mark.partition(".")[0]
        run = Run(Assembly(key), self._ledger)
        run.use_journal(Journal(self._ledger, key, run.assembly))
        if mark in self._known:
            self._join(run, mark)
        else:
            off_loop(lambda: self._join(run, mark))
        return None if run.stage is Stage.CLOSED else run

    def _join(self, run: Run, mark: str) -> None:
        assert run.journal is not None
        # In an outage, its receipts are kept for the ledger's return all the same.
        with suppress(LedgerError):
            history = self._known.get(mark) or self._fetch(run.journal.key, mark)
            if not history.manifests:
                run.advance(Event.CLOSE)
                return
            run.journal.share_freezes(history)
        run.advance(Event.ADMIT)
        run.members.read_postponed()
        for id in run.members.open.copy():
            run.members.announce(id, again=True)

    def _fetch(self, key: str, mark: str) -> History:
        history = History()
        history.learn(self._ledger.exchange(key, None, None)[0])
        if history.manifests:
            self._known[mark] = history
            if len(self._known) > _KNOWN_RUNS:
                self._known.popitem(last=False)
        return history

    def review_later(self, key: str) -> None:
        self._to_review[key] = None

    def review(self) -> None:
        """Correct the final verdicts that came before this process's facts. Those that come later see the facts."""
        for key in self._to_review.copy():
            if self._ledger.down:
                return
            self._to_review.pop(key, None)
            try:
                if _is_final(self._ledger.exchange(key, None, None)[0]):
                    self._send(self._read(key).correct())
            except LedgerError:
                if self._ledger.down:
                    self.review_later(key)
            except Exception:
                log_fault("correcting a verdict")

    def schedule_sweep(self, delay: float = SWEEP_INTERVAL) -> None:
        if self._sweeping and self._report() is not None:
            TIMER.after(delay, self._sweep)

    def _sweep(self) -> None:
        reported = []
        try:
            with suppress(LedgerError):
                if self._sweeping:
                    reported = [self._report_overdue(key) for key in self._ledger.overdue(SWEEP_GRACE)]
                    self._start_review()
        finally:
            self.schedule_sweep(0 if any(reported) else SWEEP_INTERVAL)

    def _start_review(self) -> None:
        # Not on the timer's thread, where many reviews would make deadlines late.
        if self._to_review and (self._reviewing is None or self._reviewing.done()):
            self._reviewing = in_background(self.review)

    def _read(self, key: str) -> Journal:
        journal = Journal(self._ledger, key, Assembly(key))
        journal.sync()
        return journal

    def _report_overdue(self, key: str) -> bool:
        try:
            journal = self._read(key)
        except LedgerError:
            if self._ledger.down:
                raise
            return False
        history, assembly, now = journal.history, journal.assembly, journal.now()
        if (
            not history.manifests
            or history.report("final")
            or history.report("deadline")
            or now <= assembly.deadline_at
        ):
            return False
        # A parent that is alive here has reported its deadline, while the ledger was away.
        alive = (has_parent := self._has_parent()) is not None and has_parent(assembly.run_id)
        outcome: Outcome = "open" if alive else "suspended" if history.last_turn == "suspended" else "failure"
        verdict = judge(assembly.snapshot(outcome, now))
        if (won := journal.claim("deadline", verdict, now)) and not alive:
            self._send(verdict)
        return won

    def _send(self, verdict: Verdict | None) -> None:
        if verdict is not None and (report := self._report()) is not None:
            report(verdict)

    def stop(self) -> None:
        self._sweeping = False

    def after_fork(self) -> None:
        self._to_review, self.serving, self._reviewing = {}, {}, None
        self.schedule_sweep()


def _is_final(facts: Sequence[Fact]) -> bool:
    return any(isinstance(fact, Report) and fact.occasion == "final" for fact in facts)
