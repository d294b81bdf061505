"""The status of each branch, worked out from its attempts."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.terms import Terms
from .attempt_tally import AttemptTally
from .authority import NEVER_STARTED, BranchStatus
from .calls import Calls
from .keys import assess_branch, unknown_plan
from .plans import Plans
from .stand_ins import StandIns, is_error, with_unsure


class Tally(AttemptTally):
    """What the rules read. Nothing changes it once it is made."""

    def __init__(self, snapshot: Snapshot, *, name_items: bool = False, assumed: Sequence[SpanRecord] = ()) -> None:
        """
        Args:
            name_items: Messages name the items of plans. They are content, and must stay in the process.
            assumed: Calls without a span that are taken to have run.
        """
        self.name_items, manifest = name_items, snapshot.manifests[-1]
        self.calls = Calls(snapshot.records)
        self.stand_ins = StandIns(snapshot, self.calls)
        self._unsure = {} if assumed else self.stand_ins.unsure_by_branch()
        without_spans = self.stand_ins.sure | {call.id: call for call in assumed}
        super().__init__(snapshot, {**snapshot.records, **without_spans} if without_spans else snapshot.records)
        if len(self.attempts) > 1:
            self.attempts = {branch: self.attempts[branch] for branch in manifest.terms if branch in self.attempts}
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

    @cached_property
    def plans(self) -> Plans:
        """It refers back to the tally, which then waits for the garbage collector. So it is made only when needed."""
        return Plans(self.snapshot, self.attempts, self.conversations, self._is_awaited, self._may_have_run_unseen)

    def is_required(self, branch: str) -> bool:
        return self.manifest.terms[branch].required and branch not in self.not_owed

    def count_required(self) -> int:
        return len(self.manifest.required) - len(self.not_owed)

    def count_covered(self, branches: Sequence[str]) -> int:
        return sum(branch not in self.gaps for branch in branches)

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

    def _may_have_run_unseen(self, branch: str) -> bool:
        return branch in self._unsure or (branch not in self.spans and self.stand_ins.may_hide(branch))

    def _is_owed(self, branch: str) -> bool:
        if when := self.plans.of(branch, "when"):
            return bool(when.number or when.gap)
        if self.manifest.terms[branch].when == branch and any(map(is_error, self._unsure.get(branch, ()))):
            return True
        return any(not call.paused for call in self.attempts.get(self.manifest.terms[branch].when or "", ()))
