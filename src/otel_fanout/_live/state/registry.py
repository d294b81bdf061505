"""The runs of one processor, and what happens at each step in their lives: freeze, revision, deadline, end and loss."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext

from ... import _sdk as sdk
from ... import attributes as wire
from ..._emit import annotate
from ..._emit.reporter import Reporter
from ..._faults import log_fault
from ..._ledger.base import LedgerError
from ..._ledger.journal import unavailable
from ..._ledger.opening import open_ledger
from ..._model import limits
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._model.text import MS, SECOND
from ..._model.verdict import Finding, State, Verdict
from ..._runs.catalog import Catalog
from ..._timer import TIMER, Alarm
from ..offload import off_loop, outside_the_collector
from .lifecycle import Event, Stage
from .lost_calls import RecentLostCalls
from .processes import OtherProcesses
from .replay_attributes import write_replay_attributes
from .run import FORKED, Run
from .seen_plans import SeenPlans
from .unused_selectors import UnusedSelectors

_MOMENT = 50 * MS
RUN_OF_SPAN: dict[sdk.SpanKey, Run] = {}
"""The run of every span of a run that goes on. A span's context may arrive in a carrier long after the span is gone."""


class RunRegistry:
    """`begin`, `revise`, `finish` and `abandon` take a run through its life, and the timer reports its deadline."""

    def __init__(self, catalog: Catalog, reporter: Reporter, *, placeholders: bool, integrations: bool) -> None:
        self.catalog, self.reporter, self.ledger = catalog, reporter, open_ledger(None)
        self.placeholders, self.integrations = placeholders, integrations
        self.open: dict[Run, Alarm | None] = {}
        """The runs that go on, each with the alarm for its deadline."""
        self.lost_calls = RecentLostCalls()
        self.suspended: dict[str, list[Run]] = {}
        """For each run id, the run under each of its parents so far. With a shared ledger, any process may resume a
        run, so none is kept here."""
        self._seen_plans = SeenPlans()
        self._counted: weakref.WeakKeyDictionary[Run, tuple[State, str]] = weakref.WeakKeyDictionary()
        """The state and reason with which a run was counted before its parent ended."""
        self._deadline_reported: weakref.WeakSet[Run] = weakref.WeakSet()
        self.processes = OtherProcesses()
        self.unused_selectors = UnusedSelectors()
        reporter.observe(self.open_states)
        _ALL.add(self)

    def is_busy(self) -> bool:
        return bool(self.open or self.processes.serving)

    def open_states(self) -> Iterator[tuple[str | None, bool, State]]:
        for run in self.open.copy():
            manifest = run.assembly.manifests[-1]
            yield manifest.label, self.catalog.loaded(manifest.label, manifest.digest) is not None, run.state()

    def begin(self, run: Run, span: Span, *, has_id: bool) -> None:
        """Take a run from FREEZING to OPEN or REFUSED. It may wait for the ledger."""
        try:
            if run.refusal is None and len(self.open) >= limits.OPEN_RUNS:
                message = f"more than {limits.OPEN_RUNS:,} runs are open; end their parent spans"
                run.refuse(Finding("limit_exceeded", None, message))
            if run.refusal is None and (has_id or self.ledger.shared):
                self._enter_in_ledger(run, span)
            if run.refusal is None and run.advance(Event.ADMIT):
                self._follow(run, span)
        except Exception:
            run.refuse(log_fault("freezing a manifest"))
        if run.refusal is not None:
            run.propagate(span)

    def _enter_in_ledger(self, run: Run, span: Span) -> None:
        offered, at = run.assembly.manifests[-1], run.assembly.frozen_at
        self._seen_plans.restore(run.assembly)
        if refusal := run.enter_in_ledger():
            run.refuse(refusal)
        if run.journal is not None and len(manifests := run.assembly.manifests) > 1:
            freeze = run.journal.history.freezes.get(offered.version)
            if freeze is not None and freeze.at == at:  # This parent brought the revision.
                self._report_revision(span, manifests[-2], manifests[-1])

    def _follow(self, run: Run, span: Span) -> None:
        """Begin to follow a run, or go on under a revised manifest."""
        run.propagate(span)
        for earlier in self.suspended.get(run.id, ()):
            self._stop_following(earlier)
        RUN_OF_SPAN[sdk.key_of(run.context)] = run
        if self.catalog.parents:
            self.unused_selectors.note_run(run.assembly.manifests[-1].name, self.catalog)
        run.lost_calls = self.lost_calls
        self._set_alarm(run)
        self.lost_calls.watch(run.assembly.manifest)
        if self.lost_calls.has_too_many_manifests(self.open):
            self.lost_calls.watch_only(each.assembly.manifests[-1] for each in self.open.copy())

    def _set_alarm(self, run: Run) -> None:
        self._stop_following(run)
        manifest = run.assembly.manifests[-1]
        # A parent that is recorded after the fact, with times in the past, gets a moment to end.
        delay = max(run.assembly.deadline_at - run.now(), min(manifest.deadline_ns, _MOMENT))
        self._deadline_reported.discard(run)
        self.open[run] = None  # The alarm may go off at once.
        self.open[run] = TIMER.after(delay / SECOND, partial(self._expire, run, manifest))

    def _stop_following(self, run: Run) -> None:
        if (alarm := self.open.pop(run, None)) is not None:
            TIMER.cancel(alarm)

    def revise(self, run: Run, span: Span, manifest: FrozenManifest) -> None:
        replaced = run.revise(manifest)
        self._follow(run, span)
        self._report_revision(span, replaced, manifest)

    def _report_revision(self, span: Span, old: FrozenManifest, new: FrozenManifest) -> None:
        attributes, now = annotate.revision_attributes(old, new), time.time_ns()
        sdk.add_event(span, wire.REVISION_EVENT, attributes, now)
        body = f"{old.label} was revised to version {new.version}"
        self.reporter.log_event(wire.REVISION_EVENT, False, body, attributes, span.get_span_context(), now)

    def conclude(self, run: Run, parent: SpanRecord) -> None:
        """Work out the verdict at a parent's end, once. Only this part of `finish` may wait for the ledger."""
        if run.advance(Event.END):
            try:
                run.conclude(parent)
            except Exception:
                run.conclude_with(log_fault("judging a run"), "failure" if parent.failed else "success")

    def finish(self, run: Run, span: Span, parent: SpanRecord, end: int) -> Verdict:
        """Judge a run whose parent is about to end, write the verdict on that span, and report it."""
        self.conclude(run, parent)
        if run.conclusion is None:
            run.conclude_with(Finding("internal_error", None, "the parent was ended twice at once"), "failure")
        assert run.conclusion is not None
        verdict = run.conclusion.verdict
        self._release(run, suspended=verdict.outcome == "suspended" and run.refusal is None)
        if run.refusal is FORKED:
            return verdict
        try:
            annotate.write_verdict(span, verdict, annotate.verdict_attributes(verdict), end)
            write_replay_attributes(span, run)
            if self.placeholders:
                annotate.add_placeholders(span, verdict)
        except Exception:
            log_fault("writing a verdict on its parent span")
        self._report(run, verdict, end, final=verdict.outcome != "suspended")
        self.correct(run)
        return verdict

    def _release(self, run: Run, *, suspended: bool) -> None:
        """Let go of a run whose parent is over. Only a suspended run goes on."""
        run.spans.release()
        run.advance(Event.SUSPEND if suspended else Event.CLOSE)
        if suspended and self.ledger.shared:
            self._seen_plans.keep(run.assembly)
        if suspended and not self.ledger.shared and run in self.open and run not in self._deadline_reported:
            for earlier in self.suspended.setdefault(run.id, []):
                self._stop_following(earlier)
            self.suspended[run.id].append(run)
        else:
            self._forget(run)

    def _forget(self, run: Run) -> None:
        for each in (run, *(self.suspended.pop(run.id, ()) if run in self.open else ())):
            self._stop_following(each)
            for key in each.spans.keys.copy().values():
                if RUN_OF_SPAN.get(key) is each:
                    RUN_OF_SPAN.pop(key, None)

    def correct(self, run: Run) -> None:
        """Report a final verdict again if facts that came late change it."""

        def work() -> None:
            with suppress(LedgerError):
                if (verdict := run.correct()) is not None:
                    self._report(run, verdict, time.time_ns())

        if run.has_late_facts():
            off_loop(work) if run.ledger.shared else work()

    def abandon(self, run: Run) -> None:
        """Report a run whose parent span was collected without having ended. It can still be resumed from a ledger."""
        if run.refusal is FORKED or not run.advance(Event.END):
            return
        verdict = run.verdict(run.sync() if run.refusal is None else (), outcome="failure")
        if run.journal is not None and run.refusal is None:
            with suppress(LedgerError):
                run.journal.claim("lost", verdict, run.now())
        self._release(run, suspended=False)
        self._report(run, verdict, time.time_ns())

    def _expire(self, run: Run, manifest: FrozenManifest) -> None:
        """Report the run at its deadline, unless it has ended or has been revised."""
        if run not in self.open or run.stage not in (Stage.OPEN, Stage.SUSPENDED):
            return
        # Waiting for a ledger that is away would make the deadlines of other runs late.
        trouble = (unavailable("it is down"),) if self.ledger.down else run.sync()
        if run.assembly.manifests[-1].version != manifest.version:
            if run in self.open:
                self._set_alarm(run)
            return
        verdict = run.verdict(trouble, at_least=run.assembly.deadline_at + 1)
        first = run in self.open and run.stage in (Stage.OPEN, Stage.SUSPENDED)
        if first and run.journal is not None and not trouble:
            with suppress(LedgerError):
                first = not run.journal.history.report("final") and run.journal.claim("deadline", verdict, run.now())
        self._deadline_reported.add(run)
        if run.stage is Stage.SUSPENDED:
            self._forget(run)
        if first:
            self._report(run, verdict, time.time_ns(), count=not verdict.ok)

    def has_reported_deadline(self, run_id: str) -> bool:
        return any(run.id == run_id and run in self._deadline_reported for run in self.open.copy())

    def _report(self, run: Run, verdict: Verdict, at: int, *, count: bool = True, final: bool = False) -> None:
        # A run that was counted at its deadline is not counted again for the same thing.
        count = count and not (self._counted and self._counted.get(run) == (verdict.state, verdict.reason))
        if count and run.stage is Stage.OPEN:
            self._counted[run] = verdict.state, verdict.reason
        self._send(verdict, run.context, at, count=count, final=final)

    def report_without_parent(self, verdict: Verdict) -> None:
        """Report a verdict that was worked out from the ledger alone."""
        self._send(
            verdict, INVALID_SPAN_CONTEXT, time.time_ns(), count=verdict.corrected or not verdict.ok, final=False
        )

    def _send(self, verdict: Verdict, parent: SpanContext, at: int, *, count: bool, final: bool) -> None:
        loaded = self.catalog.loaded(verdict.manifest, verdict.manifest_digest)
        outside_the_collector(partial(self.reporter.send, verdict, loaded, parent, at, count=count, final=final))

    def flush(self, timeout: float) -> bool:
        return self.processes.flush(self.ledger, timeout)

    def shutdown(self) -> None:
        for run in self.open.copy():
            # A suspended run was reported when its parent ended.
            if run.stage is Stage.OPEN:
                self._report(run, run.verdict(() if self.ledger.down else run.sync()), time.time_ns())
            self._forget(run)
        self.unused_selectors.warn(self.catalog)
        self.processes.shutdown()
        self.ledger.close()

    def _after_fork(self) -> None:
        for run in self.open:
            run.disown()
        self.open, self.suspended, self.lost_calls = {}, {}, RecentLostCalls()
        self.processes.after_fork()
        if not self.ledger.shared:
            self.ledger = open_ledger(None)


_ALL: weakref.WeakSet[RunRegistry] = weakref.WeakSet()


def _after_fork() -> None:
    RUN_OF_SPAN.clear()
    for registry in _ALL:
        registry._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
