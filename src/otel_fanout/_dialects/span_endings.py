"""How a span really ended. Its status alone often does not tell."""

import re
from collections.abc import Mapping

from msgspec.structs import replace
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE

from .. import attributes as wire
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.values import Attributes, attribute_text
from . import shapes, table
from .endings import ending_of_type
from .envelopes import read_result
from .errors import may_hold_error, reports_timeout
from .identity import dialect_of_scope, has_mark, is_unknown_framework
from .payloads import first_recorded
from .table import CANCELLATION, HANDOFF, HANDWRITTEN, PAUSE, Dialect

ENDING_KEYS = frozenset({ERROR_TYPE, wire.REPLAY_ENDED_BY, *table.FAILURES, *table.PAUSES})
_DEFERRED_REQUESTS = re.compile(r'\{"calls": ?\[(\], ?"approvals": ?\[)?\{"tool_name":')
"""How pydantic-ai's `DeferredToolRequests` opens. An agent returns it when calls wait for approval or for a result."""


def with_marked_ending(record: SpanRecord, attributes: Attributes) -> SpanRecord:
    """Apply the attributes that mark a failure, a cancellation, a pause or a handoff."""
    ended_by, error = attributes.get(wire.REPLAY_ENDED_BY), attributes.get(ERROR_TYPE)
    meaning = ending_of_type(error) if error else None
    if PAUSE in (ended_by, meaning) or _has_any(attributes, table.PAUSES):
        return replace(record, paused=True, failed=False)
    if HANDOFF in (ended_by, meaning):
        # A handoff ends an agent's part, but it cuts a tool short.
        return replace(record, failed=record.tool is not None)
    if ended_by == table.BYPASS and not error:
        # A cache can attest its answer. A guard's refusal has no evidence.
        is_unattested = record.evidence.digest is None
        return replace(record, failed=record.failed or is_unattested or _has_any(attributes, table.FAILURES))
    if ended_by or error or _has_any(attributes, table.FAILURES):
        cancelled = CANCELLATION in (ended_by, meaning)
        return replace(record, failed=True, cancelled=cancelled)
    return record


def _has_any(attributes: Attributes, marks: Mapping[str, tuple[str, ...]]) -> bool:
    return any(key in attributes and attribute_text(attributes[key]) in values for key, values in marks.items())


def with_hidden_ending(record: SpanRecord, span: Span, dialect: Dialect) -> SpanRecord:
    """Look for signs that a span which seems to have succeeded did not."""
    attributes = span.attributes
    finished = dialect.finished if record.tool else dialect.finished_agent if record.agent else None
    if dialect.failure and has_mark(attributes, (dialect.failure,)):
        return replace(record, failed=True)
    if finished and finished not in attributes:
        return replace(record, failed=True, cancelled=True)
    if record.agent and _DEFERRED_REQUESTS.match(str(attributes.get(shapes.AGENT_OUTPUT, ""))):
        return replace(record, paused=True)
    if not record.tool and record.branch is None:
        if not record.model and shapes.RESULT in attributes:
            return _with_result(record, span, shapes.RESULT)
        if record.model or record.agent or not dialect.marks:
            return record
    if (key := first_recorded(attributes, shapes.RESULT_KEYS)) is None:
        return _without_a_result(record, span, dialect)
    return record if record.is_plain else _with_result(record, span, key)


def _with_result(record: SpanRecord, span: Span, key: str) -> SpanRecord:
    if isinstance(text := span.attributes[key], str) and not may_hold_error(text):
        return record
    result = read_result(span, key)
    if result.failed:
        return replace(record, failed=True)
    is_error = result.looks_like_error or reports_timeout(result.data, record.tool)
    return replace(record, doubt=record.doubt or "error_result") if is_error else record


def _without_a_result(record: SpanRecord, span: Span, dialect: Dialect) -> SpanRecord:
    is_unknown = is_unknown_framework(span, dialect)
    # A tool that names no operation is known only by its call's id, and nothing is known of how its framework ends it.
    is_unlabelled = dialect is HANDWRITTEN and record.call_id and table.KIND_KEYS.isdisjoint(span.attributes)
    if dialect.hides_endings or is_unknown or is_unlabelled:
        record = replace(record, traits=replace(record.traits, hides_ending=True))
    if _has_not_returned(record, span, dialect) or (is_unknown and record.timing.coarse and _may_be_aborted(span)):
        return replace(record, doubt=record.doubt or "ending_unseen")
    return record


def _has_not_returned(record: SpanRecord, span: Span, dialect: Dialect) -> bool:
    """OpenInference sets the status OK when a call returns. For a tool named like `docs.acall`, it adds the result."""
    if table.OPENINFERENCE_KIND not in span.attributes or table.OPENINFERENCE_INPUT not in span.attributes:
        return False
    return record.traits.alias is not None or (span.unset and span.scope in dialect.scopes)


def _may_be_aborted(span: Span) -> bool:
    """An aborted tool of AI SDK 7 lacks the one attribute that would show its dialect."""
    if table.TOOL_TYPE not in span.attributes or table.CALL_ID not in span.attributes:
        return False
    return shapes.ARGUMENTS in span.attributes or dialect_of_scope(span.scope) is not HANDWRITTEN
