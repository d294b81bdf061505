"""A step is all that a verdict needs of one span. It holds no prompt, argument, result or message."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from .. import attributes as wire
from ..attributes import BRANCH_ID, EVIDENCE_DIGEST, OUTCOME_VERIFIED, REPLAY_STALLS, REPLAY_THREAD
from . import dialects
from .dialects import AGENT_NAME, AGENT_OPERATION, DIALECTS, OPERATION, TOOL_NAME, TOOL_OPERATION, Dialect
from .text import parse_time

ERROR_TYPE = "error.type"
CANCELLATION, EXCEPTION, PAUSE, HANDOFF = dialects.CANCELLATION, dialects.EXCEPTION, dialects.PAUSE, dialects.HANDOFF
UNREADABLE = -(2**63)
"""In place of a source time that could not be read."""

Attributes = Mapping[str, Any]


class Step(msgspec.Struct, gc=False, omit_defaults=True):
    """Not changed once a tally has it. Times are Unix nanoseconds on the run's clock."""

    id: int
    above: int | None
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
    """Its event loop's id, and that loop's total stalled time at the step's start and at its end."""
    early: bool = False
    """Its instrumentation may have opened it before the work began."""
    paused: bool = False
    cancelled: bool = False
    attempt: str | None = None
    observed: int | None = None
    check: str | None = None
    merged: tuple[str, ...] | None = None
    inner: bool | None = None
    """On the parent of an inner run: whether that run is complete."""
    offset: int = 0
    """How far its own clock was ahead of the run's."""
    attributes: dict[str, str] | None = None
    """Only those that a selector asks for."""

    @property
    def attempt_id(self) -> str:
        return self.attempt or f"{self.id & (2**64 - 1):016x}"

    @property
    def is_plain(self) -> bool:
        return not (self.tool or self.agent or self.branch is not None or self.check is not None)

    @property
    def has_evidence(self) -> bool:
        return self.digest is not None or self.verified is not None or self.observed is not None


_RARE = frozenset(
    {
        ERROR_TYPE,
        wire.ATTEMPT_ID,
        wire.EVIDENCE_OBSERVED_AT,
        wire.CHECK_BRANCH,
        wire.MERGED_DIGESTS,
        wire.REPLAY_ENDED_BY,
        wire.REPLAY_CLOCK_OFFSET,
        *(spelling.key for spelling in dialects.SPELLINGS),
    }
)
IDENTITY_KEYS = frozenset({BRANCH_ID, OPERATION, TOOL_NAME, *(spelling.key for spelling in dialects.SPELLINGS)})
"""A span with none of these is no tool, agent or branch by its attributes."""

# A pattern takes several times as long over random hex digits as blanking them out does.
_BLANK_HEX = bytes.maketrans(b"0123456789abcdef", b"0" * 16)
_USUAL = (b"sha256:" + b"0" * 64).translate(_BLANK_HEX)
_is_digest = re.compile("(?:sha256:)?[0-9a-f]{64}|sha512:[0-9a-f]{128}").fullmatch


def read_step(
    id: int,
    above: int | None,
    name: str,
    scope: str,
    start: int,
    end: int | None,
    failed: bool,
    attributes: Attributes,
    wanted: frozenset[str],
    host: str | None = None,
) -> Step:
    """Read a span. This runs once for every span of a run, so the usual span meets few look-ups."""
    if type(start) is not int or type(name) is not str or not (type(end) is int or end is None):
        name, start, end = str(name), int(start), end and int(end)  # the SDK takes anything
    tool = agent = None
    operation = attributes.get(OPERATION)
    if operation == TOOL_OPERATION:
        tool = attributes.get(TOOL_NAME)
        if type(tool) is not str:
            tool = name.removeprefix("execute_tool ")
    elif operation == AGENT_OPERATION:
        agent = attributes.get(AGENT_NAME)
        if type(agent) is not str:
            agent = name.removeprefix("invoke_agent ")
    branch = attributes.get(BRANCH_ID)
    if branch is not None and type(branch) is not str:
        branch = str(branch)
    digest = attributes.get(EVIDENCE_DIGEST)
    if digest is not None:
        try:
            if not (type(digest) is str and "sha256:" in digest and digest.encode().translate(_BLANK_HEX) == _USUAL):
                digest = read_digest(digest)
        except UnicodeError:
            digest = None
    verified = attributes.get(OUTCOME_VERIFIED)
    if verified is not True and verified is not None:
        verified = read_boolean(verified)
    thread = attributes.get(REPLAY_THREAD)
    if thread is not None and type(thread) is not int:
        thread = read_integer(thread)
    step = Step(id, above, name, start, end, failed, tool, agent, branch, digest, verified, host, thread)
    if REPLAY_STALLS in attributes:
        step.stalls = _read_stalls(attributes[REPLAY_STALLS])
    if wanted:
        step.attributes = {key: attribute_text(attributes[key]) for key in attributes.keys() & wanted} or None
    if not _RARE.isdisjoint(attributes):
        _read_rare(step, attributes)
    if end is None and operation is None and not (step.tool or step.agent):
        _guess_by_name(step, scope)
    if scope in DIALECTS:
        _read_dialect(step, attributes, DIALECTS[scope])
    return step


