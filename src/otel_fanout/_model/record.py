"""A span record is all that a verdict needs to know of one span. It holds no prompt, argument, result or message.

Records are stored as JSON (see stored_record.py). So a field keeps its name for good, and a new field needs a default.
"""

from collections import deque
from collections.abc import Iterable
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec

from .outcomes import Outcome, Reading

UNREADABLE = -(2**63)
"""Stands in for a source time that could not be read."""
COARSE_ERROR = 10**6 - 1
"""How many nanoseconds a time may be off if its source cuts it to whole milliseconds."""
HIDDEN_NAME = "(span)"
"""A shared ledger stores this in place of the name of a plain span, which may hold a URL or a query."""
HANDOFF_PREFIXES = ("transfer_to_", "transfer_back_to_", "handoff_to_")
"""The name of a handoff's tool is one of these, followed by the name of its agent."""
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
    def is_attested(self) -> bool:
        """Whether the application gave the digest."""
        return self.digest is not None and not self.digest_from_expect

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
    """The outcomes of plans and all errors, by query id. If content is missing, every known outcome is kept."""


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
    backdated: bool = False
    """The span was made after most of its work was done, so a processor has seen no more of it than a file shows."""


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
    handoff: bool = False
    """The span is that of one agent handing the conversation to another."""
    instrumentation: str | None = None
    """On a model call, a tool or an agent: the name of its row in `instrumentations.py`."""


class Merge(_Immutable, frozen=True):
    """The results that a span says it has merged."""

    digests: tuple[str, ...]
    branches: tuple[str, ...] = ()
    """For each digest, the branch that it is said to come from, or an empty string."""


RequestKind = Literal["tool", "output", "handoff", "hosted", "hosted_failed", "unowed"]
"""Who answers a request. `output` is the model's answer in the form of a call, `hosted` is carried out by the
provider, and of `unowed` an integration has said that the framework deals with it."""
ReplyOutcome = Literal["returned", "error", "failed", "unread"]
"""`error`: the content reads as an error. `failed`: the protocol marks it as one. `unread`: the content is hidden."""


class Request(NamedTuple):
    """A tool call that a model asked for."""

    call_id: str | None
    tool: str
    arguments: str | None = None
    """A short digest of the arguments, or None if they are not known."""
    kind: RequestKind = "tool"


class Reply(NamedTuple):
    """The answer to a request, as found in the input of a later call of the model."""

    call_id: str | None
    tool: str | None
    digest: str | None
    """A short digest of the content and of its place in the history."""
    arguments: str | None = None
    """The request's `arguments`, if the history repeats them."""
    outcome: ReplyOutcome = "returned"

    @property
    def is_error(self) -> bool:
        return self.outcome in ("error", "failed")


class ModelCall(_Immutable, frozen=True):
    """What is known of a call of a model."""

    finish: Literal["length", "tool_calls"] | None = None
    """Why the model stopped, where that matters."""
    requests: tuple[Request, ...] | None = None
    """The calls that the model asked for. None if its output was not read."""
    reported: bool = False
    """An integration has listed the requests, and so watches what becomes of them."""
    replies: tuple[Reply, ...] | None = None
    """The newest replies in the model's input. None if the input was not read."""
    history: Literal["whole", "tail", "damaged"] = "whole"
    """With `tail`, a limit has left out the replies before these. With `damaged`, any reply may be lacking."""
    prompt: str | None = None
    """A short digest of the last user message."""
    opening: str | None = None
    """A short digest of the first user message, which tells one conversation from another."""
    instructions: str | None = None
    """A short digest of the system message."""
    merged_requests: int = 0
    """How many further calls the model asked for, which the instrumentation has merged into the `requests`."""

    def restated(self, owed: Iterable[Request]) -> "ModelCall":
        """Return the call with the requests that an integration has listed. Recorded requests keep their places."""
        listed: dict[str, deque[int]] = {}
        unmatched = dict(enumerate(owed))
        for place, request in unmatched.items():
            listed.setdefault(request.tool, deque()).append(place)
        requests = []
        for request in self.requests or ():
            if places := listed.get(request.tool):
                requests.append(request._replace(call_id=unmatched.pop(places.popleft()).call_id, kind="tool"))
            else:
                requests.append(request._replace(kind="unowed") if request.kind == "tool" else request)
        return msgspec.structs.replace(self, requests=(*requests, *unmatched.values()), reported=True)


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
    """What expressions gave on content that may belong to another call, under the places named in `outcomes.py`."""

    check: str | None = None
    """The branch that the span checks."""
    attempt: str | None = None
    """The id that the application gave to this attempt."""
    call_id: str | None = None
    """The id of the request that the span serves."""
    arguments: str | None = None
    """On a tool or an agent: a short digest of its arguments, where the judge may have to compare them."""
    stand_in: bool = False
    """The call has no span. The judge has made this record from a request and its reply."""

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
    def call_name(self) -> str | None:
        return self.tool or self.branch or self.agent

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


BY_START = attrgetter("start", "id")
"""The key that sorts records by their starts, in the same order on every source."""


def attempt_id(given: str | None, span_id: int) -> str:
    """An attempt is known by the id that the application gave it, or else by its span's id."""
    return given or f"{span_id & (2**64 - 1):016x}"
