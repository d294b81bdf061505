"""What a run does besides when its ledger is shared: it tells workers of itself, and stores only what they need."""

import socket
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace
from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ... import attributes as wire
from ..._faults import warn
from ..._ledger.journal import Journal
from ..._model.record import SpanRecord, Timing
from ..._model.text import MS
from ..._model.verdict import Finding, State, Verdict
from ..loops import running_loop

TRACE_STATE_KEY = "fanout"
NO_RUN = "0"
GRACE = 1.0
"""How long, in seconds, a parent waits for attempts that are under way in other processes."""
_DRIFT = 50 * MS
"""A worker's span times that are further than this from its present are on a clock of their own."""
_PLAIN_PER_COMMIT = 50
_BACKLOG_FULL = Finding("ledger_unavailable", None, "the ledger was away for so long that receipts were given up")


class Sharing:
    def __init__(self, journal: Journal, parent_id: int | None) -> None:
        """`parent_id` is that of the run's parent span, or None in a worker."""
        self._journal, self._in_worker = journal, parent_id is None
        self._host = socket.gethostname()
        self._stored: set[int | None] = {parent_id, None}
        """The spans that the ledger knows of, or need not."""
        self._plain: deque[SpanRecord] = deque()
        self._awaited: set[int] = set()

    def mark(self, span: Span) -> None:
        """`tracestate` carries the run to workers with the ordinary context, so other spans cost them no query."""
        manifest = self._journal.assembly.manifest
        if manifest is not None or TRACE_STATE_KEY not in span.get_span_context().trace_state:
            sdk.set_trace_state(span, TRACE_STATE_KEY, f"{self._journal.key}.{manifest.version if manifest else 0}")

    def stamp(self, values: sdk.AttributeDict, end: int) -> None:
        """Write what puts a span on the ledger's clock, and ties it to its run in a file."""
        values[wire.REPLAY_RUN] = self._journal.key
        values[wire.REPLAY_HOST] = self._host
        if offset := self._journal.ledger.offset + self.drift(end):
            values[wire.REPLAY_CLOCK_OFFSET] = offset

    def drift(self, moment: int) -> int:
        """Of a time that a span has been given just now."""
        drift = int(moment) - time.time_ns() if self._in_worker else 0
        return drift if abs(drift) > _DRIFT else 0

    def on_ledger_clock(self, running: SpanRecord, drift: int = 0) -> SpanRecord:
        offset = self._journal.ledger.offset + drift
        return replace(
            running, start=running.start - offset, timing=replace(running.timing, offset=offset, host=self._host)
        )

    def store(
        self, records: Iterable[SpanRecord], peek: Callable[[int], SpanRecord | None], *, durable: bool = False
    ) -> None:
        """With the open spans above them, which a reader needs to find wrappers and to let evidence rise."""
        rows = self._waiting()
        for record in records:
            chain = [record]
            while (id := chain[-1].parent_id) not in self._stored and (above := peek(id or 0)) is not None:
                self._stored.add(id)
                chain.append(above)
            rows += map(self._without_secrets, reversed(chain))
        # A loop never waits. The ledger's thread commits the rows a moment later.
        self._append(rows, durable=durable, wait=running_loop() is None)

    def store_plain(self, record: SpanRecord, *, last: bool) -> None:
        """Plain spans wait for the next commit. Their place in the tree ties other processes' spans to a branch."""
        self._plain.append(_bare(record))
        if last or record.id in self._stored or len(self._plain) >= _PLAIN_PER_COMMIT:
            self._append(self._waiting(), durable=False, wait=False)

    def announce(self, entry: SpanRecord) -> None:
        """Tell the parent that a worker has begun, with a span whose attributes may yet make it an attempt."""
        self._append([replace(_bare(entry), name="(worker)")], durable=False, wait=running_loop() is None)

    def _waiting(self) -> list[SpanRecord]:
        records: list[SpanRecord] = []
        while self._plain:
            with suppress(IndexError):  # another thread took the last
                records.append(self._plain.popleft())
        return records

    def _without_secrets(self, record: SpanRecord) -> SpanRecord:
        """The name of a plain span may hold a URL or a query, so it is stored only if a selector asks for it."""
        manifest = self._journal.assembly.manifest
        if manifest is not None and not manifest.is_relevant(record):
            return _bare(record)
        return (
            replace(record, name="(span)") if record.is_plain and manifest and not manifest.selects(record) else record
        )

    def _append(self, records: list[SpanRecord], *, durable: bool, wait: bool) -> None:
        self._stored.update(record.id for record in records)
        if not self._journal.store(records, durable=durable, wait=wait):
            warn(_BACKLOG_FULL.message)
            self._journal.assembly.note(_BACKLOG_FULL)

    def await_workers(self, verdict: Verdict, again: Callable[[], Verdict], *, gate: bool) -> Verdict:
        """A task's result can reach the parent just before the task's span ends. A gate waits once for each span."""
        running = self._journal.remote_running
        give_up, pause = time.monotonic() + GRACE, 0.002
        while (running - self._awaited if gate else running) and self._could_change(verdict, gate):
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
            manifest = self._journal.assembly.manifests[-1]
            return manifest.running_matters or (not gate and verdict.overlap.status not in (None, "pass"))
        return verdict.outcome not in ("failure", "suspended") and verdict.reason != "required_failed"


def _bare(record: SpanRecord) -> SpanRecord:
    """Only its place in the tree, and whether it can prove overlap."""
    timing = Timing(offset=record.timing.offset, client=record.timing.client)
    return SpanRecord(record.id, record.parent_id, "", record.start, record.end, timing=timing)
