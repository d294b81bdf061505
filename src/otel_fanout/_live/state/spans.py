"""The spans of one run in this process. Each is followed from its start, and its record goes to the assembly."""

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
from ..loops import Loops, current_task, running_loop
from .futures import FutureEnding
from .open_span import OpenSpan


class RunSpans:
    """A span's `id` here is the id of its record. That is its span id, unless another span of the run has it too."""

    __slots__ = ("_assembly", "_keeps_spans_alive", "futures", "journal", "keys", "loops", "open")

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self.open: dict[int, OpenSpan] = {}
        self.keys: dict[int, sdk.SpanKey] = {}
        """The trace id and span id of the run's parent and of every span that has started, by its `id`."""
        self.loops = Loops()
        self.futures: dict[int, FutureEnding] = {}
        """For each span that lasts as long as a thread's future, what will end it."""
        self.journal: Journal | None = None
        """Once this is set, records also go to a ledger."""
        self._keeps_spans_alive = True

    def admit(self, span: SdkSpan, key: sdk.SpanKey, parent_id: int, attributes: sdk.AttributeDict) -> OpenSpan | None:
        """Take in a span that has just started below the run. Return None if the run is over its limit."""
        keys, id = self.keys, key[1]
        if len(keys) > limits.SPANS_PER_RUN:
            message = f"the run has more than the limit of {limits.SPANS_PER_RUN:,} spans; split it"
            self._assembly.note(Finding("limit_exceeded", None, message))
            return None
        # A span of a linked trace may repeat a span id, and so does an application that seeds `random`.
        while id == parent_id or keys.setdefault(id, key) is not key:
            id += (len(keys) + 1) << 64
        member = self.open[id] = OpenSpan(span, id, parent_id, attributes, self._keeps_spans_alive)
        if (loop := running_loop()) is not None or self.loops.heartbeats:
            above = self.open.get(parent_id)
            if heartbeat := self.loops.heartbeat_for(loop, above.heartbeat if above else None):
                member.stalled, member.heartbeat = heartbeat.quicken(), heartbeat
            if loop is not None:
                member.watch_task(current_task(loop))
        if self.futures and self._waits_for_others(id):
            self._notice_futures(span.start_time or 0)
        return member

    def id_of(self, key: sdk.SpanKey) -> int:
        """Return the `id` of a span of which only the context is left."""
        if self.keys.get(key[1], key) == key:
            return key[1]
        return next((id for id, each in self.keys.copy().items() if each == key), key[1])

    def _waits_for_others(self, id: int) -> bool:
        """Return whether the verdict depends on what had ended when this span started."""
        manifest = self._assembly.manifest
        if manifest is None or not (manifest.join_index or manifest.rules_calls):
            return False
        if (record := self.running_record(id)) is None:
            return False
        branch = manifest.branch_of(record)
        is_join = manifest.join_index and manifest.join_index.fits(record)
        return bool(is_join or (branch and manifest.terms[branch].after))

    def _notice_futures(self, now: int) -> None:
        for ending in self.futures.copy().values():
            ending.notice(now)

    def await_futures(self, now: int) -> None:
        """Let the spans of futures that are done end."""
        if self.futures:
            self._notice_futures(now)
            for ending in self.futures.copy().values():
                ending.wait()

    def running_record(self, id: int) -> SpanRecord | None:
        """Return the record of a span that has not ended, as it stands now."""
        if (member := self.open.get(id)) is None or (span := member.as_running()) is None:
            return None
        record = record_of(span, self._assembly.manifest)
        if record.merge or member.is_parent:
            record = replace(record, merge=None, inner=False if member.is_parent else None)
        return record

    def running(self) -> list[SpanRecord]:
        return [record for id in self.open.copy() if (record := self.running_record(id)) is not None]

    def read_ended(self, member: OpenSpan, span: SdkSpan, end: int, exception: BaseException | None) -> Span:
        """Read a span that is ending, which may be the run's parent. `exception` is the one that is in flight."""
        return member.as_ended(span, end, exception)

    def postpone(self, span: Span) -> bool:
        """Keep an ended span until the run has a manifest to read it with. Return False if none is expected."""
        return False

    def with_stalls(self, member: OpenSpan, record: SpanRecord) -> SpanRecord:
        """Add how long the span's event loop stood still to its record, and write that on the span as well."""
        manifest, heartbeat = self._assembly.manifest, member.heartbeat
        if heartbeat and heartbeat.is_beating() and (record.tool or not manifest or manifest.is_relevant(record)):
            member.attributes[wire.REPLAY_STALLS] = stalls = heartbeat.id, member.stalled, heartbeat.stalled()
            return replace(record, timing=replace(record.timing, stalls=stalls))
        return record

    def add(self, record: SpanRecord) -> None:
        """Take in the record of a span that has ended."""
        # In this order, a thread that judges the run meanwhile finds the span either running or ended.
        self._assembly.add(record)
        self.forget(record.id)
        if self.journal is not None:
            self.store(record)

    def store(self, record: SpanRecord) -> None:
        """Put the record of an ended span in the ledger, if the run is in one."""
        if self.journal is not None:
            self.journal.store([record], durable=True)

    def store_running(self, records: list[SpanRecord]) -> None:
        """Put the records of open spans in the ledger, so that a resumed run knows of them."""
        if self.journal is not None:
            self.journal.store(records, durable=False)

    def forget(self, id: int) -> None:
        """The span is no longer an open span of this run."""
        if (member := self.open.pop(id, None)) is not None:
            member.let_go()
        self.futures.pop(id, None)

    def release(self) -> None:
        """Let go of everything that is needed only while the parent is open."""
        self._keeps_spans_alive = False
        for member in self.open.copy().values():
            member.let_go()
        self.loops.release()
