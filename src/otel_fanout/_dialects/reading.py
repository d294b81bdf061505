"""From a span to its record."""

from .. import attributes as wire
from .._model.record import UNREADABLE, SpanRecord
from .._model.span import Span
from .._model.text import parse_time
from .._model.values import Attributes, attribute_text, read_boolean, read_digest, read_integer, read_list
from ..attributes import BRANCH_ID, EVIDENCE_DIGEST, OUTCOME_VERIFIED, REPLAY_STALLS, REPLAY_THREAD
from . import table as dialects
from .events import ending_of
from .table import AGENT_NAME, AGENT_OPERATION, DIALECTS, OPERATION, TOOL_NAME, TOOL_OPERATION, Dialect

ERROR_TYPE = "error.type"
DOUBTS = ("error_result", "output_truncated", "ending_unseen")
CANCELLATION, EXCEPTION, PAUSE, HANDOFF = dialects.CANCELLATION, dialects.EXCEPTION, dialects.PAUSE, dialects.HANDOFF
_RARE = frozenset(
    {
        ERROR_TYPE,
        wire.ATTEMPT_ID,
        wire.EVIDENCE_OBSERVED_AT,
        wire.CHECK_BRANCH,
        wire.MERGED_DIGESTS,
        wire.REPLAY_ENDED_BY,
        wire.REPLAY_CLOCK_OFFSET,
        wire.REPLAY_DOUBT,
        wire.ATTEMPT_REFUSED,
        *(spelling.key for spelling in dialects.SPELLINGS),
    }
)
IDENTITY_KEYS = frozenset({BRANCH_ID, OPERATION, TOOL_NAME, *(spelling.key for spelling in dialects.SPELLINGS)})
"""A span with none of these is no tool, agent or branch by its attributes."""


def read_record(span: Span, wanted: frozenset[str] = frozenset()) -> SpanRecord:
    """`wanted` are the attributes that selectors ask for."""
    name, scope, end, attributes = span.name, span.scope, span.end, span.attributes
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
        digest = read_digest(digest)
    verified = attributes.get(OUTCOME_VERIFIED)
    if verified is not True and verified is not None:
        verified = read_boolean(verified)
    thread = attributes.get(REPLAY_THREAD)
    if thread is not None and type(thread) is not int:
        thread = read_integer(thread)
    host = str(attributes[wire.REPLAY_HOST]) if wire.REPLAY_HOST in attributes else span.host
    record = SpanRecord(
        span.id, span.parent_id, name, span.start, end, span.failed, tool, agent, branch, digest, verified, host, thread
    )
    record.unreadable_check = verified is None and OUTCOME_VERIFIED in attributes
    if REPLAY_STALLS in attributes:
        record.stalls = _read_stalls(attributes[REPLAY_STALLS])
    if wanted:
        record.attributes = {key: attribute_text(attributes[key]) for key in attributes.keys() & wanted} or None
    if not _RARE.isdisjoint(attributes):
        _read_rare(record, attributes)
    if end is None and operation is None and not (record.tool or record.agent):
        _guess_by_name(record, scope)
    if scope in DIALECTS:
        _read_dialect(record, attributes, DIALECTS[scope])
    return record


def _read_rare(record: SpanRecord, attributes: Attributes) -> None:
    get = attributes.get
    if not (record.tool or record.agent):
        for key, value, role, name_key in dialects.SPELLINGS:
            if get(key) == value and (name := get(name_key) if name_key else record.name):
                setattr(record, role, str(name))
                break
    for field, key in (("attempt", wire.ATTEMPT_ID), ("check", wire.CHECK_BRANCH)):
        if (text := get(key)) is not None:
            setattr(record, field, str(text))
    if (merged := get(wire.MERGED_DIGESTS)) is not None:
        # One that is no digest stays in the list, where it matches no result.
        record.merged = tuple(read_digest(each) or "" for each in read_list(merged))
    if (observed := get(wire.EVIDENCE_OBSERVED_AT)) is not None:
        record.observed = _read_source_time(observed)
    if offset := read_integer(get(wire.REPLAY_CLOCK_OFFSET)):
        record.offset = offset
        record.start -= offset
        if record.end is not None:
            record.end -= offset
        if record.observed is not None and record.observed != UNREADABLE:
            record.observed -= offset
    record.refused = read_boolean(get(wire.ATTEMPT_REFUSED)) is True
    if (doubt := get(wire.REPLAY_DOUBT)) in DOUBTS:
        record.doubt = doubt
    ended_by, error = get(wire.REPLAY_ENDED_BY), get(ERROR_TYPE)
    if ended_by == PAUSE or (error and ending_of(error) == PAUSE):
        record.paused, record.failed = True, False
    elif ended_by == dialects.BYPASS and not error:
        # A cache can attest its answer. A guard's refusal has no evidence.
        record.failed = record.failed or record.digest is None
    elif ended_by or error:
        record.failed = True
        record.cancelled = ended_by == CANCELLATION or str(error).endswith("CancelledError")


def _guess_by_name(record: SpanRecord, scope: str) -> None:
    """Several instrumentations set a span's attributes only at its end."""
    operation, _, name = record.name.partition(" ")
    if operation == TOOL_OPERATION:
        record.tool = name or None
    elif operation == AGENT_OPERATION:
        record.agent = name or None
    elif DIALECTS.get(scope, dialects.PLAIN).bare_names:
        record.tool = record.agent = record.name


def _read_dialect(record: SpanRecord, attributes: Attributes, dialect: Dialect) -> None:
    if record.tool in dialects.SYNTHETIC_TOOLS:
        record.tool = None
    if dialect.agent_mark and record.is_plain:
        key, text = dialect.agent_mark
        if text.format(record.name) in str(attributes.get(key)):
            record.agent = record.name
    record.early = dialect.early_tools or (dialect.early_agents and record.agent is not None)
    if record.end is None or record.paused:
        return
    if dialect.pause and any(attributes.get(key) == value for key, value in dialect.pause):
        record.paused, record.failed, record.cancelled = True, False, False
    elif record.failed:
        # A handoff ends an agent's part, but it cuts a tool short.
        if not record.tool and HANDOFF in (attributes.get(wire.REPLAY_ENDED_BY), ending_of(attributes.get(ERROR_TYPE))):
            record.failed = False
    elif dialect.failure and any(attributes.get(key) == value for key, value in dialect.failure):
        record.failed = True
    elif record.tool and dialect.finished and dialect.finished not in attributes:
        record.failed = record.cancelled = True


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


def host_of(resource: Attributes) -> str | None:
    return next((str(resource[key]) for key in dialects.HOST_KEYS if key in resource), None)
