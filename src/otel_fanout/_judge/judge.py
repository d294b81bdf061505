"""From a tally to a verdict. The processor, the ledger and the command line all come here."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from .. import attributes as wire
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.values import Attributes
from .._model.verdict import Coverage, Details, Finding, GroupOverlap, Outcome, Overlap, State, Verdict
from . import findings as words
from .ancestry import above_any
from .attempts import Attempt
from .overlap import judge_group, judge_overlap
from .pauses import awaits_approval
from .states import REASONS, Facts, decide
from .tally import Tally

_RANK = {reason: rank for rank, reason in enumerate(REASONS)}
_NO_PROBLEMS: frozenset[str] = frozenset()


class Situation(msgspec.Struct, frozen=True):
    """What is known of a run besides its steps."""

    run_id: str
    outcome: Outcome
    now: int
    """The parent's end or, while it is open, the present."""
    notes: Sequence[Finding] = ()
    """Problems that the steps cannot show. One whose code is a reason counts as that reason."""
    orphans: Callable[[int, int], Iterable[SpanRecord]] = lambda since, until: ()
    """The steps that started without a parent between two times."""


def outcome_of(parent: SpanRecord, attributes: Attributes, log: Sequence[SpanRecord]) -> Outcome:
    if parent.end is None:
        return "open"
    declared = "success"
    if wire.PARENT_OUTCOME in attributes:
        declared = str(attributes[wire.PARENT_OUTCOME]).strip().lower()
    # A word that is none of the known ones, such as "failed", must not be read as success.
    if parent.failed or declared not in ("success", "suspended"):
        return "failure"
    return "suspended" if declared == "suspended" or parent.paused or awaits_approval(log, parent.start) else "success"


def declared_by(parent: SpanRecord) -> list[SpanRecord]:
    """A parent is no step of its own run, but it may say what it merged."""
    if parent.merged is None or parent.end is None:
        return []
    return [SpanRecord(-parent.id, None, "", parent.end, parent.end, merged=parent.merged)]


def judge(tally: Tally, situation: Situation, *, lazy: bool = False) -> Verdict:
    """With `lazy`, the cost is that of the steps since the last call, and the details wait until they are read."""
    tally.settle(brief=lazy)
    manifest = tally.manifest
    problems = _problems(tally, situation) if tally.codes or tally.merge or situation.notes else _NO_PROBLEMS
    coverage = Coverage(
        len(manifest.required), tally.required_covered, manifest.optional_quorum, tally.optional_covered
    )
    covered = tally.covered
    if not covered:
        problems |= {"required_missing" if tally.required_covered < coverage.required else "quorum_not_met"}
    facts = Facts(covered, situation.outcome, situation.now > tally.window.deadline_at, problems)
    state, reason = decide(facts)

    details: Details | Callable[[], Details]
    if lazy:
        details = partial(_explain_past, tally, tally.settled, situation, facts, state, reason)
    else:
        details = _explain(tally, situation, facts, state, reason)
    return Verdict(
        state,
        reason,
        situation.run_id,
        situation.outcome,
        manifest.label,
        manifest.digest,
        manifest.proof_label,
        len(tally.manifests) - 1,
        coverage,
        [details],
    )


def _problems(tally: Tally, situation: Situation) -> frozenset[str]:
    codes = [code for code, count in tally.codes.items() if count] + [note.code for note in situation.notes]
    if tally.merge:
        codes += tally.merge.problems(tally, situation.outcome)
    return frozenset(codes)


def unjudged(run_id: str, outcome: Outcome, problem: Finding, manifest: FrozenManifest | None = None) -> Verdict:
    """The verdict of a run whose steps were never held against a manifest."""
    state, reason = decide(Facts(False, outcome, False, frozenset({problem.code})))
    details = Details(problem.message, (problem,))
    label, digest = (manifest.label, manifest.digest) if manifest else (None, None)
    return Verdict(state, reason, run_id, outcome, label, digest, None, 0, Coverage(), [details])


def _explain_past(tally: Tally, length: int, situation: Situation, facts: Facts, state: State, reason: str) -> Details:
    tally = tally.fork(tally.log[:length])
    tally.settle()
    return _explain(tally, situation, facts, state, reason)


def _explain(tally: Tally, situation: Situation, facts: Facts, state: State, reason: str) -> Details:
    overlap = _overlap(tally)
    unmatched = words.names_of(tally.strays.values()) if tally.strays else ()
    found = [*situation.notes, *words.tree_findings(tally)]
    gaps = _explain_gaps(tally, situation, found) if tally.standings or not facts.covered else {}
    if tally.merge:
        found += words.merge_findings(tally, tally.merge, situation.outcome)
    if reason != "covered":
        found += words.run_findings(tally, situation.outcome, facts.deadline_passed and not facts.covered)
    if found:
        found.sort(key=_importance(tally, reason))
    summary = words.summarize(tally, state, reason, found, overlap)
    for group in overlap.groups:
        found += group.findings
    return Details(summary, tuple(found), overlap, unmatched=unmatched, **gaps)


def _importance(tally: Tally, reason: str) -> Callable[[Finding], tuple[bool, bool, int]]:
    deciding = {None, *tally.manifest.required}.union(*(tally.merge.unproven.values() if tally.merge else ()))
    return lambda it: (it.code != reason, it.branch not in deciding, _RANK.get(it.code, len(_RANK)))


def _explain_gaps(tally: Tally, situation: Situation, found: list[Finding]) -> dict[str, tuple[str, ...]]:
    """Add the branches' findings. Returns the lists of branches, by their fields of `Details`."""
    manifest = tally.manifest
    gaps: dict[str, list[str]] = {}
    hints = words.absence_hints(tally, situation.orphans(tally.window.frozen_at, situation.now))
    short = tally.optional_covered < manifest.optional_quorum
    for branch, terms in manifest.terms.items():
        if branch in tally.attempts and branch not in tally.standings:
            continue
        standing = tally.standing(branch)
        # An optional branch is not missed once the quorum is met.
        if standing.gap == "missing" and not (terms.required or short or standing.clock_untrusted):
            continue
        if standing.gap is not None:
            gaps.setdefault(standing.gap, []).append(branch)
        found += words.branch_findings(tally, branch, standing, situation.outcome, hints.get(branch, hints[None]))
        if terms.required and branch not in tally.attempts:
            gaps.setdefault("never_started", []).append(branch)
    return {field: tuple(branches) for field, branches in gaps.items()}


def _overlap(tally: Tally) -> Overlap:
    manifest, terms = tally.manifest, tally.manifest.terms
    attempts = _mark_delegations(tally) if tally.strays else tally.attempts
    groups: list[GroupOverlap] = []
    for group in manifest.overlap:
        members = group.members or terms
        groups.append(judge_group(group, members, attempts, manifest.skew_ns, manifest.counts_each_call))
    return judge_overlap(attempts, tuple(groups), manifest.skew_ns)


def _mark_delegations(tally: Tally) -> Mapping[str, Sequence[Attempt]]:
    """A span around an agent is opened as early as that agent's."""
    around = above_any([stray for stray in tally.strays.values() if stray.early], tally.steps)
    if not around:
        return tally.attempts
    return {
        branch: [replace(each, early=True) if each.id in around else each for each in found]
        for branch, found in tally.attempts.items()
    }
