"""The rules of the completion state, as one table."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import msgspec

from .._model.faults import BROKEN_RULES
from .._model.verdict import ParentOutcome, State


class Facts(msgspec.Struct, frozen=True):
    covered: bool
    outcome: ParentOutcome
    deadline_passed: bool
    problems: frozenset[str]
    """The codes of the run's deciding findings."""


class Row(NamedTuple):
    when: Callable[[Facts], bool] | None
    state: State
    reasons: tuple[str, ...]


UNTRUSTED = (
    "manifest_invalid",
    "manifest_late",
    "manifest_changed",
    "unknown_branch",
    "ambiguous_match",
    "clock_untrusted",
    "conflicting_receipts",
    "unknown_result",
    "trace_broken",
    "run_finalized",
    "not_recording",
    "limit_exceeded",
    "ledger_unavailable",
    "internal_error",
    "context_lost",
)
UNPROVEN = (
    "stale_evidence",
    "content_unavailable",
    "error_result",
    "output_truncated",
    "ending_unseen",
    "call_ambiguous",
    "missing_digest",
    "check_failed",
    "missing_check",
)
MERGE_FELL_SHORT = ("joined_early", "result_dropped", "join_missing")
UNCOVERED = ("required_missing", "quorum_not_met", "request_dropped")
UNSEEN = frozenset(
    {
        "content_unavailable",
        "ending_unseen",
        "call_ambiguous",
        "trace_broken",
        "context_lost",
        "clock_untrusted",
        "limit_exceeded",
        "ledger_unavailable",
        "not_recording",
        "internal_error",
    }
)
"""The reasons which say that a run could not be seen, and not that it went wrong."""
_UNFINISHED = ("open", "suspended")

# The first row whose condition holds and one of whose reasons applies decides, by its first such reason.
RULES = (
    Row(None, State.UNCERTAIN, UNTRUSTED),
    Row(lambda run: run.outcome == "success", State.FALSE_COMPLETE, BROKEN_RULES),
    Row(None, State.INCOMPLETE, BROKEN_RULES),
    Row(None, State.INCOMPLETE, ("required_failed",)),
    Row(None, State.UNVERIFIED, UNPROVEN),
    Row(lambda run: run.covered and run.outcome == "success", State.FALSE_COMPLETE, MERGE_FELL_SHORT),
    Row(lambda run: run.covered and run.outcome == "success", State.COMPLETE, ("covered",)),
    Row(lambda run: run.covered and run.outcome in _UNFINISHED, State.INCOMPLETE, ("joined_early",)),
    Row(lambda run: run.covered and run.outcome in _UNFINISHED, State.READY_TO_FINALIZE, ("covered",)),
    Row(lambda run: not run.covered and run.deadline_passed, State.INCOMPLETE, ("deadline_expired",)),
    Row(lambda run: run.outcome == "failure", State.INCOMPLETE, ("parent_failed",)),
    Row(lambda run: not run.covered and run.outcome == "success", State.FALSE_COMPLETE, UNCOVERED),
    Row(lambda run: not run.covered and run.outcome in _UNFINISHED, State.WAITING, UNCOVERED),
)

# These apply whenever their row's condition holds.
_IMPLIED = frozenset({"covered", "deadline_expired", "parent_failed"})
REASONS = tuple(dict.fromkeys(reason for row in RULES for reason in row.reasons))


@lru_cache(maxsize=256)
def decide(facts: Facts) -> tuple[State, str]:
    applying = _IMPLIED.union(facts.problems)
    for when, state, reasons in RULES:
        if not applying.isdisjoint(reasons) and (when is None or when(facts)):
            return state, next(filter(applying.__contains__, reasons))
    raise AssertionError(f"no rule for {facts}")
