"""The spans of a run whose ledger is shared. They carry the run, and the ledger gets only what others need of them."""

import socket
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace
from opentelemetry.sdk.trace import Span as SdkSpan

from ... import _sdk as sdk
from ... import attributes as wire
from ..._faults import warn
from ..._model.record import HIDDEN_NAME, SpanRecord, Timing
from ..._model.span import Span
from ..._model.verdict import Finding
from ..._runs.assembly import Assembly
from ..loops import running_loop
from ..state.open_span import OpenSpan
from ..state.spans import RunSpans
from . import propagation

_PLAIN_PER_COMMIT = 50
_BACKLOG_FULL = Finding("ledger_unavailable", None, "the ledger was away for so long that receipts were given up")


class SharedSpans(RunSpans):
    """Until it has a journal, it behaves as its base class does."""

    __slots__ = ("_host", "_plain", "stored")

    def __init__(self, assembly: Assembly) -> None:
        super().__init__(assembly)
        self._host = socket.gethostname()
        self.stored: set[int | None] = {None}
        """The ids of the spans that the ledger knows of, or does not need."""
        self._plain: list[SpanRecord] = []
        """The records of spans that fit no branch. They wait for the next commit."""

    def admit(self, span: SdkSpan, key: sdk.SpanKey, parent_id: int, attributes: sdk.AttributeDict) -> OpenSpan | None:
        member = super().admit(span, key, parent_id, attributes)
        if member is not None and self.journal is not None:
            propagation.mark(span, self.journal)
            self._announce_start(member)
        return member

    def _announce_start(self, member: OpenSpan) -> None:
        """Store the start of a call, if a rule that another process checks depends on the calls in progress."""
        manifest = self._assembly.manifest
        if manifest is not None and manifest.running_matters:
            record = self.running_record(member.id)
            if record is not None and self._is_call(record):
                self.store_running([record])

    def _is_call(self, record: SpanRecord) -> bool:
        manifest = self._assembly.manifest
        return manifest is not None and (record.branch is not None or bool(manifest.selects(record)))

    def _drift(self, timestamp: int) -> int:
        """Return how far a fresh timestamp is from the wall clock, if that is too far to be chance."""
        return 0

    def running_record(self, id: int) -> SpanRecord | None:
        record = super().running_record(id)
        if record is None or self.journal is None:
            return record
        return self._shifted(record, self.journal.ledger.offset)

    def _shifted(self, running: SpanRecord, offset: int) -> SpanRecord:
        """Move the record of an open span from a clock that is `offset` ahead to the ledger's clock."""
        timing = replace(running.timing, offset=running.timing.offset + offset, host=self._host)
        return replace(running, start=running.start - offset, timing=timing)

    def read_ended(self, member: OpenSpan, span: SdkSpan, end: int, exception: BaseException | None) -> Span:
        """Also write what puts the span on the ledger's clock, and what ties it to its run in a trace file."""
        if (journal := self.journal) is not None:
            member.attributes[wire.REPLAY_RUN] = journal.key
            member.attributes[wire.REPLAY_HOST] = self._host
            if offset := journal.ledger.offset + self._drift(end):
                member.attributes[wire.REPLAY_CLOCK_OFFSET] = offset
        return member.as_ended(span, end, exception)

    def store(self, record: SpanRecord) -> None:
        manifest = self._assembly.manifest
        if manifest is None or manifest.is_relevant(record):
            self._store_with_ancestors([record], durable=True)
            return
        # The place of a plain span in the tree ties the spans of other processes to a branch.
        self._plain.append(_place_in_tree(record))
        is_last = not self._keeps_spans_alive and not self.open
        if is_last or record.id in self.stored or len(self._plain) >= _PLAIN_PER_COMMIT:
            self._append(self._take_plain(), durable=False, wait=False)

    def store_running(self, records: list[SpanRecord]) -> None:
        self._store_with_ancestors(records, durable=False)

    def _store_with_ancestors(self, records: Iterable[SpanRecord], *, durable: bool) -> None:
        """A reader needs the open spans above a record to find its wrappers, and to let its evidence rise."""
        rows = self._take_plain()
        for record in records:
            chain = [record]
            while (id := chain[-1].parent_id) not in self.stored and (above := self.running_record(id or 0)):
                self.stored.add(id)
                chain.append(above)
            rows += map(self._without_secrets, reversed(chain))
        # An event loop never waits. The ledger's thread commits the rows a moment later.
        self._append(rows, durable=durable, wait=running_loop() is None)

    def _store_worker_start(self, entry: SpanRecord) -> None:
        """Tell the parent that a worker has begun, with a span whose attributes may yet make it an attempt."""
        self._append([replace(_place_in_tree(entry), name="(worker)")], durable=False, wait=running_loop() is None)

    def _take_plain(self) -> list[SpanRecord]:
        records: list[SpanRecord] = []
        while self._plain:
            with suppress(IndexError):  # Another thread took the last one.
                records.append(self._plain.pop())
        return records

    def _without_secrets(self, record: SpanRecord) -> SpanRecord:
        """The name of a plain span may hold a URL or a query, so it is stored only if a selector asks for it."""
        if (manifest := self._assembly.manifest) is None:
            return record
        if not manifest.is_relevant(record):
            return _place_in_tree(record)
        return replace(record, name=HIDDEN_NAME) if record.is_plain and not manifest.selects(record) else record

    def _append(self, records: list[SpanRecord], *, durable: bool, wait: bool) -> None:
        if (journal := self.journal) is None:
            return
        for record in records:
            self.stored.add(record.id)
        if not journal.store(records, durable=durable, wait=wait):
            warn(_BACKLOG_FULL.message)
            self._assembly.note(_BACKLOG_FULL)


def _place_in_tree(record: SpanRecord) -> SpanRecord:
    """Keep only a span's ids and times, and whether it can prove overlap."""
    timing = Timing(offset=record.timing.offset, client=record.timing.client)
    return SpanRecord(record.id, record.parent_id, "", record.start, record.end, timing=timing)
