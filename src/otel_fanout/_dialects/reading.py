"""From a span to its record."""

import re
from collections.abc import Mapping

from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

from .. import attributes as wire
from .._model.record import UNREADABLE, SpanRecord
from .._model.span import Span
from .._model.text import parse_time
from .._model.values import Attributes, attribute_text, read_boolean, read_digest, read_integer, read_list
from ..attributes import BRANCH_ID, EVIDENCE_DIGEST, OUTCOME_VERIFIED, REPLAY_STALLS, REPLAY_THREAD
from . import shapes, table
from .envelopes import read_result
from .events import ending_of
from .identity import MARK_KEYS, SPELLING_KEYS, dialect_of, dialect_of_scope, guess_role, has_mark, read_role
from .outputs import read_finish
from .payloads import first_recorded
from .table import AGENT_NAME, AGENT_OPERATION, HANDWRITTEN, OPERATION, TOOL_NAME, TOOL_OPERATION, Dialect

DOUBTS = ("error_result", "output_truncated", "ending_unseen")
CANCELLATION, EXCEPTION, PAUSE, HANDOFF = table.CANCELLATION, table.EXCEPTION, table.PAUSE, table.HANDOFF

_ENDING_KEYS = frozenset({ERROR_TYPE, wire.REPLAY_ENDED_BY, *table.FAILURES, *table.PAUSES})
_RARE_OWN_KEYS = frozenset(
    {
        wire.ATTEMPT_ID,
        wire.EVIDENCE_OBSERVED_AT,
        wire.CHECK_BRANCH,
        wire.MERGED_DIGESTS,
        wire.REPLAY_CLOCK_OFFSET,
        wire.REPLAY_DOUBT,
        wire.REPLAY_REQUESTS,
        wire.REPLAY_SUPERSTEPS,
        wire.ATTEMPT_REFUSED,
    }
)
_UNUSUAL_KEYS = frozenset(
    {*_ENDING_KEYS, *_RARE_OWN_KEYS, *MARK_KEYS, *SPELLING_KEYS, *table.CALL_ID_KEYS, *shapes.RESULT_KEYS}
) - {OPERATION}

IDENTITY_KEYS = frozenset({BRANCH_ID, TOOL_NAME, *SPELLING_KEYS})
"""A span with none of these is no tool, agent or branch by its attributes."""
LABEL_KEYS = frozenset(
    {
        *IDENTITY_KEYS,
        *_ENDING_KEYS,
        *MARK_KEYS,
        AGENT_NAME,
        table.GRAPH_NODE,
        table.TASK_PATH,
        *(spelling.name for spelling in table.SPELLINGS if spelling.name),
        *(key for dialect in table.DIALECTS for key in (dialect.finished, dialect.finished_agent) if key),
    }
)
"""The attributes of other instrumentations that tell what a span is and how it ended."""
PRESENCE_KEYS = frozenset(spelling.key for spelling in table.SPELLINGS if spelling.values is None) - {
    spelling.name for spelling in table.SPELLINGS
}
"""Those of them whose value is never read, and may be content."""

# Text without these words holds neither an envelope's mark of failure nor an error, and need not be decoded.
_may_hold_error = re.compile("rror|false").search


def read_record(span: Span, wanted: frozenset[str] = frozenset()) -> SpanRecord:
    """`wanted` are the attributes that selectors ask for."""
    name, end, attributes = span.name, span.end, span.attributes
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
    # The above is all that there is to a finished span that the application wrote in the GenAI conventions.
    if (
        end is None
        or span.dropped
        or span.coarse
        or span.client
        or (operation is not None and tool is None and agent is None)
        or not _UNUSUAL_KEYS.isdisjoint(attributes)
        or dialect_of_scope(span.scope) is not HANDWRITTEN
    ):
        _read_rest(record, span)
    return record


def _read_rest(record: SpanRecord, span: Span) -> None:
    attributes = span.attributes
    dialect = dialect_of(span.scope, attributes)
    if not _RARE_OWN_KEYS.isdisjoint(attributes):
        _read_rare(record, attributes)
    _read_identity(record, span, dialect)
    _read_timing(record, span, dialect)
    if not _ENDING_KEYS.isdisjoint(attributes):
        _read_ending(record, attributes)
    if record.model:
        record.finish = read_finish(attributes)
    if record.end is not None and not (record.failed or record.paused):
        _read_hidden_ending(record, span, dialect)


def _read_identity(record: SpanRecord, span: Span, dialect: Dialect) -> None:
    attributes = span.attributes
    if record.tool is None and record.agent is None:
        if not SPELLING_KEYS.isdisjoint(attributes):
            read_role(record, attributes, dialect)
        is_incomplete = record.end is None or span.dropped
        if is_incomplete and not (record.tool or record.agent) and table.KIND_KEYS.isdisjoint(attributes):
            guess_role(record, dialect)
    if record.tool is None:
        return
    if record.tool in table.SYNTHETIC_TOOLS:
        record.tool = None
        return
    record.protocol_call = attributes.get(table.PROTOCOL_METHOD) == table.PROTOCOL_CALL
    if (key := first_recorded(attributes, table.CALL_ID_KEYS)) and attributes[key] not in (table.NO_CALL_ID, "", None):
        record.call_id = str(attributes[key])
    if dialect.plugin_separator:
        record.alias = record.tool.partition(dialect.plugin_separator)[2] or None


