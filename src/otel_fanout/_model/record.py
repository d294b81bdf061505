"""A span record is all that a verdict needs of one span. It holds no prompt, argument, result or message.

Ledgers and the attribute `fanout.replay.running` store records as JSON. So a field keeps its stored name for good, and
a new one needs a default.
"""

from typing import Literal, NamedTuple

import msgspec

UNREADABLE = -(2**63)
"""In place of a source time that could not be read."""

COARSE_ERROR = 10**6 - 1
REQUESTS_SPAN = "requested calls"
"""The name of the span on which an integration lists a model's requests, just after the model's own span."""


class Request(NamedTuple):
    """A tool call that a model asked for."""

    call_id: str | None
    tool: str


class SpanRecord(msgspec.Struct, gc=False, omit_defaults=True, rename={"parent_id": "above"}):
    """Not changed once it has been read. Times are Unix nanoseconds on the run's clock."""

    id: int
    parent_id: int | None
    name: str
    start: int
    end: int | None
    """None while it runs."""
    failed: bool = False
    tool: str | None = None
    agent: str | None = None
    branch: str | None = None
    """The branch that it names outright."""
    digest: str | None = None
    verified: bool | None = None
    host: str | None = None
    thread: int | None = None
    stalls: tuple[int, int, int] | None = None
    """Its event loop's id, and that loop's total stalled time at the span's start and at its end."""
    early: bool = False
    """The span may have been open while its work waited for a turn, so its times alone prove no overlap."""
    paused: bool = False
    cancelled: bool = False
    attempt: str | None = None
    observed: int | None = None
    check: str | None = None
    """The branch that it checks."""
    merged: tuple[str, ...] | None = None
    merged_from: tuple[str, ...] = ()
    """For each merged digest, the branch that it is said to come from, or nothing."""
    inner: bool | None = None
    """On the parent of an inner run: whether that run is complete."""
    offset: int = 0
    """How far its own clock was ahead of the run's."""
    attributes: dict[str, str] | None = None
    """Only those that a selector asks for."""

    unreadable_check: bool = False
    """It has a check whose result is neither true nor false."""
    doubt: str | None = None
    """Why its status is not enough: `error_result`, `output_truncated` or `ending_unseen`."""
    refused: bool = False
    """`allows` turned it down, so it is no call."""
    orphan: bool = False
    """It started without a trace context while the run was open. It can cover nothing."""
    coarse: bool = False
    """Its source cuts times to whole milliseconds."""
    client: bool = False
    """It waits for something outside the process, as an HTTP or model call does."""
    protocol_call: bool = False
    """It carries out the tool call above it, as MCP's `tools/call` does. Its failure is that tool's."""

    evaluated: str | None = None
    """Names the expressions that were run on its arguments and result."""
    key: str | None = None
    """The digest of what its branch's `key` gave."""
    content_missing: bool = False
    """Its branch's `expect` needed arguments or a result that were not to be had."""
    digest_from_expect: bool = False
    """Its digest is that of `expect`, and gives way to one that was attested on another span of the call."""

    model: bool = False
    """It is a call of a model."""
    finish: Literal["length", "tool_calls"] | None = None
    """Why the model stopped, where that matters."""
    requests: tuple[Request, ...] | None = None
    """The calls that the model asked for and that are owed a span. None if its output was not read."""
    call_id: str | None = None
    """On a tool: the id of the request that it serves."""
    supersteps: tuple[str, ...] = ()
    """The tasks of graphs that it ran in, outermost first, each as `superstep/task`."""
    alias: str | None = None
    """Another name that it answers to: `search` for the tool `kit-search`, or the only name of a task."""
    workflow: bool = False
    """Its `agent` names a workflow. Unless it is a branch, evidence from its steps rises through it."""
    hides_ending: bool = False
    """It would look the same if it had been cancelled or paused."""

    wrapper_id: int | None = None
    """On an attempt: the outermost span that was folded into it."""

    @property
    def attempt_id(self) -> str:
        return self.attempt or f"{self.id & (2**64 - 1):016x}"

    def ended_by(self, moment: int) -> bool:
        """On a coarse clock, an end that is less than a millisecond later is not believed to be later."""
        return self.end is not None and self.end - self.coarse * COARSE_ERROR <= moment

    @property
    def is_plain(self) -> bool:
        return not (self.tool or self.agent or self.branch is not None or self.check is not None)

    @property
    def kind(self) -> tuple[object, ...]:
        """Records of one kind fit the same branches."""
        return self.name, self.tool, self.agent, self.branch, self.check, *sorted((self.attributes or {}).items())

    @property
    def is_bad_news(self) -> bool:
        return self.failed or self.verified is False or self.unreadable_check

    @property
    def has_evidence(self) -> bool:
        return (
            self.digest is not None or self.verified is not None or self.observed is not None or self.unreadable_check
        )
