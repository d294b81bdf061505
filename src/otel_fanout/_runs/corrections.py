"""Is a verdict a correction? Facts that come late can change a final verdict, which is then reported again."""

from typing import NamedTuple

from .._model.history import ReportedVerdict
from .._model.verdict import Verdict


class ReportedState(NamedTuple):
    """The parts of a verdict that people act on. A verdict that differs only in its reason or words is no news."""

    state: str
    status: str | None
    """None in a verdict that version 0.2.0 or earlier stored. Such a verdict has no overlap status either."""
    overlap: str | None

    @classmethod
    def of(cls, verdict: Verdict) -> "ReportedState":
        return cls(verdict.state.value, verdict.status, verdict.overlap.status)

    @classmethod
    def on_record(cls, report: ReportedVerdict) -> "ReportedState":
        return cls(report.state, report.status, report.overlap)


def is_correction(reported: ReportedState, verdict: Verdict) -> bool:
    if reported.status is None:
        return verdict.state != reported.state
    return ReportedState.of(verdict) != reported
