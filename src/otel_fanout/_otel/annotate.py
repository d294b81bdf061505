"""A verdict as span attributes, span events and placeholder spans."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import StatusCode

from .. import attributes as wire
from .._judge.tally import Tally
from .._model.history import changes_between
from .._model.manifest import FrozenManifest
from .._model.text import clip, printable, to_json
from .._model.verdict import Figures, GroupOverlap, Verdict
from . import sdk

if TYPE_CHECKING:
    from .report import Reporter
    from .run import Run

LISTED = 20
"""The most branches in a list, placeholder spans, and groups with an event."""
RUNNING_RECORDED = 200


def facts_of(verdict: Verdict) -> sdk.Values:
    details, coverage = verdict.details, verdict.coverage
    facts: sdk.Values = {
        wire.STATE: verdict.state._value_,
        wire.REASON: verdict.reason,
        wire.SUMMARY: details.summary,
        wire.RUN_ID: verdict.run_id,
    }
    if verdict.manifest is not None:
        facts[wire.RUN_MANIFEST] = verdict.manifest
        facts[wire.RUN_MANIFEST_DIGEST] = verdict.manifest_digest
    if verdict.proof is None:
        return facts
    facts[wire.PROOF] = verdict.proof
    facts[wire.REQUIRED_TOTAL] = coverage.required
    facts[wire.REQUIRED_COVERED] = coverage.required_covered
    if coverage.optional_quorum or coverage.optional_covered:
        facts[wire.OPTIONAL_QUORUM] = coverage.optional_quorum
        facts[wire.OPTIONAL_COVERED] = coverage.optional_covered
    if verdict.revisions:
        facts[wire.RUN_REVISIONS] = verdict.revisions
    if details.findings:
        lists = {
            wire.BRANCHES_MISSING: details.missing,
            wire.BRANCHES_FAILED: details.failed,
            wire.BRANCHES_UNVERIFIED: details.unverified,
            wire.BRANCHES_CONFLICTING: details.conflicting,
        }
        facts |= {key: _capped(branches) for key, branches in lists.items() if branches}
    overlap = details.overlap
    _add_figures(facts, overlap)
    if overlap.status is not None:
        facts[wire.OVERLAP_STATUS] = overlap.status
        if finding := overlap.finding:
            facts[wire.OVERLAP_FINDING] = finding.message
    return facts


def _capped(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(clip(name, 200) for name in names[:LISTED])


def _add_figures(facts: sdk.Values, figures: Figures) -> None:
    facts[wire.OVERLAP_PEAK] = figures.peak
    facts[wire.OVERLAP_DURATION_MS] = figures.duration_ms
    facts[wire.OVERLAP_RATIO] = figures.ratio
    facts[wire.OVERLAP_LAUNCH_SKEW_MS] = figures.launch_skew_ms
    facts[wire.OVERLAP_GROUP_MS] = figures.group_ms
    if figures.unproven:
        facts[wire.OVERLAP_UNPROVEN] = figures.unproven


def completion(span: Span, verdict: Verdict, facts: sdk.Values, end: int) -> None:
    if (limit := sdk.length_limit(span)) is not None:
        facts = _clipped(facts, limit)
    sdk.attributes_of(span).update(facts)
    if groups := verdict.details.overlap.groups:
        _group_events(span, groups, end)
    sdk.add_event(span, wire.COMPLETION_EVENT, facts, end)


def _clipped(facts: sdk.Values, limit: int) -> sdk.Values:
    return facts | {key: clip(facts[key], limit) for key in (wire.SUMMARY, wire.OVERLAP_FINDING) if key in facts}


def _group_events(span: Span, groups: Sequence[GroupOverlap], end: int) -> None:
    for group in groups if len(groups) <= LISTED else sorted(groups, key=lambda it: it.status == "pass")[:LISTED]:
        figures: sdk.Values = {wire.GROUP_NAME: group.name, wire.OVERLAP_STATUS: group.status}
        _add_figures(figures, group)
        if group.findings:
            figures[wire.OVERLAP_FINDING] = group.findings[0].message
        sdk.add_event(span, wire.OVERLAP_EVENT, figures, end)


def replay_record(span: Span, run: Run, tally: Tally | None) -> None:
    """What a trace file could not otherwise show."""
    values = sdk.attributes_of(span)
    if wire.MANIFEST not in values and run.reference is not None:
        values[wire.MANIFEST] = run.reference
    if run.journal is not None or run.frozen_at != span.start_time:
        values[wire.REPLAY_FROZEN_AT] = run.frozen_at
    if tally is None:
        return
    if len(run.manifests) > 1:
        values[wire.REPLAY_MANIFESTS] = tuple(manifest.to_json() for manifest in run.manifests)
    # A span that never ends is never exported.
    if tally.running:
        values[wire.REPLAY_RUNNING] = _still_running(tally)


def _still_running(tally: Tally) -> tuple[str, ...]:
    gaps = {attempt.id for branch in tally.standings for attempt in tally.attempts[branch]}
    running = sorted(tally.running.values(), key=lambda step: step.id not in gaps)
    return tuple(to_json(step).decode() for step in running[:RUNNING_RECORDED])


def placeholders(parent: Span, verdict: Verdict) -> None:
    """A branch that never started leaves no span, so one stands in for it at the top of the waterfall."""
    start = parent.start_time
    branches = verdict.details.never_started[:LISTED]
    messages = {finding.branch: finding.message for finding in verdict.findings if finding.code == "required_missing"}
    for branch in branches:
        name = f"missing: {printable(clip(branch, 200))}"
        span = sdk.start_child(parent, name, {wire.PLACEHOLDER_BRANCH: branch}, start_time=start)
        span.set_status(StatusCode.ERROR, f"{verdict.state}: {messages[branch]}")
        span.end(start)


def revision(span: Span, old: FrozenManifest, new: FrozenManifest, reporter: Reporter) -> None:
    assert new.revision is not None
    changes = changes_between(old, new)
    lists = {
        wire.REVISION_ADDED: changes.added,
        wire.REVISION_REMOVED: changes.removed,
        wire.REVISION_CHANGED: changes.changed,
    }
    facts: sdk.Values = {
        wire.RUN_MANIFEST: new.label,
        wire.REVISION_REASON: new.revision.reason,
        wire.REVISION_APPROVED_BY: new.revision.approved_by,
        **{key: _capped(names) for key, names in lists.items() if names},
    }
    now = time.time_ns()
    sdk.add_event(span, wire.REVISION_EVENT, facts, now)
    body = f"{old.label} was revised to version {new.version}"
    reporter.log_event(wire.REVISION_EVENT, False, body, facts, span, now)