def _read_rare(step: Step, attributes: Attributes) -> None:
    get = attributes.get
    if not (step.tool or step.agent):
        for key, value, role, name_key in dialects.SPELLINGS:
            if get(key) == value and (name := get(name_key) if name_key else step.name):
                setattr(step, role, str(name))
                break
    for field, key in (("attempt", wire.ATTEMPT_ID), ("check", wire.CHECK_BRANCH)):
        if (text := get(key)) is not None:
            setattr(step, field, str(text))
    if (merged := get(wire.MERGED_DIGESTS)) is not None:
        # One that is no digest stays in the list, where it matches no result.
        step.merged = tuple(read_digest(each) or "" for each in read_list(merged))
    if (observed := get(wire.EVIDENCE_OBSERVED_AT)) is not None:
        step.observed = _read_source_time(observed)
    if offset := read_integer(get(wire.REPLAY_CLOCK_OFFSET)):
        step.offset = offset
        step.start -= offset
        if step.end is not None:
            step.end -= offset
        if step.observed is not None and step.observed != UNREADABLE:
            step.observed -= offset
    ended_by, error = get(wire.REPLAY_ENDED_BY), get(ERROR_TYPE)
    if ended_by == PAUSE or (error and ending_of(error) == PAUSE):
        step.paused, step.failed = True, False
    elif ended_by == dialects.BYPASS and not error:
        # A cache can attest its answer. A guard's refusal has no evidence.
        step.failed = step.failed or step.digest is None
    elif ended_by or error:
        step.failed = True
        step.cancelled = ended_by == CANCELLATION or str(error).endswith("CancelledError")


def _guess_by_name(step: Step, scope: str) -> None:
    """Several instrumentations set a span's attributes only at its end."""
    operation, _, name = step.name.partition(" ")
    if operation == TOOL_OPERATION:
        step.tool = name or None
    elif operation == AGENT_OPERATION:
        step.agent = name or None
    elif DIALECTS.get(scope, dialects.PLAIN).bare_names:
        step.tool = step.agent = step.name


def _read_dialect(step: Step, attributes: Attributes, dialect: Dialect) -> None:
    if step.tool in dialects.SYNTHETIC_TOOLS:
        step.tool = None
    if dialect.agent_mark and step.is_plain:
        key, text = dialect.agent_mark
        if text.format(step.name) in str(attributes.get(key)):
            step.agent = step.name
    step.early = dialect.early_tools or (dialect.early_agents and step.agent is not None)
    if step.end is None or step.paused:
        return
    if dialect.pause and any(attributes.get(key) == value for key, value in dialect.pause):
        step.paused, step.failed, step.cancelled = True, False, False
    elif step.failed:
        # A handoff ends an agent's part, but it cuts a tool short.
        if not step.tool and HANDOFF in (attributes.get(wire.REPLAY_ENDED_BY), ending_of(attributes.get(ERROR_TYPE))):
            step.failed = False
    elif dialect.failure and any(attributes.get(key) == value for key, value in dialect.failure):
        step.failed = True
    elif step.tool and dialect.finished and dialect.finished not in attributes:
        step.failed = step.cancelled = True


def ending_of(exception_type: object) -> str | None:
    """What an exception means, if it is one that a framework uses as control flow."""
    return dialects.CONTROL_FLOW.get(str(exception_type).rpartition(".")[2])


def ended_by_events(exceptions: Iterable[Attributes], failed: bool) -> str | None:
    """How a span ended, as far as the attributes of its exception events tell."""
    ended_by = None
    for exception in exceptions:
        kind = exception.get("exception.type")
        if (ending := ending_of(kind)) == PAUSE:
            ended_by = PAUSE
        elif failed or read_boolean(exception.get("exception.escaped")):
            ended_by = ending or (CANCELLATION if str(kind).endswith("CancelledError") else EXCEPTION)
    return ended_by


def read_digest(value: object) -> str | None:
    if not isinstance(value, str) or not _is_digest(text := value.lower()):
        return None
    return text if ":" in text else f"sha256:{text}"


def read_boolean(value: object) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def read_integer(value: object) -> int | None:
    """Also from text, as is every value that passed through Zipkin."""
    if isinstance(value, str) and re.fullmatch("-?[0-9]{1,19}", value):
        value = int(value)
    return value if type(value) is int and abs(value) < 2**63 else None


def read_list(value: object) -> list[Any]:
    """Also from JSON text, which is how Jaeger and Zipkin hold a list."""
    if isinstance(value, str) and value.startswith("["):
        try:
            return list(json.loads(value))
        except (ValueError, RecursionError):
            return [value]
    return list(value) if isinstance(value, list | tuple) else [value]


def _read_source_time(value: object) -> int:
    if (nanos := read_integer(value)) is not None:
        return nanos
    try:
        nanos = parse_time(str(value))
    except ValueError:
        return UNREADABLE
    return max(min(nanos, 2**63 - 1), UNREADABLE + 1)


def _read_stalls(value: object) -> tuple[int, int, int] | None:
    numbers = [number for number in map(read_integer, read_list(value)) if number is not None]
    return (numbers[0], numbers[1], numbers[2]) if len(numbers) == 3 else None


def attribute_text(value: object) -> str:
    """Selectors compare values as text, since some backends keep nothing else."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def host_of(resource: Attributes) -> str | None:
    return next((str(resource[key]) for key in dialects.HOST_KEYS if key in resource), None)
