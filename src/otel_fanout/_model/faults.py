"""What went wrong in a run, in the few words by which runs are counted and found."""

from .verdict import BranchRow, Finding, Verdict

SERIAL_WORK = "serial_work"
"""Stands beside the reasons, for a run whose calls waited for each other. Such a run may pass."""
BROKEN_RULES = ("forbidden_call", "too_many_calls", "out_of_order")
_REMARKS = frozenset({"evidence_unattached", "unplanned_calls", "repeated_calls", "optional_missing"})
# A group finds these in a branch that is missing or has failed, and so only repeats what the branch's finding says.
_ECHOES = frozenset({"member_missing", "member_failed", "member_running"})
_UNFINISHED = ("unfinished", "check again when the run has ended, or resume it if it waits for approval")


def short_branches(verdict: Verdict) -> list[BranchRow]:
    """Return the branches that are not covered, without those that were neither owed nor called."""
    needed = set(verdict.missing)
    return [
        row
        for row in verdict.branches
        if row.status != "covered" and (row.status != "missing" or row.required or row.id in needed)
    ]


def rule_breakers(verdict: Verdict) -> list[str]:
    """Return the branches and forbidden tools of which a call broke a rule."""
    rows = (*verdict.branches, *verdict.forbidden) if verdict.status == "fail" else ()
    return list({row.id: None for row in rows for call in row.attempts if call.fault in BROKEN_RULES})


def reasons_of(verdict: Verdict) -> list[str]:
    return list({finding.code: None for finding in _problems(verdict)})


def faults_of(verdict: Verdict) -> list[tuple[str, str]]:
    """Return each distinct reason with its branch, which is empty where the fault is the whole run's.

    An inconclusive run has only the reason why it could not be judged.
    """
    gap = setup_gap(verdict)
    faults = [(gap[0], "")] if gap else [(finding.code, finding.branch or "") for finding in _problems(verdict)]
    if verdict.overlap.serial_cause:
        faults.append((SERIAL_WORK, ""))
    return list(dict.fromkeys(faults))


def setup_gap(verdict: Verdict) -> tuple[str, str] | None:
    """Return why the run is inconclusive and what to change, or None if it is not."""
    if verdict.status != "inconclusive":
        return None
    if verdict.state.status == "inconclusive":
        return _UNFINISHED
    finding = (verdict.ok and verdict.overlap.finding) or verdict.findings[0]
    # A message says what happened and then, after a semicolon, what to do.
    return finding.code, finding.message.partition("; ")[2] or finding.message


def _problems(verdict: Verdict) -> list[Finding]:
    if verdict.status == "pass":
        return []
    passed_over = _REMARKS if verdict.ok else _REMARKS | _ECHOES
    return [finding for finding in verdict.findings if finding.code not in passed_over]
