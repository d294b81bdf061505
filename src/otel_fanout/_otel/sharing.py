"""What a run does besides when its ledger is shared: it stores its steps, and tells workers which run they serve."""

from __future__ import annotations

import socket
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace
from opentelemetry.sdk.trace import Span

from .. import attributes as wire
from .._faults import warn
from .._ledger.journal import Journal
from .._model.record import SpanRecord
from .._model.text import MS
from .._model.verdict import Finding, State, Verdict
from .._timer import TIMER
from . import sdk
from .tree import NODES, Node, peek

if TYPE_CHECKING:
    from .run import Run

TRACE_STATE_KEY = "fanout"
NO_RUN = "0"
GRACE = 1.0
"""How long, in seconds, a parent waits for attempts that are under way in other processes."""
_DRIFT = 50 * MS
"""A worker's span times that are further than this from its present are on a clock of their own."""
_PLAIN_PER_COMMIT = 50
_SECOND_LOOK = 0.05
_BACKLOG_FULL = Finding("ledger_unavailable", None, "the ledger was away for so long that receipts were given up")


class Sharing:
    __slots__ = ("_awaited", "_begun", "_marked", "_plain", "host", "journal", "run")

    def __init__(self, run: Run, journal: Journal) -> None:
        self.run, self.journal = run, journal
        self.host = socket.gethostname()
        self._begun: set[int] = {run.context.span_id} if run.context else set()
        """The spans that the ledger knows of, or need not."""
        self._plain: deque[SpanRecord] = deque()
        self._awaited: set[int] = set()
        self._marked: tuple[object, object] = None, None
        """The last `tracestate` that was found or made right, and the manifests that it is right for."""

    def mark(self, span: Span) -> None:
        """`tracestate` carries the run to workers with the ordinary context, so other spans cost them no query."""
        manifests, (state, then) = self.run.manifests, self._marked
        # A span mostly inherits the very object from its parent.
        if sdk.trace_state_of(span) is not state or manifests is not then:
            sdk.set_trace_state(
                span, TRACE_STATE_KEY, f"{self.journal.key}.{manifests[-1].version if manifests else 0}"
            )
            self._marked = sdk.trace_state_of(span), manifests

    def started(self, node: Node, span: Span) -> None:
        self.mark(span)
        run = self.run
        # A start tells the parent to wait a moment, and a resumed run that a call went unfinished.
        if run.manifests and (run.context is None or run.manifests[-1].minds_running):
            self._note_start(node)

    def _note_start(self, node: Node, again: bool = False) -> None:
        run = self.run
        manifest = run.manifests[-1]
        if (step := peek(node, run.wanted)) is None:
            return
        (step,) = self.on_ledger_clock([step], 0 if again else self._drift(step.start))
        if step.branch is not None or manifest.selects(step):
            self.store_running([step])
        elif run.entry is node and not again:
            # Its attributes may come later, and make it an attempt.
            self._store([replace(_bare(step), name="(worker)")], durable=False, wait=True)
            if manifest.minds_running:
                TIMER.after(_SECOND_LOOK, lambda: self._note_start(node, again=True))

    def stamp(self, values: sdk.Values, end: int) -> str:
        """Write what puts the span on the ledger's clock, and ties it to its run in a file. Returns the host."""
        values[wire.REPLAY_RUN] = self.journal.key
        values[wire.REPLAY_HOST] = self.host
        if offset := self.journal.ledger.offset + self._drift(end):
            values[wire.REPLAY_CLOCK_OFFSET] = offset
        return self.host

    def _drift(self, moment: int) -> int:
        drift = int(moment) - time.time_ns() if self.run.context is None else 0
        return drift if abs(drift) > _DRIFT else 0

    def on_ledger_clock(self, running: list[SpanRecord], drift: int = 0) -> list[SpanRecord]:
        offset = self.journal.ledger.offset + drift
        return [replace(step, start=step.start - offset, offset=offset, host=self.host) for step in running]

    def ended(self, step: SpanRecord) -> None:
        """Plain steps wait for the next commit. Their place in the tree ties other processes' spans to a branch."""
        run = self.run
        if run.minds(step):
            steps = self._waiting() + self._above(step) if self._plain or step.parent_id not in self._begun else []
            steps.append(self._to_store(step))
            self._store(steps, durable=True, wait=True)
            return
        self._plain.append(_bare(step))
        if step.id in self._begun or len(self._plain) >= _PLAIN_PER_COMMIT or (run.parent or run.entry) is None:
            self._store(self._waiting(), durable=False, wait=False)

    def _waiting(self) -> list[SpanRecord]:
        steps: list[SpanRecord] = []
        while self._plain:
            with suppress(IndexError):  # another thread took the last
                steps.append(self._plain.popleft())
        return steps

    def store_running(self, steps: list[SpanRecord]) -> None:
        rows = [each for step in steps for each in (*self._above(step), self._to_store(step))]
        self._store([*self._waiting(), *rows], durable=False, wait=True)

    def _to_store(self, step: SpanRecord) -> SpanRecord:
        """The name of a plain span may hold a URL or a query, so it is stored only if a selector asks for it."""
        if not self.run.minds(step):
            return _bare(step)
        manifests = self.run.manifests
        if step.is_plain and manifests and not manifests[-1].selects(step):
            return replace(step, name="(span)")
        return step

    def _store(self, steps: list[SpanRecord], *, durable: bool, wait: bool) -> None:
        for step in steps:
            self._begun.add(step.id)
        if not self.journal.store(steps, durable=durable, wait=wait):
            warn(_BACKLOG_FULL.message)
            self.run.note(_BACKLOG_FULL)

    def _above(self, step: SpanRecord) -> list[SpanRecord]:
        """The steps above, that the ledger lacks: a reader needs them to find wrappers and to let evidence rise."""
        found: list[SpanRecord] = []
        id = step.parent_id
        while id is not None and id not in self._begun:
            node = NODES.get(id)
            if node is None or node.run is not self.run or not (running := self.run.running([node])):
                break
            (above,) = running
            self._begun.add(id)
            found.append(self._to_store(above))
            id = above.parent_id
        return found

    def await_workers(self, verdict: Verdict, again: Callable[[], Verdict], *, once: bool = False) -> Verdict:
        """A task's result can reach the parent just before the task's span ends. With `once`, wait once for each."""
        running = self.journal.remote_running
        give_up, pause = time.monotonic() + GRACE, 0.002
        while (running - self._awaited if once else running) and self._could_change(verdict, once):
            if time.monotonic() > give_up:
                self._awaited |= running
                break
            time.sleep(pause)
            pause = min(pause * 2, 0.05)
            verdict = again()
        return verdict

    def _could_change(self, verdict: Verdict, gate: bool) -> bool:
        if verdict.state is State.UNCERTAIN:
            return verdict.reason == "unknown_result"
        if verdict.ok:
            return self.run.manifests[-1].minds_running or (not gate and verdict.overlap.status not in (None, "pass"))
        return verdict.outcome not in ("failure", "suspended") and verdict.reason != "required_failed"


def _bare(step: SpanRecord) -> SpanRecord:
    """Only its place in the tree."""
    return SpanRecord(step.id, step.parent_id, "", step.start, step.end, offset=step.offset)
