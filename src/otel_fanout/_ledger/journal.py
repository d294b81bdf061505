"""One run's dealings with a ledger: freezing, resuming, revising and reporting. The same for every ledger."""

import os
import time

from .._model.history import FINALIZED, Freeze, History, Report, refusal, run_key
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.text import printable
from .._model.verdict import Finding, Outcome, Verdict
from .base import Entry, Ledger, Listing

_STAGES = {"deadline": 1, "final": 2}


class Journal:
    """Every method but `store` raises LedgerError if the ledger does not answer."""

    __slots__ = ("_cursor", "_known", "history", "key", "ledger", "log", "remote_end", "remote_running")

    def __init__(self, ledger: Ledger, key: str, log: list[SpanRecord]) -> None:
        self.ledger, self.key, self.log = ledger, key, log
        self.history = History()
        self.remote_running: set[int] = set()
        """The steps that matter, and have begun in other processes but not ended."""
        self.remote_end = 0
        self._known: set[tuple[int, int, str | None]] = set()
        self._cursor = 0

    @classmethod
    def of(cls, ledger: Ledger, run_id: str, log: list[SpanRecord]) -> "Journal":
        return cls(ledger, run_key(run_id), log)

    def now(self) -> int:
        return time.time_ns() - self.ledger.offset

    def open(self, run_id: str, manifest: FrozenManifest, at: int) -> Finding | None:
        """Freeze a new run, or resume the one with this id. Returns the reason if that is refused."""
        freeze = Freeze(run_id, manifest.to_json(), at)
        self.log = self.ledger.log(self.key, self.log)
        self.sync(Entry(freeze, _listing(run_id, manifest, at, at)), manifest)
        history = self.history
        if refused := refusal(history.manifests, manifest, history.report("final") is not None):
            return refused
        if manifest not in history.manifests:
            return self.revise(manifest, at)
        if history.last_turn in ("suspended", "lost"):
            self._report("resumed", "waiting", "resumed", "", "open", at)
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
        """Put a verdict on record. False if another parent or process was first."""
        return self._report(occasion, verdict.state.value, verdict.reason, verdict.summary, verdict.outcome, at)

    def _report(self, occasion: str, state: str, reason: str, summary: str, outcome: Outcome, at: int) -> bool:
        history, manifest = self.history, self.history.manifests[-1]
        report = Report(occasion, manifest.version, state, reason, summary, outcome, at, os.urandom(8).hex())
        stage = _STAGES.get(occasion, 1 if history.report("deadline") else 0)
        listing = _listing(history.first.run_id, manifest, history.first.at, at)
        due_at = None if stage or occasion == "lost" else listing.due_at
        self.sync(
            Entry(
                report,
                listing._replace(stage=stage, state=state, reason=reason, due_at=due_at),
            )
        )
        return history.reports.get(report.key) == report

    def sync(self, entry: Entry | None = None, known: FrozenManifest | None = None) -> None:
        """Take in what others have stored."""
        facts, self._cursor = self.ledger.exchange(self.key, entry, self._cursor)
        for step in self.history.learn(facts, known):
            if self._is_new(step):
                self.log.append(step)
                if step.end is not None:
                    self.remote_running.discard(step.id)
                    self.remote_end = max(self.remote_end, step.end)
                elif step.name and (step.id, step.start + step.offset, None) not in self._known:
                    self.remote_running.add(step.id)

    def store(self, steps: list[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        """False if the steps had to be given up."""
        new = [*filter(self._is_new, steps)]
        return not new or self.ledger.append(self.key, new, durable=durable, wait=wait)

    def _is_new(self, step: SpanRecord) -> bool:
        # A start may be noted again, once more is known of it.
        identity = step.id, step.start + step.offset, step.name if step.end is None else None
        new = identity not in self._known
        self._known.add(identity)
        return new


def _listing(run_id: str, manifest: FrozenManifest, frozen_at: int, at: int) -> Listing:
    due_at = frozen_at + manifest.deadline_ns
    return Listing(printable(run_id), printable(manifest.name), manifest.version, 0, "waiting", "open", due_at, at)