def _read_timing(record: SpanRecord, span: Span, dialect: Dialect) -> None:
    early, is_agent = dialect.early, record.agent is not None
    if early != "none":
        record.early = (
            early == "all"
            or is_agent
            or (early == "calls" and record.tool is not None)
            or (early == "clients" and span.client)
        )
    record.client = dialect.exact_models if record.model else span.client and not is_agent
    if span.coarse or dialect.coarse:
        record.coarse = True
    elif span.coarse is None and _is_unknown_framework(span, dialect):
        record.coarse = span.start % 1_000_000 == 0


def _is_unknown_framework(span: Span, dialect: Dialect) -> bool:
    """Many instrumentations share these marks, so without its scope the span may be of any of them."""
    return dialect.marks in table.SHARED_MARKS and span.scope not in dialect.scopes


def _read_rare(record: SpanRecord, attributes: Attributes) -> None:
    get = attributes.get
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
    if (supersteps := get(wire.REPLAY_SUPERSTEPS)) is not None:
        record.supersteps = tuple(map(str, read_list(supersteps)))
    record.refused = read_boolean(get(wire.ATTEMPT_REFUSED)) is True
    record.model = wire.REPLAY_REQUESTS in attributes
    if (doubt := get(wire.REPLAY_DOUBT)) in DOUBTS:
        record.doubt = doubt


def _read_ending(record: SpanRecord, attributes: Attributes) -> None:
    ended_by, error = attributes.get(wire.REPLAY_ENDED_BY), attributes.get(ERROR_TYPE)
    meaning = ending_of(error) if error else None
    if PAUSE in (ended_by, meaning) or _has_any(attributes, table.PAUSES):
        record.paused, record.failed = True, False
    elif HANDOFF in (ended_by, meaning):
        # A handoff ends an agent's part, but it cuts a tool short.
        record.failed = record.tool is not None
    elif ended_by == table.BYPASS and not error:
        # A cache can attest its answer. A guard's refusal has no evidence.
        record.failed = record.failed or record.digest is None or _has_any(attributes, table.FAILURES)
    elif ended_by or error or _has_any(attributes, table.FAILURES):
        record.failed = True
        record.cancelled = ended_by == CANCELLATION or str(error).endswith(table.CANCELLATION_ERRORS)


def _has_any(attributes: Attributes, marks: Mapping[str, tuple[str, ...]]) -> bool:
    return any(key in attributes and attribute_text(attributes[key]) in values for key, values in marks.items())


def _read_hidden_ending(record: SpanRecord, span: Span, dialect: Dialect) -> None:
    """For a span that seems to have succeeded."""
    attributes = span.attributes
    finished = dialect.finished if record.tool else dialect.finished_agent if record.agent else None
    if dialect.failure and has_mark(attributes, (dialect.failure,)):
        record.failed = True
    elif finished and finished not in attributes:
        record.failed = record.cancelled = True
    elif not record.tool and record.branch is None and not record.model and shapes.RESULT in attributes:
        _read_result(record, span, shapes.RESULT)
    elif record.branch is None and not record.tool and (record.model or record.agent or not dialect.marks):
        return
    elif (key := first_recorded(attributes, shapes.RESULT_KEYS)) is None:
        _read_missing_result(record, span, dialect)
    elif not record.is_plain:
        _read_result(record, span, key)


def _read_result(record: SpanRecord, span: Span, key: str) -> None:
    if not isinstance(text := span.attributes[key], str) or _may_hold_error(text):
        result = read_result(span, key)
        record.failed = result.failed
        if result.looks_like_error and not result.failed:
            record.doubt = record.doubt or "error_result"


def _read_missing_result(record: SpanRecord, span: Span, dialect: Dialect) -> None:
    is_unknown = _is_unknown_framework(span, dialect)
    record.hides_ending = dialect.hides_endings or is_unknown
    if _has_not_returned(record, span, dialect) or (is_unknown and record.coarse and _may_be_aborted(span)):
        record.doubt = record.doubt or "ending_unseen"


def _has_not_returned(record: SpanRecord, span: Span, dialect: Dialect) -> bool:
    """OpenInference sets the status OK when a call returns. For a tool named like `docs.acall`, it adds the result."""
    if table.OPENINFERENCE_KIND not in span.attributes or table.OPENINFERENCE_INPUT not in span.attributes:
        return False
    return record.alias is not None or (span.unset and span.scope in dialect.scopes)


def _may_be_aborted(span: Span) -> bool:
    """An aborted tool of AI SDK 7 lacks the one attribute that would show its dialect."""
    if table.TOOL_TYPE not in span.attributes or table.CALL_ID not in span.attributes:
        return False
    return shapes.ARGUMENTS in span.attributes or dialect_of_scope(span.scope) is not HANDWRITTEN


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
    return next((str(resource[key]) for key in table.HOST_KEYS if key in resource), None)


def is_coarse(resource: Attributes) -> bool | None:
    """Whether its SDK cuts times to whole milliseconds, if it names the SDK."""
    return resource[table.LANGUAGE] in table.COARSE_LANGUAGES if table.LANGUAGE in resource else None
