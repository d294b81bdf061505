"""One run as this process sees it: it collects the steps, and judges them when asked."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from threading import RLock
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import SpanContext

from .. import attributes as wire
from .._judge.judge import Situation, judge, unjudged
from .._judge.tally import Tally
from .._ledger.base import LedgerError
from .._ledger.journal import Journal
from .._model import limits
from .._model.history import FINALIZED, revision_problem
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.text import MS, show_duration
from .._model.verdict import Finding, Outcome, Verdict
from .._timer import TIMER, Alarm
from . import futures, sdk, stalls
from .tree import Node, forget, peek

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .runs import Runs
    from .sharing import Sharing

NOTHING: frozenset[str] = frozenset()
_CHANGED = Finding(
    "manifest_changed", None, "fanout.manifest was changed after the freeze; set it once, or use run.revise()"
)


class RevisionError(ValueError):
    """A revision was refused. The frozen manifest stands."""


class Run:
    """Steps are added without the lock, since appending to a list is atomic. Judging takes it."""

    __slots__ = (
        "_clocks",
        "_gated",
        "_tally",
        "_unsure",
        "accepting",
        "alarm",
        "context",
        "counted",
        "earlier",
        "entry",
        "frozen_at",
        "heartbeats",
        "id",
        "journal",
        "lock",
        "log",
        "manifests",
        "nodes",
        "notes",
        "on_close",
        "outcome",
        "parent",
        "reference",
        "refusal",
        "remembers",
        "runs",
        "sharing",
        "suspending",
        "wanted",
    )

    def __init__(self, runs: Runs, id: str, frozen_at: int) -> None:
        self.runs, self.id, self.frozen_at = runs, id, frozen_at
        self.manifests: Sequence[FrozenManifest] = ()
        self.wanted = NOTHING
        self.refusal: Finding | None = None
        """Why its steps are not judged at all."""
        self.notes: tuple[Finding, ...] = ()
        self.outcome: Outcome = "open"
        self.suspending = False
        """Whether `suspend()` was called. An older SDK may evict the attribute that says so."""
        self.accepting = False
        """Whether spans that start below it become its steps."""
        self.parent: Node | None = None
        self.earlier: tuple[Run, ...] = ()
        """The same run under the parents that have suspended it in this process."""
        self.entry: Node | None = None
        """In a worker: the span through which the run came in."""
        self.context: SpanContext | None = None
        self.reference: object = None
        """The attribute `fanout.manifest` at the freeze."""
        self.log: list[SpanRecord] = []
        self.nodes: list[Node] = []
        """Of its steps in the order of their start and, once it has ended, of its parent."""
        self.remembers = False
        """Whether those nodes stay in the tree when their spans are gone."""
        self.heartbeats: tuple[stalls.Heartbeat, ...] | None = ()
        """None once measuring is over."""
        self.journal: Journal | None = None
        self.sharing: Sharing | None = None
        self.alarm: Alarm | None = None
        self.counted: tuple[str, str] | None = None
        self.on_close: Callable[[Verdict], None] | None = None
        self.lock = RLock()
        self._tally: Tally | None = None
        self._gated = 0
        """How many of the nodes a gate has seen."""
        self._unsure: list[Node] = []
        self._clocks = time.time_ns() - time.monotonic_ns()

    @property
    def manifest(self) -> FrozenManifest | None:
        """The one in force."""
        return self.manifests[-1] if self.manifests else None

    def adopt(self, manifests: Sequence[FrozenManifest]) -> None:
        self.manifests, self.wanted = manifests, manifests[-1].attribute_keys

    def note(self, finding: Finding) -> None:
        if all(note.code != finding.code for note in self.notes):
            self.notes += (finding,)

    def now(self) -> int:
        return self.journal.now() if self.journal else time.time_ns()

    def minds(self, step: SpanRecord) -> bool:
        """Whether a verdict could depend on more than the step's place in the tree. Without a manifest, any could."""
        return not self.manifests or self.manifests[-1].minds(step)

    def accepts_after_all(self) -> bool:
        """Wait for a freeze that another thread may have under way."""
        if self.parent is None:
            return False
        with self.lock:
            return self.accepting

    def dismiss(self, node: Node) -> None:
        """Take back `admit`."""
        node.run = node.held = None
        if self.entry is node:
            self.leave()

    def admit(self, node: Node, span: Span, scope: str) -> None:
        """Make a span that has just started a step of this run."""
        if len(self.nodes) >= limits.SPANS_PER_RUN:
            message = f"the run has more than the limit of {limits.SPANS_PER_RUN:,} spans; split it"
            self.note(Finding("limit_exceeded", None, message))
            return
        node.kept = node.heartbeat = None
        if (loop := stalls.running_loop()) is not None or self.heartbeats:
            self._measure(node, loop)
        node.run = self
        node.held = span
        self.nodes.append(node)
        if self.parent is None:
            node.held = None
        from .observed import START_HOOKS

        if scope in START_HOOKS:
            START_HOOKS[scope](span)
        if self.sharing is not None:
            self.sharing.started(node, span)

    def _measure(self, node: Node, loop: AbstractEventLoop | None) -> None:
        """Note how long the step's event loop has stood still so far."""
        if (heartbeats := self.heartbeats) is None:
            return
        heartbeat: stalls.Heartbeat | None
        if loop is None:
            # Frameworks start spans on executor threads on behalf of a loop.
            heartbeat = (node.above.heartbeat if node.above and node.above.run is self else None) or heartbeats[0]
        elif not heartbeats or (heartbeat := heartbeats[0]).loop() is not loop:
            heartbeat = self.watch(loop)
        if heartbeat is not None:
            node.stalled = heartbeat.stir()
            node.heartbeat = heartbeat

    def watch(self, loop: AbstractEventLoop) -> stalls.Heartbeat | None:
        """Measure a loop until `release()`."""
        for heartbeat in self.heartbeats or ():
            if heartbeat.loop() is loop:
                return heartbeat
        heartbeat = stalls.join(loop)
        with stalls.lock:
            if self.heartbeats is not None:
                self.heartbeats += (heartbeat,)
                return heartbeat
        heartbeat.leave()
        return None

    def lose_parent(self) -> None:
        TIMER.soon(lambda: self.runs.abandon(self))

    def disown(self, refusal: Finding) -> None:
        """In a forked child, where the run's spans and its lock are only copies."""
        self.lock, self.refusal, self.accepting = RLock(), refusal, False
        self.journal = self.sharing = self.heartbeats = self.alarm = None

    def forget_spans(self) -> None:
        """From here on, a context that names one of its collected spans no longer leads to the run."""
        for run in (*self.earlier, self):
            run.remembers = False
            nodes, run.nodes, run.earlier, run._gated = run.nodes, [], (), 0
            for node in nodes:
                if node() is None:
                    forget(node)

    def release(self) -> None:
        """Let go of all that only an open parent needs."""
        parent, self.parent = self.parent, None
        for node in self.nodes:
            node.held = None
        if parent is not None:
            parent.above = None
            self.nodes.append(parent)
        self.entry = self._tally = self.on_close = None
        self._gated, self._unsure = len(self.nodes), []
        with stalls.lock:
            heartbeats, self.heartbeats = self.heartbeats, None
        for heartbeat in heartbeats or ():
            heartbeat.leave()

    def leave(self) -> None:
        """In a worker: the span through which the run came in has ended."""
        self.release()
        self.forget_spans()

    def running(self, nodes: Sequence[Node]) -> list[SpanRecord]:
        steps = []
        for node in nodes:
            if node.store is not None and node.run is self:
                _let_end(node)
                if step := peek(node, self.wanted):
                    steps.append(step)
        return self.sharing.on_ledger_clock(steps) if self.sharing else steps

    def sync(self) -> tuple[Finding, ...]:
        """Take in what the ledger has. Returns the finding if it does not answer."""
        if self.journal is None:
            return ()
        try:
            self.journal.sync()
        except LedgerError as error:
            return (unavailable(error),)
        if self.journal.history.manifests:
            self.adopt(self.journal.history.manifests)
        return ()

    def verdict(
        self, *, at_least: int = 0, patient: bool = False, synced: bool = True, notes: tuple[Finding, ...] = ()
    ) -> Verdict:
        """The verdict while the run goes on. `patient` gives results from workers a moment to reach the ledger."""
        with self.lock:
            if self.refusal:
                return unjudged(self.id, self.outcome, self.refusal, self.manifest)
            fresh = self.nodes[self._gated :]
            self._gated += len(fresh)
            self.log += self.running(fresh)
            notes += self.sync() if synced else ()
            verdict = self._so_far(notes, at_least)
            if self.manifests[-1].minds_running:
                # Attributes may come late, and show that a span is an attempt which takes coverage away.
                self._unsure += fresh
                if verdict.ok and self._peek_again():
                    verdict = self._so_far(notes, at_least)
            if patient and self.sharing:
                verdict = self.sharing.await_workers(verdict, lambda: self._so_far(self.sync(), at_least), once=True)
            return verdict

    def _peek_again(self) -> bool:
        assert self._tally is not None
        manifest, known = self._tally.manifest, self._tally.steps
        self._unsure = [
            node
            for node in self._unsure
            if node.store is not None and (node.id not in known or manifest.branch_of(known[node.id]) is None)
        ]
        attempts = [step for step in self.running(self._unsure) if manifest.branch_of(step) is not None]
        self.log += attempts
        return bool(attempts)

    def _so_far(self, notes: tuple[Finding, ...], at_least: int) -> Verdict:
        if self._tally is None or self._tally.manifests is not self.manifests:
            self._tally = Tally(self.manifests, self.frozen_at, self.log)
        if self.journal and self.journal.history.report("final"):
            notes += (FINALIZED,)
        situation = self.situation(self._tally, self.outcome, max(self.now(), at_least), notes)
        return judge(self._tally, situation, lazy=True)

    def situation(self, tally: Tally, outcome: Outcome, now: int, notes: tuple[Finding, ...]) -> Situation:
        store = self.parent and self.parent.store
        # An attribute that is gone was evicted by the SDK's limit, not changed.
        if store is not None and sdk.values_of(store).get(wire.MANIFEST, self.reference) != self.reference:
            self.note(_CHANGED)
        set_back = self._clocks - (time.time_ns() - time.monotonic_ns())
        if set_back > 50 * MS:
            tally.settle()
            if set_back > tally.window.skew or tally.too_early or tally.manifest.minds_running:
                message = f"the clock was set back by {show_duration(set_back)} during the run; run it again"
                self.note(Finding("clock_untrusted", None, message))
        return Situation(self.id, outcome, now, self.notes + notes, self.runs.orphans)

    def revise(self, manifest: FrozenManifest) -> FrozenManifest:
        """Returns the manifest that was replaced."""
        with self.lock:
            if self.refusal and self.refusal is not FINALIZED:
                raise RevisionError(f"the run cannot be revised: {self.refusal.message}")
            if trouble := self.sync():
                raise RevisionError(trouble[0].message)
            current = self.manifests[-1]
            if problem := revision_problem(current, manifest):
                raise RevisionError(f"the frozen manifest {current.label} stands: {problem}")
            if self.journal is None:
                self.adopt([*self.manifests, manifest])
                return current
            try:
                refused = self.journal.revise(manifest, self.now())
            except LedgerError as error:
                raise RevisionError(f"the revision may not have been stored: {error}") from None
            self.adopt(self.journal.history.manifests)
            if refused:
                raise RevisionError(refused.message)
            self.refusal = None
            return current


def _let_end(node: Node) -> None:
    """Keep a span that is as good as over from being taken for one that runs."""
    futures.await_callbacks(node.id)
    # Something has called the class's `end`, or replaced the instance's.
    if (span := node()) is not None and span.end_time is not None:
        node.owner.catch_up(span)


def unavailable(error: LedgerError | str) -> Finding:
    return Finding(
        "ledger_unavailable",
        None,
        f"the ledger did not answer ({error}); resume the run once it is back",
    )
