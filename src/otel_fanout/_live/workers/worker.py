"""A run as a worker sees it. It has no parent span here, and its manifest may still be on its way."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ..._ledger.base import Ledger
from ..._ledger.journal import Journal
from ..._model.history import History
from ..._model.span import Span
from ..._model.text import MS
from ..._model.verdict import Finding
from ..._runs.assembly import Assembly
from ..._runs.evaluation import record_of
from ..._timer import TIMER
from ..state.lifecycle import Event, Stage
from ..state.open_span import OpenSpan
from .parent import SharedRun
from .spans import SharedSpans

_DRIFT = 50 * MS
"""A span's times that are further than this from the present come from a clock of their own."""
_SECOND_LOOK = 0.05
"""How many seconds pass before a worker looks again at a span whose attributes may have come late."""


class WorkerSpans(SharedSpans):
    __slots__ = ("_postponed", "awaits_manifest")

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._keeps_spans_alive = False
        self.awaits_manifest = True
        self._postponed: deque[Span] = deque()
        """The spans that ended before the manifest had been fetched."""

    def _drift(self, timestamp: int) -> int:
        drift = int(timestamp) - time.time_ns()
        return drift if abs(drift) > _DRIFT else 0

    def _announce_start(self, member: OpenSpan) -> None:
        self.announce(member.id, just_started=True)

    def announce(self, id: int, *, just_started: bool = False) -> None:
        """Store a span's start. It tells the parent to wait a moment, and a resumed run that a call went unfinished."""
        if (record := self.running_record(id)) is None:
            return
        if just_started:
            record = self._shifted(record, self._drift(record.start + record.timing.offset))
        if self._is_call(record):
            self.store_running([record])
        elif record.parent_id not in self.keys:  # The run came into this process through this span.
            self._store_worker_start(record)
            manifest = self._assembly.manifest
            if just_started and manifest is not None and manifest.running_matters:
                TIMER.after(_SECOND_LOOK, partial(self.announce, id))

    def postpone(self, span: Span) -> bool:
        if not self.awaits_manifest:
            return False
        self._postponed.append(replace(span, attributes=dict(span.attributes)))
        self.forget(span.id)
        if not self.awaits_manifest:  # The manifest has come meanwhile.
            self.read_postponed()
        return True

    def read_postponed(self) -> None:
        with suppress(IndexError):  # None is left.
            while True:
                self.add(record_of(self._postponed.popleft(), self._assembly.manifest))


class WorkerRun(SharedRun):
    """`on_stored` is called with the run's key whenever one of its spans has ended here."""

    __slots__ = ("_key", "_on_stored")
    spans_class = WorkerSpans
    spans: WorkerSpans

    def __init__(self, key: str, ledger: Ledger, on_stored: Callable[[str], None]) -> None:
        super().__init__(Assembly(key), ledger)
        self.stage, self._key, self._on_stored = Stage.JOINING, key, on_stored
        self.use_journal(Journal(ledger, key, self.assembly))

    def begin(self, history: History | None) -> None:
        """Go on with what the ledger knows of the run, or with None if the ledger did not answer.

        In an outage, the run's receipts are kept until the ledger is back.
        """
        if history is not None and not history.manifests:
            self.advance(Event.CLOSE)
            self.spans.journal, self.spans.awaits_manifest = None, False
            return
        if history is not None and self.journal is not None:
            self.journal.share_freezes(history)
        self.advance(Event.ADMIT)
        self.spans.awaits_manifest = False
        self.spans.read_postponed()
        for id in self.spans.open.copy():
            self.spans.announce(id)

    def sync(self) -> tuple[Finding, ...]:
        trouble = super().sync()
        if not trouble and self.assembly.manifests:
            self.spans.read_postponed()
        return trouble

    def span_has_ended(self, start: int, end: int) -> bool:
        # The final verdict is in another process, so only the ledger can tell whether this span came too late for it.
        self._on_stored(self._key)
        return False
