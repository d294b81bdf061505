"""Runs whose parent is in another process: serving their branches, correcting them, and reporting a parent's death."""

import re
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from math import inf

from ..._background import BackgroundThread
from ..._faults import log_fault
from ..._judge.judge import judge
from ..._ledger.base import Ledger, LedgerError
from ..._ledger.journal import Journal
from ..._model.history import Fact, History, Report
from ..._model.text import SECOND
from ..._model.verdict import Outcome, Verdict
from ..._runs.assembly import Assembly
from ..._timer import TIMER
from ..loops import running_loop
from ..offload import in_background
from ..state.lifecycle import Event, Stage
from ..state.run import Run

SWEEP_INTERVAL = 1.0
SWEEP_GRACE = SECOND
"""A parent that is alive reports its own deadline within this time."""
_KNOWN_RUNS = 64
_REVIEWS_PER_READ = 64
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
        self._joining: set[Future[None]] = set()
        # Not the timer's thread, where many reviews would make deadlines late.
        self._reviewer = BackgroundThread(self._review_step, cooperative=True)
        self._sweeping = True
        self.schedule_sweep()

    def enter(self, mark: str) -> Run | None:
        """The run that a `tracestate` mark names. An event loop does not wait for its manifest."""
        if not _is_mark(mark):
            return None
        TIMER.start()
        key = mark.partition(".")[0]
        run = Run(Assembly(key), self._ledger)
        run.use_journal(Journal(self._ledger, key, run.assembly))
        if mark in self._known or running_loop() is None:
            self._join(run, mark)
        else:
            self._joining.add(joining := in_background(lambda: self._join(run, mark)))
            joining.add_done_callback(self._joining.discard)
        return None if run.stage is Stage.CLOSED else run

    def _join(self, run: Run, mark: str) -> None:
        assert run.journal is not None
        # In an outage, its receipts are kept for the ledger's return all the same.
        with suppress(LedgerError):
            history = self._known.get(mark) or self._fetch(run.journal.key, mark)
            if not history.manifests:
                run.advance(Event.CLOSE)
                run.spans.store_in(None, None)
                return
            run.journal.share_freezes(history)
        run.advance(Event.ADMIT)
        run.spans.read_postponed()
        for id in run.spans.open.copy():
            run.spans.announce(id, again=True)

    def _fetch(self, key: str, mark: str) -> History:
        history = History()
        history.learn(self._ledger.exchange(key, None, None)[0])
        # Version 0 comes from a worker that had no manifest yet, so it would not change with a revision.
        if history.manifests and not mark.endswith(".0"):
            self._known[mark] = history
            if len(self._known) > _KNOWN_RUNS:
                self._known.popitem(last=False)
        return history

    def review_later(self, key: str) -> None:
        self._to_review[key] = None
        self._reviewer.start()

    def _review_step(self) -> float:
        if not self._sweeping:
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
            self._send(journal.correct())
        except LedgerError:
            raise
        except Exception:
            log_fault("correcting a verdict")

    def await_joins(self, timeout: float) -> bool:
        """Spans that ended before their manifest had come reach the ledger only then."""
        return not wait(self._joining.copy(), timeout).not_done if self._joining else True

    def schedule_sweep(self, delay: float = SWEEP_INTERVAL) -> None:
        if self._sweeping and self._report() is not None:
            TIMER.after(delay, self._sweep)

    def _sweep(self) -> None:
        reported = []
        try:
            with suppress(LedgerError):
                if self._sweeping:
                    reported = [self._report_overdue(key) for key in self._ledger.overdue(SWEEP_GRACE)]
        finally:
            self.schedule_sweep(0 if any(reported) else SWEEP_INTERVAL)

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
        self._to_review, self.serving, self._joining = {}, {}, set()
        self._reviewer.reset()
        self.schedule_sweep()


def _is_final(facts: Sequence[Fact]) -> bool:
    return any(isinstance(fact, Report) and fact.occasion == "final" for fact in facts)
