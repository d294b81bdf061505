"""Which instrumentation wrote a span, and whether it stands for a tool, an agent, a task or a model call."""

import re
from functools import lru_cache

from msgspec.structs import replace

from .._model.instrumentations import INSTRUMENTATIONS
from .._model.record import ModelCall, SpanRecord
from .._model.span import Span
from .._model.values import Attributes
from . import table
from .message_shapes import METADATA
from .table import DIALECTS, Dialect, Mark, Role

_BY_SCOPE = {scope: dialect for dialect in DIALECTS for scope in dialect.scopes}
MARK_KEYS = frozenset(key for dialect in DIALECTS for key, _ in dialect.marks)
_PLACE_OF = {mark: place for place, dialect in reversed(list(enumerate(DIALECTS))) for mark in dialect.marks}
"""For each mark, the index of the first dialect that has it."""
INSTRUMENTATION_KEYS = frozenset(mark for each in INSTRUMENTATIONS for mark in each.marks)
SPELLING_KEYS = frozenset(spelling.key for spelling in table.SPELLINGS)


@lru_cache(maxsize=1024)
def dialect_of_scope(scope: str) -> Dialect:
    if scope in _BY_SCOPE:
        return _BY_SCOPE[scope]
    if scope.startswith(table.LIBRARY_SCOPES):
        return table.WRONG_SCOPE
    return table.HANDWRITTEN if scope else table.NO_SCOPE


def dialect_of(scope: str, attributes: Attributes) -> Dialect:
    """Attributes count for more than the scope, which some exports lose or mix up."""
    named = dialect_of_scope(scope)
    if has_mark(attributes, named.marks):
        return named
    places = []
    for key in MARK_KEYS.intersection(attributes):
        for mark in ((key, None), (key, attributes[key])) if isinstance(attributes[key], str) else ((key, None),):
            if mark in _PLACE_OF:
                places.append(_PLACE_OF[mark])
    return DIALECTS[min(places)] if places else named


def is_unknown_framework(span: Span, dialect: Dialect) -> bool:
    """Whether the span has only marks that many instrumentations share, and no scope that tells them apart."""
    return dialect.marks in table.SHARED_MARKS and span.scope not in dialect.scopes


def has_mark(attributes: Attributes, marks: tuple[Mark, ...]) -> bool:
    for key, value in marks:  # noqa: SIM110 (a generator would cost more than the test)
        if key in attributes and (value is None or attributes[key] == value):
            return True
    return False


def with_role(record: SpanRecord, attributes: Attributes, dialect: Dialect) -> SpanRecord:
    """Find the role of a span whose operation is neither `execute_tool` nor `invoke_agent`."""
    # Backends label the creation of an agent as an agent.
    if isinstance(operation := attributes.get(table.OPERATION), str) and operation in table.SETUP_OPERATIONS:
        return record
    if dialect.event_key in attributes:
        return record
    for key, values, role, name_key, span_name in _spellings_with(SPELLING_KEYS.intersection(attributes)):
        if (values is not None and attributes[key] not in values) or not record.name.endswith(span_name):
            continue
        if name_key is None:
            is_lookalike = _is_lookalike(record.name, role, attributes, dialect)
            return _named_by_its_span(record, "task" if is_lookalike else role)
        if (name := attributes.get(name_key)) and (role != "task" or _is_own_task(str(name), attributes)):
            return _in_role(record, role, str(name))
    if dialect.agent_metadata and _has_metadata(attributes, dialect.agent_metadata, record.name):
        return replace(record, agent=record.name)
    return record


def _is_lookalike(name: str, role: Role, attributes: Attributes, dialect: Dialect) -> bool:
    if role not in table.LOOKALIKES or not table.LOOKALIKES[role].fullmatch(name):
        return False
    key = dialect.agent_metadata
    return role != "agent" or (key is not None and not _has_metadata(attributes, key, name))


def instrumentation_of(scope: str, attributes: Attributes) -> str | None:
    """Return the name of the span's row in `instrumentations.py`."""
    if (name := _instrumentation_of_scope(scope)) or INSTRUMENTATION_KEYS.isdisjoint(attributes):
        return name
    return next(each.name for each in INSTRUMENTATIONS if any(mark in attributes for mark in each.marks))


@lru_cache(maxsize=1024)
def _instrumentation_of_scope(scope: str) -> str | None:
    fitting = [
        (len(start), each.name)
        for each in INSTRUMENTATIONS
        for start in each.scopes
        if re.match(rf"{re.escape(start)}\b", scope)
    ]
    return max(fitting)[1] if fitting else None


@lru_cache(maxsize=1024)
def _spellings_with(keys: frozenset[str]) -> tuple[table.Spelling, ...]:
    return tuple(spelling for spelling in table.SPELLINGS if spelling.key in keys)


def _has_metadata(attributes: Attributes, key: str, value: str) -> bool:
    if METADATA not in attributes:
        # Phoenix makes an attribute of each key.
        return attributes.get(f"{METADATA}.{key}") == value
    text = str(attributes[METADATA])
    return f'"{key}": "{value}"' in text or f'"{key}":"{value}"' in text


def with_guessed_role(record: SpanRecord, dialect: Dialect) -> SpanRecord:
    """Go by the name of a span whose attributes come only at its end, or were dropped."""
    first_word, _, name = record.name.partition(" ")
    if name and first_word in table.NAME_PREFIXES:
        return _in_role(record, table.NAME_PREFIXES[first_word], name)
    return replace(record, tool=record.name, agent=record.name) if dialect.bare_names else record


def _is_own_task(name: str, attributes: Attributes) -> bool:
    """Inside a graph's node, Traceloop calls each runnable a task, also one that repeats a sub-agent's span."""
    node = attributes.get(table.GRAPH_NODE)
    return node is None or (node == name and str(attributes.get(table.TASK_PATH)).rpartition(".")[2] != name)


def _named_by_its_span(record: SpanRecord, role: Role) -> SpanRecord:
    if role == "model" or not (found := table.DECORATED_NAME.fullmatch(record.name)):
        return _in_role(record, role, record.name)
    record = _in_role(record, role, found[found.lastindex or 0])
    return replace(record, traits=replace(record.traits, alias=record.name))


def _in_role(record: SpanRecord, role: Role, name: str) -> SpanRecord:
    match role:
        case "tool":
            return replace(record, tool=name)
        case "agent":
            return replace(record, agent=name)
        case "workflow":
            return replace(record, agent=name, traits=replace(record.traits, workflow=True))
        case "handoff":
            return replace(record, traits=replace(record.traits, handoff=True))
        case "task":
            return replace(record, traits=replace(record.traits, alias=name))
    return replace(record, model=ModelCall())
