"""One run's reads and writes in a ledger: freezing, resuming, revising, reporting and correcting."""

import os
import time
from collections.abc import Iterable

from .._background import native
from .._model.decisions import Decision
from .._model.history import FINALIZED, Fact, Freeze, History, ReportedVerdict, refusal
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.text import printable
from .._model.verdict import Finding, ParentOutcome, Verdict
from .._runs.assembly import Assembly
from .._runs.corrections import ReportedState, is_correction
from .._runs.recorded import recorded_verdict
from .base import FINAL, Cursor, Entry, Ledger, LedgerError, RunRow

_STAGES = {"deadline": 1, "final": FINAL, "corrected": FINAL}


class Journal:
    """Reads a run's facts into its assembly. Every method but `store` raises LedgerError if the ledger is down."""

    __slots__ = ("_cursor", "_known", "_lock", "assembly", "history", "key", "ledger", "remote_end", "remote_running")

    def __init__(self, ledger: Ledger, key: str, assembly: Assembly) -> None:
        self.ledger, self.key, self.assembly = ledger, key, assembly
        self.history = History()
        self.remote_running: set[int] = set()
        """The ids of the calls that have begun in other processes and have not ended."""
        self.remote_end = 0
        """The latest end of a span that another process has stored."""
        self._known: set[object] = set()
        self._cursor: Cursor = 0
        self._lock = native.RLock()

    def now(self) -> int:
        return time.time_ns() - self.ledger.offset

    def open(self) -> Finding | None:
        """Freeze the assembly's run, or resume the one with its id. Return the reason if that is refused."""
        run_id, at, (manifest, *revisions) = self.assembly.run_id, self.assembly.frozen_at, self.assembly.manifests
        self.sync(Entry(Freeze(run_id, manifest.to_json(), at), _listing(run_id, manifest, at, at)), manifest)
        history = self.history
        if refused := refusal(history.manifests, manifest, history.report("final") is not None):
            return refused
        if manifest not in history.manifests:
            return self.revise(manifest, at)
        for revision in revisions:
            self.revise(revision, self.now())
        if history.last_transition in ("suspended", "lost"):
            self._report("resumed", ReportedState("waiting", "inconclusive", None), "resumed", "", "open", at)
        return None

    def revise(self, manifest: FrozenManifest, at: int) -> Finding | None:
        first = self.history.first
        freeze = Freeze(first.run_id, manifest.to_json(), at, manifest.version)
        self.sync(Entry(freeze, _listing(first.run_id, manifest, first.at, at)), manifest)
        if manifest not in self.history.manifests:
            return Finding(
                "manifest_changed", None, f"another parent has stored a different version {manifest.version}"
            )
        return FINALIZED if self.history.report("final") else None

    def claim(self, occasion: str, verdict: Verdict, at: int) -> bool:
        """Put a verdict on record. Return False if another parent or process was first."""
        return self._report(occasion, ReportedState.of(verdict), verdict.reason, verdict.summary, verdict.outcome, at)

    def correct(self, parent: SpanRecord | None = None) -> Verdict | None:
        """If what has been read changes a final verdict, return the new one, unless another process was first."""
        if (final := self.history.report("final")) is None:
            return None
        verdict = recorded_verdict(self.history, self.assembly, self.now(), parent)
        is_news = is_correction(ReportedState.on_record([final, *self.history.corrections][-1]), verdict)
        return verdict if is_news and self.claim("corrected", verdict, self.now()) else None

    def _report(
        self, occasion: str, reported: ReportedState, reason: str, summary: str, outcome: ParentOutcome, at: int
    ) -> bool:
        history, manifest = self.history, self.history.manifests[-1]
        number = len(history.corrections) + 1 if occasion == "corrected" else 0
        (state, status, overlap), author = reported, os.urandom(8).hex()
        report = ReportedVerdict(
            occasion, manifest.version, state, reason, summary, outcome, at, author, number, status, overlap
        )
        stage = _STAGES.get(occasion, 1 if history.report("deadline") else 0)
        listing = _listing(history.first.run_id, manifest, history.first.at, at)
        due_at = None if stage or occasion == "lost" else listing.due_at
        self.sync(Entry(report, listing._replace(stage=stage, state=state, reason=reason, due_at=due_at)))
        return history.reports.get(report.key) == report

    def decisions_on(self, subject: str) -> tuple[int, list[SpanRecord]]:
        """Return how many decisions the subject has had, and the spans of all decided calls that may still run."""
        with self._lock:
            decisions = self.history.decisions
            return decisions.count(subject), decisions.open_calls(lambda record: _identity(record) in self._known)

    def decide(self, decision: Decision) -> bool:
        """Put a decision on record. Return False if another with its number was first."""
        self.sync(Entry(decision))
        with self._lock:
            if self.history.decisions.count(decision.subject) < decision.number:
                raise LedgerError("a decision was not stored")
            return self.history.decisions.has(decision)

    def sync(self, entry: Entry | None = None, *known: FrozenManifest) -> None:
        """Take in what others have stored."""
        facts, cursor = self.ledger.exchange(self.key, entry, self._cursor)
        self.learn(facts, *known)
        self._cursor = cursor

    def share_freezes(self, known: History) -> None:
        """Begin with the manifests that another journal of the run has read."""
        self.learn(known.freezes.values(), *known.manifests)

    def learn(self, facts: Iterable[Fact], *known: FrozenManifest) -> None:
        history = self.history
        with self._lock:
            for record in filter(self._is_new, history.learn(facts, *known)):
                self.assembly.add(record)
                if record.end is not None:
                    self.remote_running.discard(record.id)
                    self.remote_end = max(self.remote_end, record.end)
                elif record.name and _identity(record) not in self._known:
                    self.remote_running.add(record.id)
            if 0 in history.freezes and self.assembly.manifests is not history.manifests:
                revised_at = max(freeze.at if freeze.revision else 0 for freeze in history.freezes.values())
                self.assembly.adopt(history.first.run_id, history.manifests, history.first.at, revised_at)

    def store(self, records: Iterable[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        """Store the records that are new. Return False if they had to be given up."""
        new = [*filter(self._is_new, records)]
        return not new or self.ledger.append(self.key, new, durable=durable, wait=wait)

    def _is_new(self, record: SpanRecord) -> bool:
        # The start of a span is stored again when more is known of it.
        identity = _identity(record)
        if record.end is None:
            identity += record.name, record.evaluation.key, record.refused
        new = identity not in self._known
        self._known.add(identity)
        return new


def _identity(record: SpanRecord) -> tuple[object, ...]:
    return record.id, record.start + record.timing.offset


def _listing(run_id: str, manifest: FrozenManifest, frozen_at: int, at: int) -> RunRow:
    due_at = frozen_at + manifest.deadline_ns
    return RunRow(printable(run_id), printable(manifest.name), manifest.version, 0, "waiting", "open", due_at, at)


def unavailable(error: LedgerError | str) -> Finding:
    return Finding("ledger_unavailable", None, f"the ledger did not answer ({error}); resume the run once it is back")
