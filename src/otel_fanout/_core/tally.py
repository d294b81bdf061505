"""The steps of one run, sorted into branches. Asking again costs only what has changed since."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from . import limits
from .authority import NEVER_STARTED, Standing, Window, assess, is_plainly_covered
from .manifest import FrozenManifest
from .pauses import awaits_approval
from .receipts import Attempt, apply_checks, attempts_of, is_receipt, take_evidence
from .steps import Step


class Tally:
    """Append steps to `log` in any order, then `settle()`. A step that ran is replaced by the one that ended."""

    __slots__ = (
        "_below",
        "_checks",
        "_inner_runs",
        "_over_pauses",
        "_risen",
        "_rising",
        "_spans",
        "attempts",
        "codes",
        "joins",
        "log",
        "manifest",
        "manifests",
        "merged",
        "misfits",
        "optional_covered",
        "required_covered",
        "running",
        "settled",
        "slack",
        "standings",
        "steps",
        "stranded",
        "strays",
        "too_early",
        "window",
    )

    def __init__(self, manifests: Sequence[FrozenManifest], frozen_at: int, log: list[Step], slack: int = 0) -> None:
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
        self.steps: dict[int, Step] = {}
        self.attempts: dict[str, list[Attempt]] = {}
        """Of each branch that has any."""
        self.standings: dict[str, Standing] = {}
        """Of each branch that has attempts and is not plainly covered."""
        self.codes: dict[str, int] = {}
        """How many branches have each reason that decides a state."""
        self.required_covered = self.optional_covered = 0
        self.misfits: dict[int, tuple[str, tuple[str, ...]]] = {}
        """By step: `unknown_branch` or `ambiguous_match`, and the ids."""
        self.strays: dict[int, Step] = {}
        """Tools and agents that fit no branch."""
        self.running: dict[int, Step] = {}
        self.joins: dict[int, Step] = {}
        self.merged: set[str] | None = None
        self.too_early: list[Step] = []
        self.stranded: list[Step] = []
        """Evidence that rose into a span that is no branch."""
        self._spans: dict[str, list[Step]] = {}
        self._checks: dict[str, list[Step]] = {}
        self._rising: dict[int | None, list[Step]] = {}
        self._risen: dict[int, list[Step]] = {}
        self._inner_runs: dict[int, list[int]] = {}
        self._over_pauses: set[int] = set()
        self._below: dict[int | None, list[Step]] = {}
        """The steps directly below each. Filled only where a pause asks for it."""

    def fork(self, log: list[Step]) -> Tally:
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

    def covers(self, required: int, optional: int) -> bool:
        return required == len(self.manifest.required) and optional >= self.manifest.optional_quorum

    def ancestors(self, step: Step) -> Iterator[Step]:
        for _ in self.steps:  # bounded, should ids ever collide into a cycle
            if step.above is None or step.above not in self.steps:
                return
            step = self.steps[step.above]
            yield step

    def above_any(self, steps: Iterable[Step]) -> set[int]:
        found: set[int] = set()
        for step in steps:
            for above in self.ancestors(step):
                if above.id in found:
                    break
                found.add(above.id)
        return found

    def lost_evidence(self) -> list[Step]:
        if not self._rising:
            return self.stranded
        return self.stranded + [
            step for id, waiting in self._rising.items() if id not in self.steps for step in waiting
        ]

    def settle(self) -> None:
        if self.settled < 0:
            self._begin()
        batch = self.log[self.settled :]
        if not batch:
            return
        self.settled += len(batch)
        touched: dict[str, None] = {}
        if unsorted := self._admit(batch, touched):
            self._sort(unsorted, touched)
        # Any new step may have answered a pause.
        if self._over_pauses:
            self._below.clear()
            for id in self._over_pauses:
                if (branch := self.manifest.branch_of(self.steps[id])) is not None:
                    touched[branch] = None
        for branch in touched:
            self._assess(branch)

    def _admit(self, batch: list[Step], touched: dict[str, None]) -> list[Step]:
        """Put the whole batch in the tree, so that each step finds those above it. Returns those left to sort."""
        manifest, steps, spans, attempts = self.manifest, self.steps, self._spans, self.attempts
        terms, by_name, joins, rising = manifest.terms, not manifest.selectors, manifest.join_index, self._rising
        frozen_at, deadline_at = self.window.frozen_at - self.slack, self.window.deadline_at
        unsorted = []
        for step in batch:
            if step.start < frozen_at:
                self.too_early.append(step)
                continue
            if step.id in steps:
                if (new := self._again(step, touched)) is None:
                    continue
                step = new
            steps[step.id] = step
            # The usual step is the first of its branch, nothing else besides, and covers it.
            branch = (step.tool or step.agent) if by_name and step.branch is None else manifest.branch_of(step)
            if (
                branch in terms
                and branch not in spans
                and step.check is None
                and step.merged is None
                and step.inner is None
                and not (rising and step.id in rising)
                and not (joins and joins.fits(step))
                and is_plainly_covered(step, owed := terms[branch], deadline_at)
            ):
                spans[branch] = attempts[branch] = [step]
                if owed.required:
                    self.required_covered += 1
                else:
                    self.optional_covered += 1
            else:
                unsorted.append(step)
        return unsorted

    def _again(self, step: Step, touched: dict[str, None]) -> Step | None:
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
        self._withdraw(known, touched)
        return step

    def _withdraw(self, step: Step, touched: dict[str, None]) -> None:
        for table in (self.running, self.strays, self.joins):
            table.pop(step.id, None)
        if (branch := self.manifest.branch_of(step)) in self._spans:
            touched[branch] = None

    def _sort(self, new: list[Step], touched: dict[str, None]) -> None:
        manifest, steps, spans, rising = self.manifest, self.steps, self._spans, self._rising
        terms, fits_of, join = manifest.terms, manifest.index.fits, manifest.join_index
        for step in new:
            if steps[step.id] is not step:
                continue
            if step.end is None:
                self.running[step.id] = step
            fits = fits_of(step) if step.branch is None else (step.branch,)
            if step.check is not None:
                fits = self._sort_check(step, fits, touched)
            if len(fits) == 1 and fits[0] in terms:
                touched[fits[0]] = None
                spans.setdefault(fits[0], []).append(step)
            else:
                self._sort_other(step, fits, touched)
            if join and join.fits(step):
                self.joins[step.id] = step
                self.strays.pop(step.id, None)
            if step.merged is not None and step.inner is None:
                self.merged = self.merged or set()
                self.merged.update(step.merged)
            if step.inner is not None:
                self._sort_inner_run(step, touched)
            if step.paused:
                self._over_pauses.update(above.id for above in self.ancestors(step))
            if rising and step.end is not None and step.id in rising:
                self._rise(rising.pop(step.id), step.id, touched)

    def _sort_check(self, step: Step, fits: tuple[str, ...], touched: dict[str, None]) -> tuple[str, ...]:
        assert step.check is not None
        if step.check not in self.manifest.terms:
            self._misfit(step, "unknown_branch", (step.check,))
        elif step.end is not None:
            self._checks.setdefault(step.check, []).append(step)
            self._spans.setdefault(step.check, [])
            touched[step.check] = None
        return fits if step.branch is not None or fits != (step.check,) else ()

    def _sort_other(self, step: Step, fits: tuple[str, ...], touched: dict[str, None]) -> None:
        if fits:
            self._misfit(step, "ambiguous_match" if step.branch is None else "unknown_branch", fits)
        elif step.end is None or step.check is not None:
            return
        elif step.tool or step.agent:
            self.strays[step.id] = step
        elif step.has_evidence:
            self._rise([step], step.above, touched)

    def _misfit(self, step: Step, code: str, ids: tuple[str, ...]) -> None:
        dropped = code == "unknown_branch" and any(ids[0] in manifest.terms for manifest in self.manifests)
        if step.end is not None and not dropped:
            self.misfits[step.id] = code, ids
            self.codes[code] = 1

    def _sort_inner_run(self, parent: Step, touched: dict[str, None]) -> None:
        if parent.inner and parent.id not in self._inner_runs:
            return
        for step in (parent, *self.ancestors(parent)):
            self._inner_runs.setdefault(step.id, []).append(parent.id)
            if (branch := self.manifest.branch_of(step)) is not None:
                touched[branch] = None

    def _descendants(self, span: Step) -> list[Step]:
        if not self._below:
            for step in self.steps.values():
                self._below.setdefault(step.above, []).append(step)
        found = [span]
        for step in found:
            found += [each for each in self._below.get(step.id, ()) if each is not span]
        return found[1:]

    def _rise(self, evidence: list[Step], id: int | None, touched: dict[str, None]) -> None:
        """Carry evidence up from span `id`. It waits at a span that has not ended, whose attributes may yet come."""
        for _ in self.steps:
            step = self.steps.get(id) if id is not None else None
            if step is None or step.end is None:
                break
            if (branch := self.manifest.branch_of(step)) is not None:
                self._risen.setdefault(step.id, []).extend(evidence)
                touched[branch] = None
                return
            if not step.is_plain:
                self.stranded += evidence
                return
            id = step.above
        self._rising.setdefault(id, []).extend(evidence)

    def _assess(self, branch: str) -> None:
        if branch in self.attempts:
            self._count(branch, -1)
        if found := self._attempts_of(branch):
            owed, self.attempts[branch] = self.manifest.terms[branch], found
            if len(found) > 1 or not is_plainly_covered(found[0], owed, self.window.deadline_at):
                self.standings[branch] = assess(found, owed, self.window)
            self._count(branch, +1)

    def _attempts_of(self, branch: str) -> list[Attempt]:
        spans = self._spans[branch] = [span for span in self._spans.get(branch, ()) if self.steps[span.id] is span]
        if len(spans) > limits.ATTEMPTS_PER_BRANCH:
            self.codes["limit_exceeded"] = 1
        found = [self._enrich(span) for span in spans]
        if len(found) > 1:
            found = attempts_of(found, self.steps)
        return apply_checks(found, self._checks[branch]) if branch in self._checks else found

    def _enrich(self, span: Step) -> Step:
        for donor in sorted(self._risen.get(span.id, ()), key=lambda donor: (donor.end, donor.id), reverse=True):
            # The branch recovered from a failure further down, so what that step had is not its result.
            if not donor.failed or donor.verified is False:
                span = take_evidence(span, donor)
        # A sub-agent whose tool waits for approval returns like one that is done.
        if span.id in self._over_pauses and is_receipt(span) and not span.failed:
            span = replace(span, paused=awaits_approval(self._descendants(span), 0))
        if any(not self.steps[id].inner for id in self._inner_runs.get(span.id, ())):
            return replace(span, verified=False, inner=False)
        return span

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


def _while_running(step: Step) -> Step:
    inner = None if step.inner is None else False
    return replace(step, end=None, failed=False, paused=False, cancelled=False, merged=None, inner=inner)
