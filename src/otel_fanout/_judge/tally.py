"""The steps of one run, sorted into branches. Asking again costs only what has changed since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from .._model import limits
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .attempts import Attempt, apply_checks, attempts_of
from .authority import NEVER_STARTED, Standing, Window, assess, is_plainly_covered
from .below import Below
from .calls import Calls
from .merge import Merge

_Changes = defaultdict[str, list[SpanRecord]]
"""The branches to assess again, and which of their spans call for it."""
FEW_CALLS = 8
"""Up to this many, going through all the calls of a branch again costs less than keeping track of them."""


class Tally:
    """Append steps to `log` in any order, then `settle()`. A step that ran is replaced by the one that ended."""

    __slots__ = (
        "_calls",
        "_checks",
        "_spans",
        "attempts",
        "below",
        "codes",
        "log",
        "manifest",
        "manifests",
        "merge",
        "misfits",
        "optional_covered",
        "required_covered",
        "running",
        "settled",
        "slack",
        "standings",
        "steps",
        "strays",
        "too_early",
        "window",
    )

    def __init__(
        self, manifests: Sequence[FrozenManifest], frozen_at: int, log: list[SpanRecord], slack: int = 0
    ) -> None:
        """`manifests` ends with the one in force. `slack`: how much before the freeze another clock may put a start."""
        self.manifests = manifests
        self.manifest = manifest = manifests[-1]
        self.window = Window(frozen_at, frozen_at + manifest.deadline_ns, manifest.skew_ns)
        self.log = log
        self.slack = slack
        self.settled = -1
        """How much of the log has been taken in."""

    def _begin(self) -> None:
        # Not in __init__: most open runs are never asked, and should stay small.
        self.settled = 0
        self.steps: dict[int, SpanRecord] = {}
        self.attempts: dict[str, Sequence[Attempt]] = {}
        """Of each branch that has any."""
        self.standings: dict[str, Standing] = {}
        """Of each branch that has attempts and is not plainly covered."""
        self.codes: dict[str, int] = {}
        """How many branches have each reason that decides a state."""
        self.required_covered = self.optional_covered = 0
        self.misfits: dict[int, tuple[str, tuple[str, ...]]] = {}
        """By step: `unknown_branch` or `ambiguous_match`, and the ids."""
        self.strays: dict[int, SpanRecord] = {}
        """Tools and agents that fit no branch."""
        self.running: dict[int, SpanRecord] = {}
        self.too_early: list[SpanRecord] = []
        self.merge = None if self.manifest.join is None else Merge()
        self.below: Below | None = None
        self._spans: dict[str, list[SpanRecord]] = {}
        """Of each branch that is more than one usual step."""
        self._checks: dict[str, list[SpanRecord]] = {}
        self._calls: dict[str, Calls] = {}

    def fork(self, log: list[SpanRecord]) -> Tally:
        return Tally(self.manifests, self.window.frozen_at, log, self.slack)

    def as_of(self, moment: int) -> Tally:
        """A fresh tally of what had happened by then: a step that ended later still runs."""
        log = self.log
        for step in log:
            if (step.end or step.start) > moment:
                begun = [each for each in log if each.start <= moment]
                return self.fork([each if (each.end or 0) <= moment else _while_running(each) for each in begun])
        return self if self.settled < 0 else self.fork(log)

    def standing(self, branch: str) -> Standing:
        if branch in self.standings:
            return self.standings[branch]
        return Standing(None, (), self.attempts[branch]) if branch in self.attempts else NEVER_STARTED

    @property
    def covered(self) -> bool:
        manifest = self.manifest
        return self.required_covered == len(manifest.required) and self.optional_covered >= manifest.optional_quorum

    def settle(self, brief: bool = False) -> None:
        """With `brief`, a branch of many calls may hold only examples of them. Its gap and the counts are exact."""
        if self.settled < 0:
            self._begin()
        batch = self.log[self.settled :]
        self.settled += len(batch)
        changed: _Changes = defaultdict(list)
        if unsorted := self._admit(batch, changed):
            self._sort(unsorted, changed)
        brief = brief and (self.merge is None or not self.merge.has_begun)
        if self._calls and not brief:
            changed.update({branch: [] for branch in self._calls})
            self._calls.clear()
        for branch in changed:
            self._assess(branch, changed[branch] if brief else None)
        if self.merge is not None:
            self.merge.update(self, changed)

    def _admit(self, batch: list[SpanRecord], changed: _Changes) -> list[SpanRecord]:
        """Put the whole batch in the tree, so that each step finds those above it. Returns those left to sort."""
        manifest, steps, spans, attempts = self.manifest, self.steps, self._spans, self.attempts
        terms, by_name, simple = manifest.terms, not manifest.selectors, self.below is None and self.merge is None
        frozen_at, deadline_at = self.window.frozen_at - self.slack, self.window.deadline_at
        unsorted = []
        for step in batch:
            if step.start < frozen_at:
                self.too_early.append(step)
                continue
            if step.id in steps:
                if (new := self._again(step, changed)) is None:
                    continue
                step = new
            steps[step.id] = step
            if not simple:
                unsorted.append(step)
                continue
            # The usual step is the first of its branch, nothing else besides, and covers it.
            branch = (step.tool or step.agent) if by_name and step.branch is None else manifest.branch_of(step)
            if (
                branch is not None
                and branch in terms
                and branch not in attempts
                and not (spans and branch in spans)
                and step.check is None
                and step.merged is None
                and step.inner is None
                and is_plainly_covered(step, owed := terms[branch], deadline_at)
            ):
                attempts[branch] = (step,)
                if owed.required:
                    self.required_covered += 1
                else:
                    self.optional_covered += 1
            else:
                unsorted.append(step)
        return unsorted

    def _again(self, step: SpanRecord, changed: _Changes) -> SpanRecord | None:
        """What a step adds whose id is known."""
        known = self.steps[step.id]
        if known.start + known.offset != step.start + step.offset:
            # Processes that seed `random` alike repeat span ids.
            step = replace(step, id=step.id | (step.start + step.offset) << 64)
            if step.id not in self.steps:
                return step
            known = self.steps[step.id]
        if known is step or known.end is not None:
            return None
        for table in (self.running, self.strays, self.merge.joins if self.merge else {}):
            table.pop(known.id, None)
        self._note([known], changed)
        return step

    def _note(self, steps: Iterable[SpanRecord], changed: _Changes) -> None:
        for step in steps:
            if (branch := self.manifest.branch_of(step)) is not None:
                changed[branch].append(step)

    def _sort(self, unsorted: list[SpanRecord], changed: _Changes) -> None:
        manifest, steps = self.manifest, self.steps
        terms, fits_of, join = manifest.terms, manifest.index.fits, manifest.join_index
        for step in unsorted:
            if steps[step.id] is not step:
                continue
            if step.end is None:
                self.running[step.id] = step
            fits = fits_of(step) if step.branch is None else (step.branch,)
            if step.check is not None:
                fits = self._sort_check(step, fits, changed)
            if len(fits) == 1 and fits[0] in terms:
                changed[fits[0]].append(step)
                self._spans_of(fits[0]).append(step)
            elif fits:
                self._misfit(step, "ambiguous_match" if step.branch is None else "unknown_branch", fits)
            elif step.end is not None and step.check is None:
                if step.tool or step.agent:
                    self.strays[step.id] = step
                elif step.has_evidence:
                    self._note(self._below().rise([step], step.parent_id), changed)
            if join and self.merge and join.fits(step):
                self.merge.joins[step.id] = step
                self.strays.pop(step.id, None)
            if step.inner is not None:
                self._note(self._below().inner_run(step), changed)
            elif step.merged is not None:
                self.merge = self.merge or Merge()
                self.merge.declare(step.merged)
            below = self._below() if step.paused else self.below
            if below and step.end is not None and step.id in below.rising:
                self._note(below.rise(below.rising.pop(step.id), step.id), changed)
        if self.below:
            self._note(self.below.pauses(unsorted), changed)

    def _below(self) -> Below:
        self.below = self.below or Below(self.manifest, self.steps)
        return self.below

    def _sort_check(self, step: SpanRecord, fits: tuple[str, ...], changed: _Changes) -> tuple[str, ...]:
        assert step.check is not None
        if step.check not in self.manifest.terms:
            self._misfit(step, "unknown_branch", (step.check,))
        elif step.end is not None:
            self._checks.setdefault(step.check, []).append(step)
            changed.setdefault(step.check, [])
        return fits if step.branch is not None or fits != (step.check,) else ()

    def _misfit(self, step: SpanRecord, code: str, ids: tuple[str, ...]) -> None:
        dropped = code == "unknown_branch" and any(ids[0] in manifest.terms for manifest in self.manifests)
        if step.end is not None and not dropped:
            self.misfits[step.id] = code, ids
            self.codes[code] = 1

    def _assess(self, branch: str, changed: list[SpanRecord] | None) -> None:
        """`changed` has the spans that are new or different, if it is enough to be brief."""
        owed = self.manifest.terms[branch]
        spans = self._spans_of(branch)
        if branch in self.attempts:
            self._count(branch, -1)
        many_calls = owed.authority == "each" and len(spans) > FEW_CALLS
        if many_calls and changed is not None and (calls := self._calls_of(branch, changed)):
            standing = self.standings[branch] = calls.standing()
            self.attempts[branch] = standing.chosen
        elif found := self._attempts_of(branch):
            self.attempts[branch] = found
            if len(found) > 1 or not is_plainly_covered(found[0], owed, self.window.deadline_at):
                self.standings[branch] = assess(found, owed, self.window)
        else:
            return
        self._count(branch, +1)

    def _calls_of(self, branch: str, changed: list[SpanRecord]) -> Calls | None:
        if (calls := self._calls.get(branch)) is None:
            calls = self._calls[branch] = Calls(branch, self.manifest, self.window, self.steps)
            changed = self._current_spans(branch)
        if not calls.entangled:
            calls.update(changed, self._checks.get(branch, ()), self.below)
        return calls if not calls.entangled and 0 < len(calls.top_of) <= limits.ATTEMPTS_PER_BRANCH else None

    def _spans_of(self, branch: str) -> list[SpanRecord]:
        if branch not in self._spans:
            self._spans[branch] = list(self.attempts.get(branch, ()))
        return self._spans[branch]

    def _current_spans(self, branch: str) -> list[SpanRecord]:
        """Without those that ran and have since been replaced."""
        spans = self._spans[branch] = [span for span in self._spans[branch] if self.steps[span.id] is span]
        return spans

    def _attempts_of(self, branch: str) -> list[Attempt]:
        spans = self._current_spans(branch)
        if len(spans) > limits.ATTEMPTS_PER_BRANCH:
            self.codes["limit_exceeded"] = 1
        found = attempts_of(self.below.enriched(spans) if self.below else spans, self.steps)
        return apply_checks(found, self._checks[branch]) if branch in self._checks else found

    def _count(self, branch: str, sign: int) -> None:
        """Add a branch to the counts, or take it out of them and forget it."""
        standing, required = self.standing(branch), self.manifest.terms[branch].required
        if standing.gap is None:
            self.required_covered += sign * required
            self.optional_covered += sign * (not required)
        codes = ["clock_untrusted"] * standing.clock_untrusted
        if standing.gap == "conflicting" or (required and standing.gap == "unverified"):
            codes += standing.codes
        elif required and standing.gap == "failed":
            codes.append("required_failed")
        for code in codes:
            self.codes[code] = self.codes.get(code, 0) + sign
        if sign < 0:
            del self.attempts[branch]
            self.standings.pop(branch, None)


def _while_running(step: SpanRecord) -> SpanRecord:
    inner = None if step.inner is None else False
    return replace(step, end=None, failed=False, paused=False, cancelled=False, merged=None, inner=inner)
