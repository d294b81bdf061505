"""A run's verdict and its parts: immutable values for callers, telemetry and reports."""

from __future__ import annotations

from collections.abc import Callable, Collection
from enum import Enum
from typing import Literal

import msgspec

from .outcomes import Unstored
from .record import attempt_id
from .text import MS, plural, printable, quote, show_duration

ParentOutcome = Literal["open", "suspended", "success", "failure"]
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
        """The status that `check` gives a run in this state."""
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
    span_id: int | None = None
    """The span that shows the problem, if there is one."""


class Figures(msgspec.Struct, frozen=True, gc=False):
    """How a set of calls overlapped."""

    peak: int = 0
    duration_ms: float = 0.0
    ratio: float = 0.0
    launch_skew_ms: float = 0.0
    group_ms: float = 0.0
    excess_ms: float | None = 0.0
    """Serial work: the time that the calls spent waiting for each other. None if their overlap is unproven."""
    unproven: str | None = None
    """Why the spans may overlap more than the work did: `loop_blocked`, `overlap_unmeasured` or `clock_skew`."""
    serial_cause: str | None = None
    """If calls were serial, the likely cause: `one_by_one`, `limited_concurrency`, `blocked_loop` or `server_queue`."""


class GroupOverlap(Figures, frozen=True, kw_only=True):
    name: str
    status: Status
    findings: tuple[Finding, ...] = ()


class Batch(Figures, frozen=True, kw_only=True):
    """The calls that a model asked for in one turn."""

    tools: tuple[str, ...]
    absent: tuple[str, ...] = ()
    """The requested tools that never ran."""
    model_span_id: int | None = None
    """None if the calls followed each other without any model span before them."""


class Overlap(Figures, frozen=True):
    """The figures over all of a run's receipts. `status` is None where no group is declared."""

    status: Status | None = None
    groups: tuple[GroupOverlap, ...] = ()
    batches: tuple[Batch, ...] = ()

    @property
    def finding(self) -> Finding | None:
        """Why the status is not `pass`."""
        if self.status is None or self.status == "pass":
            return None
        return next(group for group in self.groups if group.status == self.status).findings[0]

    def lines(self, most: int) -> list[str]:
        """Describe each group by its own figures, the failed ones first, or else all of the run's calls."""
        if len(self.groups) == 1:
            return [describe_overlap(self.groups[0], self.status)]
        groups = sorted(self.groups, key=lambda group: group.status == "pass")[:most]
        described = [f"group {quote(group.name)} {describe_overlap(group, group.status)}" for group in groups]
        return described or ([describe_overlap(self, None)] if self.peak > 1 else [])


class Coverage(msgspec.Struct, frozen=True, gc=False):
    required: int = 0
    required_covered: int = 0
    optional_quorum: int = 0
    optional_covered: int = 0


class AttemptRow(msgspec.Struct, frozen=True, gc=False):
    """One try at a branch. Times are Unix nanoseconds."""

    start: int
    end: int | None
    """None while it runs."""
    failed: bool
    cancelled: bool
    paused: bool
    digest: str | None
    span_id: int
    given_id: str | None
    turn: int | None = None
    """The place of the attempt's model turn in `Overlap.batches`."""
    fault: str | None = None
    """What is wrong with this very call, such as `failed` or `out_of_order`. A failure that was made good has none."""
    stand_in: bool = False
    """The call has no span and is known by its reply, so it ran at some time between `start` and `end`."""

    @property
    def id(self) -> str:
        """What `authority: {attempt: ID}` names."""
        return attempt_id(self.given_id, self.span_id)


NEVER_RAN = frozenset({"never_started", "request_dropped", "items_missing"})
"""The `BranchRow.reasons` which say that a call that was owed never started."""


class BranchRow(msgspec.Struct, frozen=True, gc=False):
    """The status of one branch, or of one tool that the model asked for."""

    id: str
    status: Literal["covered", "missing", "failed", "unverified", "conflicting"]
    required: bool
    """Whether it is owed. A branch whose `when` did not come true is not."""
    reasons: tuple[str, ...]
    """Why it is not covered. For a missing branch: `never_started`, `running`, `paused`, `late`, `too_few_calls`,
    `attempt_absent`, `items_missing`, `request_dropped` or, where spans are lacking, `not_seen`."""
    attempts: tuple[AttemptRow, ...]
    absent: int = 0
    """How many calls of the branch were expected and never started."""


