"""The life of runs: frozen, revised, suspended, reported at their deadline, and finalized."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from opentelemetry.sdk.trace import Span

from .. import attributes as wire
from .._faults import log_fault
from .._judge.judge import outcome_of, unjudged
from .._ledger.base import Ledger, LedgerError, open_ledger
from .._ledger.journal import Journal
from .._model import limits
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.text import MS, SECOND
from .._model.verdict import Finding, State, Verdict
from .._runs.catalog import Catalog
from .._timer import TIMER
from . import annotate, sdk, stalls
from .conclusion import conclude
from .ids import new_run_id
from .report import Reporter
from .run import NOTHING, RevisionError, Run, unavailable
from .sharing import NO_RUN, TRACE_STATE_KEY, Sharing
from .tree import Node
from .workers import Workers

_MOMENT = 50 * MS
FORKED = Finding("not_recording", None, "the run belongs to the process that this one was forked from")


class Runs:
    """The runs of one processor."""

    def __init__(self, catalog: Catalog, ledger: Ledger, reporter: Reporter) -> None:
        self.catalog, self.ledger, self.reporter = catalog, ledger, reporter
        self.open: dict[Run, None] = {}
        self._freezing = threading.RLock()
        self._suspended: dict[str, Run] = {}
        """With a shared ledger none are kept here, as any process may resume them."""
        self.recent_orphans: deque[SpanRecord] = deque(maxlen=256)
        self.span_names: set[str] = set()
        self.wanted = NOTHING
        """The span names and the attributes that the selectors of open runs ask for."""
        self.workers = Workers(self) if ledger.shared else None
        reporter.observe(self)
        _ALL.add(self)

    def orphans(self, since: int, until: int) -> Iterable[SpanRecord]:
        return [step for step in tuple(self.recent_orphans) if since <= step.start <= until]

    def states(self) -> Iterable[tuple[str | None, str | None, State]]:
        """The manifest, its digest and the state of each open run, without waiting for a lock or a ledger."""
        for run in tuple(self.open):
            if run.lock.acquire(blocking=False):
                try:
                    if run in self.open:
                        verdict = run.verdict(synced=False)
                        yield verdict.manifest, verdict.manifest_digest, verdict.state
                finally:
                    run.lock.release()

    def freeze(
        self, node: Node, span: Span, manifest: FrozenManifest | Finding | None, at: int, refusal: Finding | None = None
    ) -> Run:
        """Make the span a parent. Without a `manifest`, its attribute names one."""
        values = sdk.attributes_of(span)
        given_id = values.get(wire.RUN_ID)
        named = given_id is not None and given_id != ""
        run = Run(self, str(given_id) if named else new_run_id(), int(at) - self.ledger.offset)
        run.parent, run.context, run.reference = node, span.get_span_context(), values.get(wire.MANIFEST)
        with run.lock:
            # Two threads may start the first spans after a late manifest together. The second waits for this lock.
            with self._freezing:
                if node.heads is not None:
                    return node.heads
                node.heads = run
            try:
                manifest = manifest or self.catalog.resolve(run.reference)
                if isinstance(manifest, Finding):
                    run.refusal = manifest
                else:
                    run.adopt([manifest])
                    run.refusal = refusal or (_over_limit() if len(self.open) >= limits.OPEN_RUNS else None)
                if run.refusal is None and (named or self.ledger.shared):
                    run.refusal = self._enter_in_ledger(run, span)
                if run.refusal is None:
                    self._activate(run, span)
            except Exception:
                run.refusal = log_fault("freezing a manifest")
            if run.refusal and TRACE_STATE_KEY in span.get_span_context().trace_state:
                sdk.set_trace_state(span, TRACE_STATE_KEY, NO_RUN)
        return run

    def _enter_in_ledger(self, run: Run, span: Span) -> Finding | None:
        offered = run.manifests[-1]
        journal = Journal.of(self.ledger, run.id, run.log)
        try:
            refusal = journal.open(run.id, run.manifests[0], run.frozen_at)
            for revision in run.manifests[1:]:
                journal.revise(revision, journal.now())
        except LedgerError as error:
            return unavailable(error)
        history = journal.history
        if len(history.manifests) > 1 and history.freezes.get(offered.version, history.first).at == run.frozen_at:
            annotate.revision(span, history.manifests[-2], history.manifests[-1], self.reporter)
        run.journal, run.log, run.frozen_at = journal, journal.log, history.first.at
        run.adopt(history.manifests)
        return refusal

    def _activate(self, run: Run, span: Span) -> None:
        """Begin to follow a run, or go on under a revised manifest."""
        if run.journal is not None:
            if self.ledger.shared:
                run.sharing = run.sharing or Sharing(run, run.journal)
                run.sharing.mark(span)
            if (earlier := self._suspended.get(run.id)) is not None:
                self._take_over(earlier, run)
        run.accepting = run.remembers = True
        self.open[run] = None
        if run.manifests[-1].selectors:
            self.span_names |= run.manifests[-1].index.span_names
            self.wanted |= run.wanted
        if (loop := stalls.running_loop()) is not None:
            run.watch(loop)
        self._arm(run)

    def _arm(self, run: Run) -> None:
        if run.alarm is not None:
            TIMER.cancel(run.alarm)
        deadline = run.manifests[-1].deadline_ns
        delay = run.frozen_at + deadline - run.now()
        # A parent that is recorded after the fact, with times in the past, gets a moment to end.
        if delay < _MOMENT:
            delay = max(delay, min(deadline, _MOMENT))
        run.alarm = TIMER.after(delay / SECOND, partial(self._expire, run, len(run.manifests)))

    def _close(self, run: Run) -> None:
        if run.alarm is not None:
            TIMER.cancel(run.alarm)
            run.alarm = None
        self.open.pop(run, None)
        if self._suspended and self._suspended.get(run.id) is run:
            self._suspended.pop(run.id, None)
        if (self.span_names or self.wanted) and (
            not self.open or len(self.span_names) + len(self.wanted) > limits.BRANCHES
        ):
            self.span_names, self.wanted = set(), NOTHING

    def revise(self, run: Run, span: Span, manifest: FrozenManifest) -> None:
        with run.lock:
            if run.parent is None:
                raise RevisionError("the parent has ended; resume the run with the revised manifest instead")
            replaced = run.revise(manifest)
            self._activate(run, span)
        annotate.revision(span, replaced, manifest, self.reporter)

    def finish(self, run: Run, span: Span, parent: SpanRecord, values: sdk.Values) -> Verdict:
        """The parent is about to end."""
        assert parent.end is not None
        tally = None
        with run.lock:
            try:
                if run.suspending:
                    values.setdefault(wire.PARENT_OUTCOME, "suspended")
                run.outcome = outcome_of(parent, values, run.log)
                if run.refusal is None and run.outcome == "suspended" and run.journal is None:
                    run.refusal = self._enter_in_ledger(run, span)
                verdict, tally = conclude(run, parent, values) if run.refusal is None else (run.verdict(), None)
            except Exception:
                verdict = unjudged(run.id, run.outcome, log_fault("judging a run"), run.manifest)
            if run.on_close is not None:
                run.on_close(verdict)
            self._part(run)
        if run.refusal is not FORKED:
            self.reporter.at_parent_end(run, verdict, tally, span, parent.end + parent.offset)
        return verdict

    def _part(self, run: Run) -> None:
        """The parent is gone. Only a suspended run goes on."""
        goes_on = run.outcome == "suspended" and run.refusal is None
        kept = goes_on and not self.ledger.shared and run.alarm is not None
        run.accepting = goes_on
        run.release()
        if kept:
            if (earlier := self._suspended.get(run.id)) is not None:
                self._take_over(earlier, run)
            self._suspended[run.id] = run
            return
        self._close(run)
        run.forget_spans()
        if run.journal is None:
            run.log = []

    def _take_over(self, earlier: Run, run: Run) -> None:
        run.earlier, earlier.earlier = (*run.earlier, *earlier.earlier, earlier), ()
        self._close(earlier)

    def abandon(self, run: Run) -> None:
        """The parent span was collected without having ended. A run with a ledger can still be resumed."""
        with run.lock:
            if run.outcome != "open":  # the collector has ended it, by closing a generator
                return
            if run.context is None or run.refusal is FORKED:
                run.leave()
                return
            run.outcome = "failure"
            verdict = run.verdict()
            if run.journal is not None and run.refusal is None:
                with suppress(LedgerError):
                    run.journal.claim("lost", verdict, run.now())
            self._part(run)
        self.reporter.report(run, verdict)

    def _expire(self, run: Run, manifests: int) -> None:
        with run.lock:
            if run not in self.open or run.alarm is None:
                return
            # Waiting for a ledger that is away would make the deadlines of other runs late.
            trouble = (unavailable("it is down"),) if self.ledger.down else run.sync()
            if len(run.manifests) != manifests:
                self._arm(run)
                return
            run.alarm = None
            verdict = run.verdict(
                at_least=run.frozen_at + run.manifests[-1].deadline_ns + 1, synced=False, notes=trouble
            )
            first = True
            if run.journal is not None and not trouble:
                with suppress(LedgerError):
                    first = not run.journal.history.report("final") and run.journal.claim(
                        "deadline", verdict, run.now()
                    )
            if run.parent is None:
                self._close(run)
                run.forget_spans()
        if first:
            self.reporter.report(run, verdict)

    def shutdown(self) -> None:
        for run in tuple(self.open):
            with run.lock:
                if run not in self.open:
                    continue
                # A suspended run was reported when its parent ended.
                verdict = run.verdict(synced=not self.ledger.down) if run.parent is not None else None
                self._close(run)
                if verdict is None:
                    run.forget_spans()
            if verdict is not None:
                self.reporter.report(run, verdict, count=True)
        if self.workers:
            self.workers.stop()
        self.ledger.close()

    def _after_fork(self) -> None:
        for run in self.open:
            run.disown(FORKED)
        self.open, self._suspended, self._freezing = {}, {}, threading.RLock()
        if self.workers:
            self.workers.after_fork()
        else:
            self.ledger = open_ledger(None)


def _over_limit() -> Finding:
    return Finding("limit_exceeded", None, f"more than {limits.OPEN_RUNS:,} runs are open; end their parent spans")


_ALL: weakref.WeakSet[Runs] = weakref.WeakSet()


def _after_fork() -> None:
    for runs in _ALL:
        runs._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
