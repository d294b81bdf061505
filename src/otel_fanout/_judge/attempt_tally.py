"""The spans of a snapshot, sorted into the attempts of each branch. `tally.py` goes on to each branch's status."""

from collections.abc import Mapping, Sequence

from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.terms import Terms
from .attempts import Attempt, assign_checks, attempts_of, with_checks
from .authority import ResultWindow
from .below import Below
from .borrowed import Conversations
from .plans import with_plan_checks


def window_of(manifest: FrozenManifest, frozen_at: int) -> ResultWindow:
    return ResultWindow(frozen_at, frozen_at + manifest.deadline_ns, manifest.skew_ns)


class AttemptTally:
    """Each branch's attempts. The cost depends on the number of records, and not on the size of the manifest."""

    def __init__(self, snapshot: Snapshot, records: Mapping[int, SpanRecord]) -> None:
        """`records` are those of the snapshot, and any calls that have no span of their own."""
        self.snapshot, self.records = snapshot, records
        self.manifest = manifest = snapshot.manifests[-1]
        self.window = window_of(manifest, snapshot.frozen_at)
        self.misfits: dict[tuple[str, tuple[str, ...]], int] = {}
        """For each `unknown_branch` or `ambiguous_match` with its branches, the id of a span that caused it."""
        self.unmatched: list[SpanRecord] = []
        """Tools and agents that fit no branch."""
        self.spans: dict[str, list[SpanRecord]] = {}
        self.checks: dict[int, list[SpanRecord]] = {}
        """The checks of each attempt, by its id."""
        self.unchecked: dict[int, Attempt] = {}
        """The attempts that have checks, as they were without them."""
        self.attempts: dict[str, Sequence[Attempt]] = {}
        """The attempts of each branch that has any."""
        self.ended_checks: dict[str, list[SpanRecord]] = {}
        """The checks of each branch that have ended."""
        propagating = self._sort()
        self.below = Below(manifest, self.records, propagating) if propagating else None
        self.conversations = Conversations(self.records)
        for branch in self.spans:
            if attempts := self._attempts(manifest.terms[branch], self.spans[branch], self.ended_checks.get(branch)):
                self.attempts[branch] = attempts

    def not_refused(self) -> list[SpanRecord]:
        """Return all spans except those of calls that `allows` refused. A sub-agent outlives its tool's refusal."""
        refused = set()
        for record in (each for each in self.records.values() if each.refused):
            refused.add(record.id)
            above = self.records.get(record.parent_id or 0)
            if above is not None and (record.is_plain or self._is_same_work(record, above)):
                refused.add(above.id)
        return [record for record in self.records.values() if record.id not in refused]

    def _is_same_work(self, inner: SpanRecord, outer: SpanRecord) -> bool:
        return (inner.tool or inner.branch or inner.agent) in (outer.tool, self.manifest.branch_of(outer))

    def _sort(self) -> list[SpanRecord]:
        """Return the spans that may have something to pass up to a call."""
        terms, fits_of = self.manifest.terms, self.manifest.fits
        propagating = []
        for record in self.records.values():
            fits = fits_of(record)
            if len(fits) == 1 and fits[0] in terms:
                self.spans.setdefault(fits[0], []).append(record)
            elif fits:
                self._misfit(record, "ambiguous_match" if record.branch is None else "unknown_branch", fits)
            elif record.tool or record.agent:
                self.unmatched.append(record)
            if record.check is not None:
                if record.check not in terms:
                    self._misfit(record, "unknown_branch", (record.check,))
                elif record.end is not None:
                    self.ended_checks.setdefault(record.check, []).append(record)
            if (
                record.paused
                or record.inner is False
                or (record.call_id is not None and (record.failed or not record.tool))
                or (not fits and (record.model or record.traits.protocol_call or record.has_evidence))
            ):
                propagating.append(record)
        return propagating

    def _misfit(self, record: SpanRecord, code: str, ids: tuple[str, ...]) -> None:
        revised_away = code == "unknown_branch" and any(ids[0] in each.terms for each in self.snapshot.manifests)
        if record.end is not None and not (revised_away or record.refused or self.manifest.forbids(record)):
            misfit = code, tuple(sorted(ids))
            self.misfits[misfit] = min(record.span_id, self.misfits.get(misfit, record.span_id))

    def enriched(self, spans: Sequence[SpanRecord]) -> Sequence[SpanRecord]:
        """The spans, each with what it takes from those below it."""
        return [self.below.changed.get(span.id, span) for span in spans] if self.below else spans

    def _attempts(
        self, terms: Terms, spans: Sequence[SpanRecord], checks: Sequence[SpanRecord] | None
    ) -> Sequence[Attempt]:
        attempts = [each for each in attempts_of(self.enriched(spans), self.records) if not each.refused]
        if expressions := terms.expressions:
            evaluate = self.conversations.evaluate_agent
            attempts = [evaluate(each, expressions) if each.evaluation.content_missing else each for each in attempts]
            attempts = [with_plan_checks(each, terms) for each in attempts] if expressions.plans else attempts
        if not checks:
            return attempts
        assigned = assign_checks(attempts, checks)
        self.checks.update(assigned)
        self.unchecked.update((each.id, each) for each in attempts if each.id in assigned)
        return [with_checks(attempt, assigned.get(attempt.id, ())) for attempt in attempts]
