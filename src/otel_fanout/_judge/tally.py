"""The spans of a snapshot, sorted into the attempts and the status of each branch."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.terms import Terms
from .attempts import Attempt, assign_checks, attempts_of, with_checks
from .authority import NEVER_STARTED, BranchStatus, Window
from .below import Below
from .borrowed import Conversations
from .calls import Calls
from .keys import assess_branch, unknown_plan
from .plans import Plans, with_plan_checks
from .stand_ins import StandIns, with_unsure


class Tally:
    """What the rules read. Nothing changes it once it is made."""

    def __init__(self, snapshot: Snapshot, *, name_items: bool = False, assumed: Sequence[SpanRecord] = ()) -> None:
        """
        Args:
            name_items: Messages name the items of plans. They are content, and must stay in the process.
            assumed: Unsure calls that are taken to have run.
        """
        self.snapshot, self.records, self.name_items = snapshot, snapshot.records, name_items
        self.manifest = manifest = snapshot.manifests[-1]
        self.window = Window(snapshot.frozen_at, snapshot.frozen_at + manifest.deadline_ns, manifest.skew_ns)
        self.calls = Calls(snapshot.records)
        self.stand_ins = StandIns(snapshot, self.calls)
        if self.stand_ins.sure or assumed:
            self.records = {**snapshot.records, **self.stand_ins.sure, **{call.id: call for call in assumed}}
        self._unsure = {} if assumed else self.stand_ins.unsure_by_branch()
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
        checks, propagating = self._sort()
        self.below = Below(manifest, self.records, propagating) if propagating else None
        self.conversations = Conversations(self.records)
        for branch in filter(self.spans.__contains__, manifest.terms):
            if attempts := self._attempts(manifest.terms[branch], self.spans[branch], checks.get(branch)):
                self.attempts[branch] = attempts
        self.plans = Plans(snapshot, self.attempts, self.conversations, self._is_awaited)
        self.not_owed = {branch for branch in manifest.conditional if not self._is_owed(branch)}
        """Required branches whose `when` did not come true."""
        self.terms: Mapping[str, Terms] = manifest.terms
        """The manifest's terms, with the `items` and `min_calls` that the run's plans give."""
        self.statuses = {branch: self._status(branch) for branch in manifest.terms}
        if manifest.has_plans:
            self._apply_plans()
        self.hidden = {it for it in manifest.terms if self._may_be_hidden(it)} if self.stand_ins.unread else set()
        """The branches that seem to be missing, but whose calls would not have been recorded."""
        for branch in self.hidden:
            self.statuses[branch] = replace(self.statuses[branch], gap="unverified", codes=("content_unavailable",))
        self.gaps = {branch: status for branch, status in self.statuses.items() if status.gap}
        self.required_gaps = [branch for branch in self.gaps if self.is_required(branch)]
        self.unmet_quorums = [it for it in manifest.quorums if self.count_covered(it.members) < it.at_least]
        self.covered = not self.required_gaps and not self.unmet_quorums

    def is_required(self, branch: str) -> bool:
        return self.manifest.terms[branch].required and branch not in self.not_owed

    def count_covered(self, branches: Sequence[str]) -> int:
        return sum(branch not in self.gaps for branch in branches)

    def not_refused(self) -> list[SpanRecord]:
        """The spans, but for those of calls that `allows` turned down. A sub-agent outlives its tool's refusal."""
        refused = set()
        for record in (each for each in self.records.values() if each.refused):
            refused.add(record.id)
            above = self.records.get(record.parent_id or 0)
            if above is not None and (record.is_plain or self._is_same_work(record, above)):
                refused.add(above.id)
        return [record for record in self.records.values() if record.id not in refused]

    def _is_same_work(self, inner: SpanRecord, outer: SpanRecord) -> bool:
        return (inner.tool or inner.branch or inner.agent) in (outer.tool, self.manifest.branch_of(outer))

    def _status(self, branch: str) -> BranchStatus:
        attempts, terms = self.attempts.get(branch, ()), self.terms[branch]
        if branch in self._unsure:
            attempts = with_unsure(attempts, self._unsure[branch], terms)
        return assess_branch(attempts, terms, self.window) if attempts or terms.keyed or terms.plans else NEVER_STARTED

    def _may_be_hidden(self, branch: str) -> bool:
        return self.statuses[branch].gap == "missing" and branch not in self.spans and self.stand_ins.may_hide(branch)

    def _apply_plans(self) -> None:
        self.terms = terms = dict(self.terms)
        for branch in self.manifest.planned:
            terms[branch] = self.plans.terms_at(branch)
            self.statuses[branch] = status = self._status(branch)
            # Whatever the branch lacks is no fault while nobody knows whether it is owed.
            if (when := self.plans.of(branch, "when")) and when.gap and status.gap not in (None, "conflicting"):
                self.statuses[branch] = replace(unknown_plan(when.gap), chosen=status.chosen, by_key=status.by_key)

    def _is_awaited(self, branch: str) -> bool:
        return self.is_required(branch) and (branch in self.attempts or self.statuses[branch].gap is not None)

    def _is_owed(self, branch: str) -> bool:
        if when := self.plans.of(branch, "when"):
            return bool(when.number or when.gap)
        return any(not call.paused for call in self.attempts.get(self.manifest.terms[branch].when or "", ()))

    def _sort(self) -> tuple[dict[str, list[SpanRecord]], list[SpanRecord]]:
        """Return the checks of each branch, and the spans that may have something to pass up to a call."""
        terms, fits_of = self.manifest.terms, self.manifest.fits
        checks: dict[str, list[SpanRecord]] = {}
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
                    checks.setdefault(record.check, []).append(record)
            if (
                record.paused
                or record.inner is False
                or (record.call_id is not None and (record.failed or not record.tool))
                or (not fits and (record.model or record.traits.protocol_call or record.has_evidence))
            ):
                propagating.append(record)
        return checks, propagating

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
