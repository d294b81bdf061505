"""From a snapshot to a verdict. Gates and final verdicts of every source come here.

snapshot -> attempts -> branch statuses -> rules -> findings -> state
            `------- tally.py -------'     rules.py             states.py
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from .._model.faults import BROKEN_RULES
from .._model.manifest import FrozenManifest
from .._model.outcomes import Unstored
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.text import spell_duration
from .._model.verdict import Coverage, Finding, Overlap, ParentOutcome, Verdict
from . import blind_spots, merge, rules
from .authority import GAPS, BranchStatus
from .feedback import todo_and_feedback
from .messages import summarize
from .overlap import overlap_of
from .requested import Requests
from .rows import Rows
from .states import REASONS, Facts, decide
from .tally import Tally
from .timed_calls import TimedCalls

_CODE = attrgetter("code")
_RANK = {reason: rank for rank, reason in enumerate(REASONS)}


def judge(snapshot: Snapshot) -> Verdict:
    """The verdict may go anywhere, since it only numbers the items of plans. `with_item_names` names them."""
    verdict = _judge(snapshot)
    doubt = blind_spots.doubt_about(verdict, snapshot, _judge)
    return _judge(replace(snapshot, notes=(doubt, *snapshot.notes))) if doubt else verdict


def _judge(snapshot: Snapshot, *, name_items: bool = False) -> Verdict:
    tally = Tally(snapshot, name_items=name_items)
    manifest, joins = tally.manifest, merge.joins_of(tally)
    requests = Requests(tally) if manifest.requested_calls else None
    requested = requests.statuses if requests else {}

    deciding = _deciding_findings(tally, joins, requests)
    covered = tally.covered and not any(status.gap for status in requested.values())
    late = snapshot.now > tally.window.deadline_at
    lacks_spans = not blind_spots.SPANS_LACKING.isdisjoint(map(_CODE, deciding))
    deciding += _about_the_parent(tally, late and not covered)
    if lacks_spans:
        deciding = blind_spots.without_absences(deciding, tally)
    facts = Facts(covered, snapshot.outcome, late, frozenset(map(_CODE, deciding)))
    state, reason = decide(facts)

    gaps = rules.reported_gaps(tally)
    findings = _in_order(deciding, reason) + _in_order(rules.remarks(tally, gaps), None)
    calls = TimedCalls(tally, requests)
    overlap = overlap_of(tally, calls)
    rows = Rows(tally, calls, requests, has_broken_rule=not facts.problems.isdisjoint(BROKEN_RULES))
    todo, instructions = ((), "") if covered else todo_and_feedback(tally, requested)
    verdict = Verdict(
        state=state,
        reason=reason,
        summary=summarize(tally, state, reason, findings, overlap, len(requests.calls) if requests else None),
        findings=(*dict.fromkeys(findings), *[each for group in overlap.groups for each in group.findings]),
        run_id=snapshot.run_id,
        outcome=snapshot.outcome,
        manifest=manifest.label,
        manifest_digest=manifest.digest,
        proof=manifest.proof_label,
        revisions=len(snapshot.manifests) - 1,
        coverage=_coverage(tally),
        overlap=overlap,
        branches=rows.branches(),
        forbidden=rows.forbidden(),
        joins=rows.attempts(joins),
        unmatched=_unmatched(tally, joins, requests),
        todo=todo,
        instructions=instructions,
        frozen_at=snapshot.frozen_at,
        judged_at=snapshot.now,
        agent=snapshot.agent,
        **_by_gap([*((branch, tally.gaps[branch]) for branch in gaps), *requested.items()]),
    )
    if manifest.has_plans and tally.plans.has_numbered_items and not name_items:
        verdict = replace(verdict, _judge_with_item_names=Unstored.of(partial(_judge, snapshot, name_items=True)))
    if lacks_spans:
        verdict = blind_spots.with_nothing_missing(verdict)
    return replace(verdict, unseen=True) if blind_spots.is_unseen(facts, reason, verdict.overlap) else verdict


def unjudged(run_id: str, outcome: ParentOutcome, problem: Finding, manifest: FrozenManifest | None = None) -> Verdict:
    """The verdict of a run whose spans were never held against a manifest."""
    facts = Facts(False, outcome, False, frozenset({problem.code}))
    state, reason = decide(facts)
    return Verdict(
        state=state,
        reason=reason,
        summary=problem.message,
        findings=(problem,),
        run_id=run_id,
        outcome=outcome,
        manifest=manifest.label if manifest else None,
        manifest_digest=manifest.digest if manifest else None,
        unseen=blind_spots.is_unseen(facts, reason, Overlap()),
    )


def _deciding_findings(tally: Tally, joins: Sequence[SpanRecord], requests: Requests | None) -> list[Finding]:
    found = list(tally.snapshot.notes)
    for rule in rules.RULES:
        found += rule(tally)
    if tally.manifest.join:
        found += merge.join_findings(tally, joins)
    # What the parent of an inner run merged is that run's business.
    if declaring := [it for it in tally.records.values() if it.merge is not None and it.inner is None]:
        found += merge.merged_findings(tally, joins, declaring)
    if requests:
        found += requests.findings()
    return found


def _about_the_parent(tally: Tally, expired: bool) -> Iterator[Finding]:
    if expired:
        message = f"the deadline of {spell_duration(tally.manifest.deadline_ns)} passed before the run was covered"
        yield Finding("deadline_expired", None, message)
    if tally.snapshot.outcome == "failure":
        yield Finding("parent_failed", None, "the parent failed, was cancelled or was lost; see its span for the cause")


def _in_order(findings: Iterable[Finding], reason: str | None) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.code != reason, _RANK.get(finding.code, len(_RANK))))


def _coverage(tally: Tally) -> Coverage:
    manifest = tally.manifest
    required = tally.count_required()
    optional_covered = tally.count_covered(manifest.optional) if manifest.optional else 0
    return Coverage(required, required - len(tally.required_gaps), manifest.optional_quorum, optional_covered)


def _by_gap(statuses: Sequence[tuple[str, BranchStatus]]) -> dict[str, Any]:
    """The verdict's lists of branches, each under the name of its gap."""
    return {gap: tuple({id: None for id, it in statuses if it.gap == gap}) for gap in GAPS} if statuses else {}


def _unmatched(tally: Tally, joins: Sequence[SpanRecord], requests: Requests | None) -> tuple[str, ...]:
    if not tally.unmatched:
        return ()
    known = {join.id for join in joins} | (requests.serving if requests else set())
    others = [each for each in tally.unmatched if each.end is not None and each.id not in known]
    # Without branches, an agent could fit none.
    return tuple(sorted({each.tool or each.agent or "" for each in others if each.tool or tally.manifest.terms}))
