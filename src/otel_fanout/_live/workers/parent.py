"""A run whose ledger is shared. Its context carries it to workers, and its verdicts wait a moment for them."""

import time
from collections.abc import Callable

from opentelemetry.sdk.trace import Span

from ..._ledger.journal import Journal
from ..._model.verdict import State, Verdict
from ..loops import running_loop
from ..state.lifecycle import Stage
from ..state.run import Run
from . import propagation
from .spans import SharedSpans

GRACE = 1.0
"""How many seconds a verdict waits for attempts that are under way in other processes."""
_LONGEST_FREEZE = 2.0


class SharedRun(Run):
    __slots__ = ("_awaited",)
    spans_class: type[SharedSpans] = SharedSpans
    spans: SharedSpans

    def use_journal(self, journal: Journal) -> None:
        self._awaited: set[int] = set()
        """The spans of workers for which a gate has already waited in vain."""
        if self.parent is not None:
            self.spans.stored.add(self.parent.id)
        super().use_journal(journal)

    def propagate(self, parent: Span) -> None:
        if self.refusal is not None:
            propagation.unmark(parent)
        elif self.journal is not None:
            propagation.mark(parent, self.journal)

    def await_freeze(self) -> None:
        """Until the manifest is stored, a span could not carry the run to workers."""
        give_up = time.monotonic() + _LONGEST_FREEZE
        while self.stage is Stage.FREEZING and running_loop() is None and time.monotonic() < give_up:
            time.sleep(0.001)

    def _await_results(self, verdict: Verdict, judge_again: Callable[[], Verdict], *, at_gate: bool) -> Verdict:
        """A task's result can reach the parent just before the task's span ends. A gate waits once for each span."""
        if self.journal is None:
            return verdict
        running = self.journal.remote_running
        give_up, pause = time.monotonic() + GRACE, 0.002
        while (running - self._awaited if at_gate else running) and self._could_change(verdict, at_gate):
            if time.monotonic() > give_up:
                self._awaited |= running
                break
            time.sleep(pause)
            pause = min(pause * 2, 0.05)
            verdict = judge_again()
        return verdict

    def _could_change(self, verdict: Verdict, at_gate: bool) -> bool:
        """Return whether the end of a worker's span could change the verdict."""
        if verdict.state is State.UNCERTAIN:
            return verdict.reason == "unknown_result"
        if verdict.ok:
            overlap_is_open = not at_gate and verdict.overlap.status not in (None, "pass")
            return self.assembly.manifests[-1].running_matters or overlap_is_open
        return verdict.outcome not in ("failure", "suspended") and verdict.reason != "required_failed"
