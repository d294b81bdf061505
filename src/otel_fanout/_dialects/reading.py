"""Makes the record of a span: what it is, when and where it ran, and what evidence it carries.

`identity.py` tells its role, and `span_endings.py` how it ended.
"""

from msgspec.structs import replace

from .. import attributes as wire
from .._model.record import NO_EVIDENCE, PLAIN_TIMING, UNREADABLE, Evidence, Merge, ModelCall, SpanRecord, Timing
from .._model.span import Span
from .._model.text import parse_time
from .._model.values import Attributes, attribute_text, read_boolean, read_digest, read_integer, read_list
from ..attributes import BRANCH_ID, EVIDENCE_DIGEST, OUTCOME_VERIFIED, REPLAY_STALLS, REPLAY_THREAD
from . import shapes, table
from .identity import (
    INSTRUMENTATION_KEYS,
    MARK_KEYS,
    SPELLING_KEYS,
    dialect_of,
    dialect_of_scope,
    instrumentation_of,
    is_unknown_framework,
    with_guessed_role,
    with_role,
)
from .messages import call_id_text
from .outputs import read_finish
from .payloads import first_recorded
from .span_endings import ENDING_KEYS, with_hidden_ending, with_marked_ending
from .table import AGENT_NAME, AGENT_OPERATION, HANDWRITTEN, OPERATION, TOOL_NAME, TOOL_OPERATION, Dialect

DOUBTS = ("error_result", "output_truncated", "ending_unseen")

_RARE_OWN_KEYS = frozenset(
    {
        wire.ATTEMPT_ID,
        wire.EVIDENCE_OBSERVED_AT,
        wire.CHECK_BRANCH,
        wire.MERGED_DIGESTS,
        wire.REPLAY_BACKDATED,
        wire.REPLAY_CLOCK_OFFSET,
        wire.REPLAY_DOUBT,
        wire.REPLAY_REQUESTS,
        wire.REPLAY_SUPERSTEPS,
        wire.ATTEMPT_REFUSED,
    }
)
_UNUSUAL_KEYS = frozenset(
    {*ENDING_KEYS, *_RARE_OWN_KEYS, *MARK_KEYS, *SPELLING_KEYS, *table.CALL_ID_KEYS, *shapes.RESULT_KEYS}
) - {OPERATION}

IDENTITY_KEYS = frozenset({BRANCH_ID, TOOL_NAME, *SPELLING_KEYS})
"""A span with none of these is no tool, agent or branch by its attributes."""
_LABELS = frozenset(
    {
        *IDENTITY_KEYS,
        *ENDING_KEYS,
        *MARK_KEYS,
        AGENT_NAME,
        table.GRAPH_NODE,
        table.TASK_PATH,
        *(spelling.name for spelling in table.SPELLINGS if spelling.name),
        *(
            key
            for dialect in table.DIALECTS
            for key in (dialect.finished, dialect.finished_agent, dialect.event_key)
            if key
        ),
    }
)
LABEL_KEYS = _LABELS | INSTRUMENTATION_KEYS
"""The attributes of other instrumentations that tell what a span is and how it ended."""
PRESENCE_KEYS = (
    frozenset(spelling.key for spelling in table.SPELLINGS if spelling.values is None)
    - {spelling.name for spelling in table.SPELLINGS}
    | (INSTRUMENTATION_KEYS - _LABELS)
    | {dialect.event_key for dialect in table.DIALECTS if dialect.event_key}
)
"""The label attributes that count only by being present. Their values may be content."""


def read_record(span: Span, wanted: frozenset[str] = frozenset()) -> SpanRecord:
    """Return the span's record. `wanted` are the attributes that the manifest's selectors ask for."""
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
    selected = {key: attribute_text(attributes[key]) for key in attributes.keys() & wanted} or None if wanted else None
    evidence, timing = _read_evidence(attributes), _read_place(span)
    record = SpanRecord(
        span.id, span.parent_id, name, span.start, end, span.failed, tool, agent, branch, evidence, timing, selected
    )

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
        return _with_what_dialects_add(record, span)
    return record


def _read_evidence(attributes: Attributes) -> Evidence:
    digest, verified = attributes.get(EVIDENCE_DIGEST), attributes.get(OUTCOME_VERIFIED)
    if digest is None and OUTCOME_VERIFIED not in attributes:
        return NO_EVIDENCE
    if verified is not True:
        verified = read_boolean(verified)
    return Evidence(read_digest(digest), verified, None, verified is None and OUTCOME_VERIFIED in attributes)


def _read_place(span: Span) -> Timing:
    """Return the host, the thread and the event loop on which the span ran."""
    attributes = span.attributes
    host = str(attributes[wire.REPLAY_HOST]) if wire.REPLAY_HOST in attributes else span.host
    thread = read_integer(attributes[REPLAY_THREAD]) if REPLAY_THREAD in attributes else None
    stalls = _read_stalls(attributes[REPLAY_STALLS]) if REPLAY_STALLS in attributes else None
    return PLAIN_TIMING if host is None and thread is None and stalls is None else Timing(host, thread, stalls)


