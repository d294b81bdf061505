"""A span record is all that a verdict needs to know of one span. It holds no prompt, argument, result or message.

Records are stored as JSON (see stored_record.py). So a field keeps its name for good, and a new field needs a default.
"""

from typing import Literal, NamedTuple

import msgspec

from .outcomes import Outcome, Reading

UNREADABLE = -(2**63)
"""Stands in for a source time that could not be read."""
COARSE_ERROR = 10**6 - 1
"""How many nanoseconds a time may be off if its source cuts it to whole milliseconds."""
REQUESTS_SPAN = "requested calls"
"""The name of the span on which an integration lists a model's requests, just after the model's own span."""


class _Immutable(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    pass


class Evidence(_Immutable, frozen=True):
    """What a span says of its result."""

    digest: str | None = None
    verified: bool | None = None
    """Whether the result passed its check, or None if it has none."""
    observed: int | None = None
    """When the source had the result."""
    unreadable_check: bool = False
    """The span has a check whose result is neither true nor false."""
    digest_from_expect: bool = False
    """The digest was made for `expect`, so a digest that was attested on another span of the call replaces it."""

    @property
    def exists(self) -> bool:
        return (
            self.digest is not None or self.verified is not None or self.observed is not None or self.unreadable_check
        )


class Evaluation(_Immutable, frozen=True):
    """What a branch's expressions made of the span's arguments and result. The result of `expect` is in `Evidence`."""

    name: str | None = None
    """Identifies the expressions that were run, or is None if none were."""
    key: str | None = None
    """The digest of the value of the branch's `key`."""
    content_missing: bool = False
    """An expression needed arguments or a result that were not available, or was refused for a limit."""
    outcomes: dict[str, Outcome] | None = None
    """By the ids of their queries: the outcomes of plans, those that are errors and, if content is missing, all."""


class Timing(_Immutable, frozen=True):
    """Where a span ran, and how far its times can be trusted."""

    host: str | None = None
    thread: int | None = None
    stalls: tuple[int, int, int] | None = None
    """The id of the span's event loop, and that loop's total stalled time at the span's start and at its end."""
    may_be_queued: bool = False
    """The span may have been open while its work waited for a turn, so its times alone prove no overlap."""
    coarse: bool = False
    """The span's source cuts times to whole milliseconds."""
    client: bool = False
    """The span waits for something outside the process, as an HTTP or model call does."""
    offset: int = 0
    """How far the span's own clock was ahead of the run's clock."""
    supersteps: tuple[str, ...] = ()
    """The tasks of graphs that the span ran in, outermost first, each as `superstep/task`."""


class Traits(_Immutable, frozen=True):
    """What is peculiar to the way in which an instrumentation records this kind of span."""

    alias: str | None = None
    """Another name that the span answers to: `search` for the tool `kit-search`, or the only name of a task."""
    workflow: bool = False
    """The record's `agent` names a workflow. Unless that is a branch, evidence from its steps rises through it."""
    protocol_call: bool = False
    """The span carries out the tool call above it, as MCP's `tools/call` does. If it fails, that tool has failed."""
    hides_ending: bool = False
    """The span would look the same if it had been cancelled or paused."""


class Merge(_Immutable, frozen=True):
    """The results that a span says it has merged."""

    digests: tuple[str, ...]
    branches: tuple[str, ...] = ()
    """For each digest, the branch that it is said to come from, or an empty string."""


class Request(NamedTuple):
    """A tool call that a model asked for."""

    call_id: str | None
    tool: str


class ModelCall(_Immutable, frozen=True):
    """What is known of a call of a model."""

    finish: Literal["length", "tool_calls"] | None = None
    """Why the model stopped, where that matters."""
    requests: tuple[Request, ...] | None = None
    """The calls that the model asked for and that are owed a span. None if its output was not read."""


# Most records share these, which saves memory and keeps them out of the stored JSON.
NO_EVIDENCE, NOT_EVALUATED, PLAIN_TIMING, NO_TRAITS = Evidence(), Evaluation(), Timing(), Traits()


class SpanRecord(_Immutable, frozen=True):
    """Times are Unix nanoseconds on the run's clock."""

    id: int
    parent_id: int | None
    name: str
    start: int
    end: int | None
    """None while the span runs."""
    failed: bool = False
    tool: str | None = None
    agent: str | None = None
    branch: str | None = None
    """The branch that the span names outright."""
    evidence: Evidence = NO_EVIDENCE
    timing: Timing = PLAIN_TIMING
    attributes: dict[str, str] | None = None
    """Only the attributes that a selector asks for."""
    evaluation: Evaluation = NOT_EVALUATED
    traits: Traits = NO_TRAITS
    model: ModelCall | None = None
    """None unless the span is a call of a model."""
    merge: Merge | None = None
    readings: dict[str, Reading] | None = None
    """By their place: what expressions gave on content that may belong to another call, as a model's messages do."""

    check: str | None = None
    """The branch that the span checks."""
    attempt: str | None = None
    """The id that the application gave to this attempt."""
    call_id: str | None = None
    """On a tool: the id of the request that it serves."""

    paused: bool = False
    cancelled: bool = False
    refused: bool = False
    """`allows` turned the call down, so it is no call."""
    doubt: str | None = None
    """Why the span's status does not prove success: `error_result`, `output_truncated` or `ending_unseen`."""

    inner: bool | None = None
    """On the parent of an inner run: whether that run is complete."""
    orphan: bool = False
    """The span started without a trace context while the run was open. It can cover nothing."""
    wrapper_id: int | None = None
    """On an attempt: the outermost span that was folded into it."""

    @property
    def attempt_id(self) -> str:
        return attempt_id(self.attempt, self.id)

    @property
    def span_id(self) -> int:
        """The id that its span has in a backend. A record's own `id` may have been changed to keep it unique."""
        return abs(self.id) & (2**64 - 1)

    def ended_by(self, moment: int) -> bool:
        """On a coarse clock, an end that is less than a millisecond later is not believed to be later."""
        return self.end is not None and self.end - self.timing.coarse * COARSE_ERROR <= moment

    @property
    def is_plain(self) -> bool:
        """Whether the span is no tool, agent, branch or check."""
        return not (self.tool or self.agent or self.branch is not None or self.check is not None)

    @property
    def kind(self) -> tuple[object, ...]:
        """Records of one kind fit the same branches."""
        return self.name, self.tool, self.agent, self.branch, self.check, *sorted((self.attributes or {}).items())

    @property
    def has_failure(self) -> bool:
        """Whether the span failed, or has a check that did not pass."""
        return self.failed or self.evidence.verified is False or self.evidence.unreadable_check

    @property
    def has_evidence(self) -> bool:
        return self.evidence is not NO_EVIDENCE and self.evidence.exists

    @property
    def requests(self) -> tuple[Request, ...] | None:
        """The calls that a model's span asked for. None for any other span, or if the output was not read."""
        return self.model.requests if self.model else None


def attempt_id(given: str | None, span_id: int) -> str:
    """An attempt is known by the id that the application gave it, or else by its span's id."""
    return given or f"{span_id & (2**64 - 1):016x}"
