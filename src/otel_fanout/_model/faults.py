"""What went wrong in a run, in the few words by which runs are counted and found."""

from .verdict import BranchRow, Verdict

SERIAL_WORK = "serial_work"
"""Stands beside the reasons, for a run whose calls waited for each other. Such a run may pass."""
_REMARKS = frozenset({"evidence_unattached", "unplanned_calls", "repeated_calls"})


def short_branches(verdict: Verdict) -> list[BranchRow]:
    """Return the branches that are not covered, without those that were neither owed nor called."""
    needed = set(verdict.missing)
    return [
        row
        for row in verdict.branches
        if row.status != "covered" and (row.status != "missing" or row.required or row.id in needed)
    ]


def faults_of(verdict: Verdict) -> list[tuple[str, str]]:
    """Return each distinct reason with its branch, which is empty where the fault is the whole run's."""
    faults = []
    if verdict.status != "pass":
        faults = [(finding.code, finding.branch or "") for finding in verdict.findings if finding.code not in _REMARKS]
    if verdict.overlap.serial_cause:
        faults.append((SERIAL_WORK, ""))
    return list(dict.fromkeys(faults))
