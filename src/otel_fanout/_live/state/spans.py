"""The spans of one run in this process: each is followed from its start, and its record goes to the assembly."""

from collections import deque
from contextlib import suppress
from functools import partial

from msgspec.structs import replace
from opentelemetry.sdk.trace import Span as SdkSpan

from ... import _sdk as sdk
from ... import attributes as wire
from ..._ledger.journal import Journal
from ..._model import limits
from ..._model.record import SpanRecord
from ..._model.span import Span
from ..._model.verdict import Finding
from ..._runs.assembly import Assembly
from ..._runs.evaluation import record_of
from ..._timer import TIMER
from ..loops import Loops, current_task, running_loop
from ..workers.sharing import Sharing
from .futures import FutureEnding
from .open_span import OpenSpan

_SECOND_LOOK = 0.05
"""Seconds after which a worker looks again at a span whose attributes may have come late."""


class RunSpans:
    def __init__(self, assembly: Assembly, *, in_worker: bool = False) -> None:
        self._assembly, self._in_worker = assembly, in_worker
        self.open: dict[int, OpenSpan] = {}
        self.ids: list[int] = []
        """Of every span that has started."""
        self.loops = Loops()
        self.futures: dict[int, FutureEnding] = {}
        """Of the spans that last as long as a thread's future, by their ids."""
        self.unread: deque[Span] = deque()
        """In a worker: spans that ended before the manifest had been fetched."""
        self._journal: Journal | None = None
        self._sharing: Sharing | None = None
        self._holding = not in_worker

    def store_in(self, journal: Journal | None, sharing: Sharing | None) -> None:
        """From now on, records also go to a ledger."""
        self._journal, self._sharing = journal, sharing

    def admit(self, span: SdkSpan, id: int, parent_id: int, values: sdk.AttributeDict) -> OpenSpan | None:
        """A span has just started below the run."""
        if len(self.ids) >= limits.SPANS_PER_RUN:
            message = f"the run has more than the limit of {limits.SPANS_PER_RUN:,} spans; split it"
            self._assembly.note(Finding("limit_exceeded", None, message))
            return None
        self.ids.append(id)
        member = self.open[id] = OpenSpan(span, id, parent_id, values, self._holding)
        if (loop := running_loop()) is not None or self.loops.heartbeats:
            above = self.open.get(parent_id)
            if heartbeat := self.loops.heartbeat_for(loop, above.heartbeat if above else None):
                member.stalled, member.heartbeat = heartbeat.quicken(), heartbeat
            if loop is not None:
                member.watch_task(current_task(loop))
        if self.futures and self._waits_for_others(id):
            self.notice_futures(span.start_time or 0)
        if self._sharing is not None:
            self._sharing.mark(span)
            self.announce(id)
        return member

    def _waits_for_others(self, id: int) -> bool:
        """Whether the verdict depends on what had ended when this span started."""
        manifest = self._assembly.manifest
        if (
            manifest is None
            or not (manifest.join_index or manifest.rules_calls)
            or (record := self.running_record(id)) is None
        ):
            return False
        branch = manifest.branch_of(record)
        return bool(
            (manifest.join_index and manifest.join_index.fits(record)) or (branch and manifest.terms[branch].after)
        )

    def notice_futures(self, now: int) -> None:
        for ending in self.futures.copy().values():
            ending.notice(now)

    def await_futures(self, now: int) -> None:
        """Let the spans of futures that are done end."""
        self.notice_futures(now)
        for ending in self.futures.copy().values():
            ending.wait()

    def announce(self, id: int, *, again: bool = False) -> None:
        """A start tells the parent to wait a moment, and a resumed run that a call went unfinished."""
        manifest, sharing = self._assembly.manifest, self._sharing
        # A worker on an event loop begins without the manifest, and may have answered before that comes.
        running_matters = manifest is not None and manifest.running_matters
        if sharing is None or not (self._in_worker or running_matters):
            return
        if (record := self.running_record(id, just_started=not again)) is None:
            return
        if manifest is not None and (record.branch is not None or manifest.selects(record)):
            self.store_running([record])
        elif self._in_worker and id == self.ids[0] and record.parent_id not in self.open:
            sharing.announce(record)
            if running_matters and not again:
                TIMER.after(_SECOND_LOOK, partial(self.announce, id, again=True))

    def running_record(self, id: int, *, just_started: bool = False) -> SpanRecord | None:
        """The record of a span that has not ended, as it stands."""
        if (member := self.open.get(id)) is None or (span := member.as_running()) is None:
            return None
        record = record_of(span, self._assembly.manifest)
        if record.merge or member.is_parent:
            record = replace(record, merge=None, inner=False if member.is_parent else None)
        if self._sharing is None:
            return record
        return self._sharing.on_ledger_clock(record, self._sharing.drift(span.start) if just_started else 0)

    def running(self) -> list[SpanRecord]:
        return [record for id in self.open.copy() if (record := self.running_record(id)) is not None]

    def store_running(self, records: list[SpanRecord]) -> None:
        if self._sharing is not None:
            self._sharing.store(records, self.running_record)
        elif self._journal is not None:
            self._journal.store(records, durable=False)

    def stamp_stalls(self, member: OpenSpan, record: SpanRecord) -> SpanRecord:
        manifest, heartbeat = self._assembly.manifest, member.heartbeat
        if heartbeat and heartbeat.is_beating() and (record.tool or not manifest or manifest.is_relevant(record)):
            member.attributes[wire.REPLAY_STALLS] = stalls = heartbeat.id, member.stalled, heartbeat.stalled()
            return replace(record, timing=replace(record.timing, stalls=stalls))
        return record

    def add(self, record: SpanRecord) -> None:
        """The record of a span that has ended."""
        # In this order, a thread that judges the run meanwhile finds the span either running or ended.
        self._assembly.add(record)
        self.forget(record.id)
        if self._journal is not None:
            self.store(record)

    def store(self, record: SpanRecord) -> None:
        manifest, sharing = self._assembly.manifest, self._sharing
        if sharing is None:
            if self._journal is not None:
                self._journal.store([record], durable=True)
        elif manifest is None or manifest.is_relevant(record):
            sharing.store([record], self.running_record, durable=True)
        else:
            sharing.store_plain(record, last=not self._holding and not self.open)

    def forget(self, id: int) -> None:
        if (member := self.open.pop(id, None)) is not None:
            member.let_go()
        self.futures.pop(id, None)

    def postpone(self, span: Span) -> None:
        self.unread.append(replace(span, attributes=dict(span.attributes)))
        self.forget(span.id)

    def read_postponed(self) -> None:
        with suppress(IndexError):  # none is left
            while True:
                self.add(record_of(self.unread.popleft(), self._assembly.manifest))

    def release(self) -> None:
        """Let go of all that only an open parent needs."""
        self._holding = False
        for member in self.open.copy().values():
            member.let_go()
        self.loops.release()
