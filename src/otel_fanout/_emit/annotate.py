"""Turns a verdict into span attributes, span events and placeholder spans."""

from collections.abc import Sequence

from opentelemetry.sdk.trace import Span
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from opentelemetry.trace import StatusCode

from .. import _sdk as sdk
from .. import attributes as wire
from .._model.history import changes_between
from .._model.manifest import FrozenManifest
from .._model.text import clip, printable
from .._model.verdict import NEVER_RAN, Figures, State, Verdict
from . import conventions, vendors

LISTED = 20
"""A verdict has at most this many branches in each list, placeholder spans, and groups with an event."""
_SCORES = {State.COMPLETE: 1.0, State.FALSE_COMPLETE: 0.0, State.INCOMPLETE: 0.0, State.UNVERIFIED: 0.0}
"""A run that goes on, or could not be judged, has no score."""


def verdict_attributes(verdict: Verdict) -> sdk.AttributeDict:
    coverage, overlap = verdict.coverage, verdict.overlap
    attributes: sdk.AttributeDict = {
        wire.STATE: verdict.state.value,
        wire.STATUS: verdict.status,
        wire.REASON: verdict.reason,
        wire.SUMMARY: vendors.summary_of(verdict),
        wire.RUN_ID: verdict.run_id,
    }
    if verdict.manifest is not None:
        attributes[wire.RUN_MANIFEST] = verdict.manifest
        attributes[wire.RUN_MANIFEST_DIGEST] = verdict.manifest_digest
    if verdict.corrected:
        attributes[wire.RUN_CORRECTED] = True
    if verdict.proof is None:
        return attributes
    attributes[wire.PROOF] = verdict.proof
    attributes[wire.REQUIRED_TOTAL] = coverage.required
    attributes[wire.REQUIRED_COVERED] = coverage.required_covered
    if coverage.optional_quorum or coverage.optional_covered:
        attributes[wire.OPTIONAL_QUORUM] = coverage.optional_quorum
        attributes[wire.OPTIONAL_COVERED] = coverage.optional_covered
    if verdict.revisions:
        attributes[wire.RUN_REVISIONS] = verdict.revisions
    lists = (
        (wire.BRANCHES_MISSING, verdict.missing),
        (wire.BRANCHES_FAILED, verdict.failed),
        (wire.BRANCHES_UNVERIFIED, verdict.unverified),
        (wire.BRANCHES_CONFLICTING, verdict.conflicting),
    )
    attributes |= {key: _capped(branches) for key, branches in lists if branches}
    _add_figures(attributes, overlap)
    if overlap.status is not None:
        attributes[wire.OVERLAP_STATUS] = overlap.status
    if finding := overlap.finding:
        attributes[wire.OVERLAP_FINDING] = finding.message
    return attributes


def run_attributes(verdict: Verdict) -> sdk.AttributeDict:
    """Return the attributes that say which run a log event is about."""
    return {wire.RUN_ID: verdict.run_id} | ({wire.RUN_MANIFEST: verdict.manifest} if verdict.manifest else {})


def evaluation_attributes(verdict: Verdict) -> sdk.AttributeDict:
    """Return the verdict as an evaluation's result, in the GenAI conventions."""
    attributes = run_attributes(verdict) | {
        conventions.EVALUATION_NAME: conventions.EVALUATION,
        conventions.EVALUATION_LABEL: verdict.state.value,
        conventions.EVALUATION_EXPLANATION: verdict.summary,
    }
    if verdict.state in _SCORES and not verdict.unseen:
        attributes[conventions.EVALUATION_SCORE] = _SCORES[verdict.state]
    if verdict.state is State.UNCERTAIN or verdict.unseen:
        attributes[ERROR_TYPE] = verdict.reason
    if verdict.corrected:
        attributes[wire.RUN_CORRECTED] = True
    return attributes


def group_attributes(verdict: Verdict) -> list[sdk.AttributeDict]:
    """Return the attributes of an event for each group. If there are too many, passing groups are left out first."""
    groups = verdict.overlap.groups
    events = []
    for group in groups if len(groups) <= LISTED else sorted(groups, key=lambda it: it.status == "pass")[:LISTED]:
        attributes: sdk.AttributeDict = {wire.GROUP_NAME: group.name, wire.OVERLAP_STATUS: group.status}
        _add_figures(attributes, group)
        if group.findings:
            attributes[wire.OVERLAP_FINDING] = group.findings[0].message
        events.append(attributes)
    return events


def _capped(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(clip(name, 200) for name in names[:LISTED])


def _add_figures(attributes: sdk.AttributeDict, figures: Figures) -> None:
    attributes[wire.OVERLAP_PEAK] = figures.peak
    attributes[wire.OVERLAP_DURATION_MS] = figures.duration_ms
    attributes[wire.OVERLAP_RATIO] = figures.ratio
    attributes[wire.OVERLAP_LAUNCH_SKEW_MS] = figures.launch_skew_ms
    attributes[wire.OVERLAP_GROUP_MS] = figures.group_ms
    if figures.excess_ms is not None:
        attributes[wire.OVERLAP_EXCESS_MS] = figures.excess_ms
    if figures.unproven:
        attributes[wire.OVERLAP_UNPROVEN] = figures.unproven


def write_verdict(span: Span, verdict: Verdict, attributes: sdk.AttributeDict, end: int) -> None:
    if (limit := sdk.length_limit(span)) is not None:
        attributes = attributes | {
            key: clip(attributes[key], limit) for key in (wire.SUMMARY, wire.OVERLAP_FINDING) if key in attributes
        }
    sdk.attributes_of(span).update(attributes, **vendors.langfuse_marks(verdict))
    for group in group_attributes(verdict):
        sdk.add_event(span, wire.OVERLAP_EVENT, group, end)
    sdk.add_event(span, wire.COMPLETION_EVENT, attributes, end)


def never_started(verdict: Verdict) -> list[tuple[str, str, str]]:
    """Return the branch, the span name and the status description of each placeholder."""
    if not verdict.missing or verdict.outcome == "suspended":
        return []
    branches = [row.id for row in verdict.branches if row.required and not NEVER_RAN.isdisjoint(row.reasons)][:LISTED]
    messages = {it.branch: it.message for it in verdict.findings if it.code in ("required_missing", "request_dropped")}
    return [
        (branch, f"missing: {printable(clip(branch, 200))}", f"{verdict.state}: {messages[branch]}")
        for branch in branches
    ]


def add_placeholders(parent: Span, verdict: Verdict) -> None:
    """A branch that never started leaves no span, so one stands in for it at the top of the waterfall."""
    for branch, name, description in never_started(verdict):
        attributes = {wire.PLACEHOLDER_BRANCH: branch} | vendors.langfuse_marks()
        span = sdk.start_child(parent, name, attributes, start_time=parent.start_time)
        span.set_status(StatusCode.ERROR, description)
        span.end(parent.start_time)


def revision_attributes(old: FrozenManifest, new: FrozenManifest) -> sdk.AttributeDict:
    assert new.revision is not None
    changes = changes_between(old, new)
    lists = {
        wire.REVISION_ADDED: changes.added,
        wire.REVISION_REMOVED: changes.removed,
        wire.REVISION_CHANGED: changes.changed,
    }
    return {
        wire.RUN_MANIFEST: new.label,
        wire.REVISION_REASON: new.revision.reason,
        wire.REVISION_APPROVED_BY: new.revision.approved_by,
        **{key: _capped(names) for key, names in lists.items() if names},
    }
