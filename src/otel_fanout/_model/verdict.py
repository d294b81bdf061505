"""What a run comes to: immutable values for callers, telemetry and reports."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import Enum
from typing import Literal

import msgspec

from .text import MS, plural, printable, show_duration

Outcome = Literal["open", "suspended", "success", "failure"]
Status = Literal["pass", "inconclusive", "fail"]


class State(str, Enum):
    """A run's completion state. It compares equal to its lower-case name."""

    COMPLETE = "complete"
    READY_TO_FINALIZE = "ready_to_finalize"
    WAITING = "waiting"
    FALSE_COMPLETE = "false_complete"
    UNVERIFIED = "unverified"
    INCOMPLETE = "incomplete"
    UNCERTAIN = "uncertain"

    @property
    def status(self) -> Status:
        """What a check makes of it."""
        return _STATUSES.get(self, "fail")

    __str__ = str.__str__
    __format__ = str.__format__  # type: ignore[assignment]


_STATUSES: dict[State, Status] = {
    State.COMPLETE: "pass",
    State.READY_TO_FINALIZE: "inconclusive",
    State.WAITING: "inconclusive",
}


def worst(statuses: Collection[Status | None]) -> Status:
    return "fail" if "fail" in statuses else "inconclusive" if "inconclusive" in statuses else "pass"


class Finding(msgspec.Struct, frozen=True, gc=False):
    """One problem, and what to do about it."""

    code: str
    branch: str | None
    message: str


class Figures(msgspec.Struct, frozen=True):
    """How a set of calls overlapped."""

    peak: int = 0
    duration_ms: float = 0.0
    ratio: float = 0.0
    launch_skew_ms: float = 0.0
    group_ms: float = 0.0
    unproven: str | None = None
    """Why the spans may overlap more than the work did: `loop_blocked`, `overlap_unmeasured` or `clock_skew`."""


class GroupOverlap(Figures, frozen=True, kw_only=True):
    name: str
    status: Status
    findings: tuple[Finding, ...] = ()


class Overlap(Figures, frozen=True):
    """The figures over all of a run's receipts. `status` is None where no group is declared."""

    status: Status | None = None
    groups: tuple[GroupOverlap, ...] = ()

    @property
    def finding(self) -> Finding | None:
        """Why the status is not `pass`."""
        if self.status is None or self.status == "pass":
            return None
        return next(group for group in self.groups if group.status == self.status).findings[0]


class Coverage(msgspec.Struct, frozen=True, gc=False):
    required: int = 0
    required_covered: int = 0
    optional_quorum: int = 0
    optional_covered: int = 0


class Details(msgspec.Struct, frozen=True):
    summary: str
    findings: tuple[Finding, ...] = ()
    overlap: Overlap = Overlap()
    missing: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()
    conflicting: tuple[str, ...] = ()
    never_started: tuple[str, ...] = ()
    unmatched: tuple[str, ...] = ()


class Verdict(msgspec.Struct, frozen=True, eq=False):
    """A run's state at one moment. It is true only if it is `ok`."""

    state: State
    reason: str
    run_id: str
    outcome: Outcome
    """How the parent stands."""
    manifest: str | None
    """`name@version`."""
    manifest_digest: str | None
    proof: str | None
    revisions: int
    coverage: Coverage
    _details: list[Details | Callable[[], Details]]
    """A gate leaves the details until they are read, since they cost time for every branch."""

    @property
    def details(self) -> Details:
        details = self._details[0]
        if not isinstance(details, Details):
            details = self._details[0] = details()
        return details

    @property
    def ok(self) -> bool:
        """Whether the run is `complete` or `ready_to_finalize`."""
        return self.state in (State.COMPLETE, State.READY_TO_FINALIZE)

    @property
    def status(self) -> Status:
        """State and overlap together, as `otel-fanout check` counts them. An unfinished run has not failed."""
        own = self.state.status
        return own if own != "pass" else self.overlap.status or own

    @property
    def summary(self) -> str:
        """One sentence for a person."""
        return self.details.summary

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Every problem, the one that decided the state first."""
        return self.details.findings

    @property
    def overlap(self) -> Overlap:
        return self.details.overlap

    @property
    def missing(self) -> tuple[str, ...]:
        return self.details.missing

    @property
    def failed(self) -> tuple[str, ...]:
        return self.details.failed

    @property
    def unverified(self) -> tuple[str, ...]:
        return self.details.unverified

    @property
    def conflicting(self) -> tuple[str, ...]:
        return self.details.conflicting

    @property
    def unmatched(self) -> tuple[str, ...]:
        """The tools and agents that fit no branch."""
        return self.details.unmatched

    def __bool__(self) -> bool:
        # `if current_verdict():` must not be a gate that is always open.
        return self.ok

    def __repr__(self) -> str:
        return f"<Verdict {self.state} ({self.reason}) of {self.manifest} run {self.run_id!r}>"

    def __str__(self) -> str:
        return "\n".join([f"{self.state} ({self.reason}): {printable(self.manifest or 'no manifest')}", *self.lines()])

    def lines(self, most: int = 10) -> list[str]:
        """The body of the readable report."""
        lines = [self.summary]
        others = [finding for finding in self.findings if finding.message not in self.summary]
        lines += [f"- {finding.message}" for finding in others[:most]]
        if len(others) > most:
            lines.append(f"- and {plural(len(others) - most, 'more finding')}")
        if self.unmatched and not self.missing:
            lines.append(f"ignored, as they fit no branch: {printable(', '.join(self.unmatched[:most]))}")
        if self.overlap.peak > 1 or self.overlap.status:
            lines.append(describe_overlap(self.overlap, self.overlap.status))
        return [f"  {line}" for line in lines]


def describe_overlap(figures: Figures, status: Status | None) -> str:
    return (
        f"overlap{f' {status}' if status else ''}: peak {figures.peak}{' (unproven)' if figures.unproven else ''}, "
        f"all together for {show_duration(figures.duration_ms * MS)} of {show_duration(figures.group_ms * MS)}"
    )
