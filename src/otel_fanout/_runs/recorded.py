"""The verdict of a run whose parent is not at hand, from what a ledger has of it."""

from msgspec.structs import replace

from .._judge.judge import judge
from .._model.history import History
from .._model.record import SpanRecord
from .._model.verdict import Finding, ParentOutcome, Verdict
from .assembly import Assembly
from .corrections import ReportedState, is_correction
from .cut_short import with_unseen_endings

SEEN_LIVE = (
    "manifest_late",
    "manifest_changed",
    "run_finalized",
    "limit_exceeded",
    "ledger_unavailable",
    "internal_error",
    "context_lost",
)
"""Reasons that only the parent's process could see. Whoever judges the run again takes its word for them."""


def recorded_verdict(history: History, assembly: Assembly, now: int, parent: SpanRecord | None = None) -> Verdict:
    """After a final verdict, facts count only if they belong to the time before it."""
    final = history.report("final")
    if final is None:
        return judge(assembly.snapshot(_outcome(history), now))
    latest = [final, *history.corrections][-1]
    snapshot = assembly.snapshot(final.outcome, final.at, until=final.at)
    if final.state != "complete":
        snapshot = with_unseen_endings(snapshot, parent, final.at)
    verdict = judge(snapshot)
    if verdict.reason != final.reason and final.reason in (
        *SEEN_LIVE,
        "clock_untrusted",
        "trace_broken",
        "ending_unseen",
    ):
        verdict = judge(replace(snapshot, notes=[Finding(final.reason, None, final.summary)]))
    elif parent is None and verdict.state == "complete" and latest.reason == "ending_unseen":
        # The doubt may rest on the parent's own span, which the ledger does not have.
        verdict = judge(replace(snapshot, notes=[Finding(latest.reason, None, latest.summary)]))
    return replace(
        verdict, corrected=is_correction(ReportedState.on_record(final), verdict) or bool(history.corrections)
    )


def _outcome(history: History) -> ParentOutcome:
    expiry = history.report("deadline")
    if history.last_transition == "lost" or (expiry and expiry.outcome == "failure"):
        return "failure"
    return "suspended" if history.last_transition == "suspended" else "open"