def _with_what_dialects_add(record: SpanRecord, span: Span) -> SpanRecord:
    attributes = span.attributes
    dialect = dialect_of(span.scope, attributes)
    if not _RARE_OWN_KEYS.isdisjoint(attributes):
        record = _with_rare_attributes(record, attributes)
    record = _with_timing(_with_identity(record, span, dialect), span, dialect)
    if not ENDING_KEYS.isdisjoint(attributes):
        record = with_marked_ending(record, attributes)
    if record.model and (finish := read_finish(attributes)):
        record = replace(record, model=ModelCall(finish))
    if record.end is None or record.failed or record.paused:
        return record
    return with_hidden_ending(record, span, dialect)


def _with_identity(record: SpanRecord, span: Span, dialect: Dialect) -> SpanRecord:
    attributes = span.attributes
    if record.tool is None and record.agent is None:
        if not SPELLING_KEYS.isdisjoint(attributes):
            record = with_role(record, attributes, dialect)
        is_incomplete = record.end is None or span.dropped
        if is_incomplete and not (record.tool or record.agent) and table.KIND_KEYS.isdisjoint(attributes):
            record = with_guessed_role(record, dialect)
    is_call = record.model or record.tool or record.agent
    if is_call and (instrumentation := instrumentation_of(span.scope, attributes)):
        record = replace(record, traits=replace(record.traits, instrumentation=instrumentation))
    if (tool := record.tool) is None:
        has_call_id = table.CALL_ID in attributes and not record.model
        return replace(record, call_id=_call_id(attributes[table.CALL_ID])) if has_call_id else record
    if tool in table.SYNTHETIC_TOOLS:
        return replace(record, tool=None)
    traits = record.traits
    if attributes.get(table.PROTOCOL_METHOD) == table.PROTOCOL_CALL:
        traits = replace(traits, protocol_call=True)
    if dialect.plugin_separator:
        traits = replace(traits, alias=tool.partition(dialect.plugin_separator)[2] or None)
    key = first_recorded(attributes, table.CALL_ID_KEYS)
    return replace(record, traits=traits, call_id=key and _call_id(attributes[key]))


def _call_id(value: object) -> str | None:
    return None if value == table.NO_CALL_ID else call_id_text(value)


def _with_timing(record: SpanRecord, span: Span, dialect: Dialect) -> SpanRecord:
    which, is_agent = dialect.may_be_queued, record.agent is not None
    may_be_queued = which != "none" and (
        which == "all"
        or is_agent
        or (which == "calls" and record.tool is not None)
        or (which == "clients" and span.client)
    )
    client = dialect.exact_models if record.model else span.client and not is_agent
    coarse = bool(span.coarse or dialect.coarse)
    if not coarse and span.coarse is None and is_unknown_framework(span, dialect):
        coarse = span.start % 1_000_000 == 0
    if not (may_be_queued or client or coarse):
        return record
    return replace(record, timing=replace(record.timing, may_be_queued=may_be_queued, client=client, coarse=coarse))


def _with_rare_attributes(record: SpanRecord, attributes: Attributes) -> SpanRecord:
    """Add those of otel-fanout's own attributes that few spans have."""
    get, evidence, timing = attributes.get, record.evidence, record.timing
    offset = read_integer(get(wire.REPLAY_CLOCK_OFFSET)) or 0
    if (observed := get(wire.EVIDENCE_OBSERVED_AT)) is not None:
        observed = _read_source_time(observed)
        evidence = replace(evidence, observed=observed if observed == UNREADABLE else observed - offset)
    if (supersteps := _texts(get(wire.REPLAY_SUPERSTEPS))) or offset:
        timing = replace(timing, offset=offset, supersteps=supersteps)
    if wire.REPLAY_BACKDATED in attributes:
        timing = replace(timing, backdated=True)
    attempt, check, doubt = get(wire.ATTEMPT_ID), get(wire.CHECK_BRANCH), get(wire.REPLAY_DOUBT)
    return replace(
        record,
        start=record.start - offset,
        end=None if record.end is None else record.end - offset,
        evidence=evidence,
        timing=timing,
        model=ModelCall() if wire.REPLAY_REQUESTS in attributes else None,
        merge=_read_merge(attributes),
        attempt=None if attempt is None else str(attempt),
        check=None if check is None else str(check),
        refused=read_boolean(get(wire.ATTEMPT_REFUSED)) is True,
        doubt=doubt if doubt in DOUBTS else None,
    )


def _read_merge(attributes: Attributes) -> Merge | None:
    if (merged := attributes.get(wire.MERGED_DIGESTS)) is None:
        return None
    # A value that is no digest stays in the list, where it matches no result.
    digests = tuple(read_digest(each) or "" for each in read_list(merged))
    return Merge(digests, _texts(attributes.get(wire.MERGED_BRANCHES)))


def _texts(value: object) -> tuple[str, ...]:
    return () if value is None else tuple(map(str, read_list(value)))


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