class Permission(msgspec.Struct, frozen=True):
    """The answer of `allows`. It is true only if the call would break no rule."""

    reason: str | None = None
    """The reason for a refusal, such as `out_of_order`."""
    message: str = ""
    """The reason as a sentence that a model can act on."""

    def __bool__(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        return self.message or "allowed"


class Verdict(msgspec.Struct, frozen=True, eq=False, gc=False, kw_only=True):
    """A run's state at one moment. It is true only if it is `ok`."""

    state: State
    reason: str
    summary: str
    """One sentence for a person."""
    findings: tuple[Finding, ...]
    """Every problem, the one that decided the state first."""
    run_id: str
    outcome: ParentOutcome
    """Whether the parent is open or suspended, or has succeeded or failed."""
    manifest: str | None = None
    """`name@version`."""
    manifest_digest: str | None = None
    proof: str | None = None
    """None if the run was never held against its manifest."""
    revisions: int = 0
    coverage: Coverage = Coverage()
    overlap: Overlap = Overlap()
    branches: tuple[BranchRow, ...] = ()
    joins: tuple[AttemptRow, ...] = ()
    forbidden: tuple[BranchRow, ...] = ()
    """The forbidden calls that were made, under their names."""
    missing: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()
    conflicting: tuple[str, ...] = ()
    unmatched: tuple[str, ...] = ()
    """The tools and agents that fit no branch."""
    todo: tuple[str, ...] = ()
    """The branches still to do."""
    instructions: str = ""
    frozen_at: int = 0
    judged_at: int = 0
    """The parent's end or, while it was open, the moment of the verdict. Both are Unix nanoseconds."""
    corrected: bool = False
    """Whether it replaces a final verdict, because facts came late."""
    agent: str | None = None
    """The name of the parent's agent, or else of the parent span. It is None until the parent has ended."""
    unseen: bool = False
    """Whether too little was recorded to judge the run, and nothing that was recorded is wrong."""
    _judge_with_item_names: Unstored[Callable[[], Verdict]] | None = None

    @property
    def ok(self) -> bool:
        """Whether the run is `complete` or `ready_to_finalize`."""
        return self.state in (State.COMPLETE, State.READY_TO_FINALIZE)

    @property
    def status(self) -> Status:
        """Whether the run went right, went wrong, or is unfinished or could not be seen. Its overlap counts too."""
        own = "inconclusive" if self.unseen else self.state.status
        return own if own != "pass" else self.overlap.status or own

    def feedback(self) -> str:
        """A short text that tells a model what is still to do. Empty if nothing is."""
        return self.instructions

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
        lines += [f"- {message}" for message in further_findings(self, most)]
        if self.unmatched and not self.missing:
            lines.append(f"ignored, as they fit no branch: {printable(', '.join(self.unmatched[:most]))}")
        lines += self.overlap.lines(most)
        return [f"  {line}" for line in lines]


def further_findings(verdict: Verdict, most: int) -> list[str]:
    """Return the messages that the summary does not have. Those past `most` are only counted."""
    others = list({it.message: None for it in verdict.findings if it.message not in verdict.summary})
    return others if len(others) <= most else [*others[:most], f"and {plural(len(others) - most, 'more finding')}"]


def with_item_names(verdict: Verdict) -> Verdict:
    """Return the verdict as the application gets it, with the items of plans named and not only numbered.

    Items are content, so the result must reach no span, log, ledger or report.
    """
    judge = verdict._judge_with_item_names.get() if verdict._judge_with_item_names else None
    if judge is None:
        return verdict
    named = judge()
    words = {"summary": named.summary, "findings": named.findings, "instructions": named.instructions}
    return msgspec.structs.replace(verdict, **words, _judge_with_item_names=None)


def describe_overlap(figures: Figures, status: Status | None) -> str:
    peak = f"overlap{f' {status}' if status else ''}: peak {figures.peak}{' (unproven)' if figures.unproven else ''}"
    # The calls of a whole run are seldom all in progress at once, and "0 ms" would read as if none had overlapped.
    if status is None and figures.peak > 1 and not figures.duration_ms:
        return peak
    return (
        f"{peak}, all together for {show_duration(figures.duration_ms * MS)} of {show_duration(figures.group_ms * MS)}"
    )
