"""What was not recorded is neither a pass nor an alarm. These rules keep a verdict from saying more than was seen."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from .._model.faults import BROKEN_RULES
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.text import listing, quote
from .._model.verdict import BranchRow, Finding, GroupOverlap, Overlap, State, Verdict, worst
from .messages import CARRY_THE_CONTEXT
from .revisions import doubt_after_revision
from .states import UNCOVERED, UNSEEN, Facts, decide
from .tally import Tally

SPANS_LACKING = frozenset({"trace_broken", "context_lost", "limit_exceeded", "ledger_unavailable", "internal_error"})
"""The reasons which say that some of a run's spans are not known."""
_ABSENCES = frozenset(
    {
        *UNCOVERED,
        "deadline_expired",
        "missing_digest",
        "missing_check",
        "join_missing",
        "result_dropped",
        "unknown_result",
    }
)
"""The findings which say only that something is not there."""
_SEEN_FAULTS = frozenset(
    {*BROKEN_RULES, "required_failed", "parent_failed", "check_failed", "error_result", "output_truncated"}
)
_SEEN_IN_GROUPS = frozenset({"member_failed", "member_repeated", "member_unexpected"})


def without_absences(findings: Iterable[Finding], tally: Tally) -> list[Finding]:
    """Drop the findings that say only that something did not happen, since it may be among the lacking spans."""

    def is_absence(finding: Finding) -> bool:
        if finding.code == "out_of_order" and (terms := tally.manifest.terms.get(finding.branch or "")):
            return any(first not in tally.attempts for first in terms.after)
        return finding.code in _ABSENCES

    return [finding for finding in findings if not is_absence(finding)]


def with_nothing_missing(verdict: Verdict) -> Verdict:
    """For a run that lacks spans: no branch is said never to have started, and no group to lack a member."""
    groups = tuple(map(_group_without_absences, verdict.overlap.groups))
    of_groups = {finding for group in verdict.overlap.groups for finding in group.findings}
    own = [each for each in verdict.findings if each not in of_groups and each.code != "optional_missing"]
    return replace(
        verdict,
        findings=(*own, *(finding for group in groups for finding in group.findings)),
        overlap=replace(verdict.overlap, groups=groups, status=worst([it.status for it in groups]) if groups else None),
        branches=tuple(map(_row_without_absences, verdict.branches)),
        missing=(),
    )


def _row_without_absences(row: BranchRow) -> BranchRow:
    return replace(row, reasons=("not_seen",) if row.status == "missing" else row.reasons, absent=0)


def _group_without_absences(group: GroupOverlap) -> GroupOverlap:
    if group.status != "fail" or any(finding.code in _SEEN_IN_GROUPS for finding in group.findings):
        return group
    finding = Finding(
        "trace_broken", None, f"group {quote(group.name)} cannot be judged, since spans of the run are lacking"
    )
    return replace(group, status="inconclusive", findings=(finding,))


def is_unseen(facts: Facts, reason: str, overlap: Overlap) -> bool:
    """Whether the run could not be seen well enough, and nothing that was seen would alone make it fail."""
    if reason not in UNSEEN:
        return False
    seen = facts.problems - UNSEEN
    state, _ = decide(Facts(seen.isdisjoint(UNCOVERED), facts.outcome, facts.deadline_passed, seen))
    if state is not State.COMPLETE:
        return state.status != "fail"
    # A call whose key could not be read seems to be missing from its group.
    failing = (group for group in overlap.groups if group.status == "fail")
    return all(any(finding.code == "member_missing" for finding in group.findings) for group in failing)


def doubt_about(verdict: Verdict, snapshot: Snapshot, judge: Callable[[Snapshot], Verdict]) -> Finding | None:
    """Return a finding if lost spans, a revision, the processor's verdict or clock skew puts this verdict in doubt."""
    if snapshot.possible_loss and verdict.reason not in _SEEN_FAULTS:
        return snapshot.possible_loss
    if doubt := doubt_after_revision(verdict, snapshot):
        return doubt
    if verdict.state is not State.COMPLETE:
        return _doubt_from_lost_calls(verdict, snapshot, judge) if snapshot.orphans else None
    if snapshot.dissent or not snapshot.skewed:
        return snapshot.dissent
    other = judge(_with_spans(snapshot, snapshot.skewed))
    message = f"with the spans that another host's clock puts outside the run, {other.summary}"
    return None if other.ok else Finding("clock_untrusted", None, message)


def _doubt_from_lost_calls(
    verdict: Verdict, snapshot: Snapshot, judge: Callable[[Snapshot], Verdict]
) -> Finding | None:
    """A run raises no alarm if all that it lacks may have been done by calls that had no trace context."""
    is_about_an_absence = verdict.reason in _ABSENCES or verdict.reason == "out_of_order"
    if snapshot.outcome != "success" or verdict.status != "fail" or not is_about_an_absence:
        return None
    # A call that serves a request which no model of this run made is another run's.
    ids = {request.call_id for record in snapshot.records.values() for request in record.requests or ()} - {None}
    own = (call for call in snapshot.orphans if not (ids and call.call_id) or call.call_id in ids)
    if not (successes := [call for call in own if not call.has_failure]):
        return None
    other = judge(_with_spans(snapshot, successes))
    if not (other.ok or other.unseen):
        return None
    names = dict.fromkeys(call.check or call.call_name or call.name for call in successes)
    message = (
        f"what the run lacks may have been done by {listing(names)}, which started meanwhile without a parent, so the "
        f"trace context may have been lost; {CARRY_THE_CONTEXT}"
    )
    return Finding("context_lost", None, message, successes[0].span_id)


def _with_spans(snapshot: Snapshot, spans: Iterable[SpanRecord]) -> Snapshot:
    return replace(snapshot, records={**snapshot.records, **{span.id: span for span in spans}})
