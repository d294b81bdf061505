"""Reads a span for one manifest: its record, and what the manifest's expressions make of its content.

Each span is read alone, since the receiver sees one at a time. A span has content in up to four kinds of place: its own
arguments and result, and on a model call the messages, each request and each reply. The outcomes for a place come from
the span's attributes if a processor or a receiver has stored them there, and otherwise from the content. Where a call's
content lies on other spans than its own, `_judge/borrowed.py` puts the outcomes together.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from .. import attributes as wire
from .._dialects import shapes
from .._dialects.content import ABSENT, arguments_of, result_of, with_digests
from .._dialects.envelopes import Result
from .._dialects.payloads import as_data, first_recorded
from .._dialects.reading import read_record
from .._model.evaluated import evaluated, queries_for
from .._model.expressions import Expressions, Query, outcomes_in
from .._model.manifest import FrozenManifest
from .._model.outcomes import OWN, PARENT, Outcome, Reading, Unstored
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import to_json
from .._model.values import read_digest

OUTCOMES = wire.REPLAY_OUTCOMES
_NO_CONTENT, _ATTESTED = " without content", " with an attested digest"
_MOST_QUERIES = 200
"""A model's content may be any branch's. If there are more queries than this, they wait until the branch is known."""

_Stored = dict[str, dict[str, Outcome]]
"""Outcomes by their place, and then by their query's id."""
_decode_stored = msgspec.json.Decoder(_Stored).decode


class _Place(NamedTuple):
    name: str
    queries: Sequence[Query]
    read: Callable[[set[str]], Mapping[str, object]]
    """Returns those of the given variables that are known."""
    is_unreadable: Callable[[str], bool] = lambda variable: False
    """Whether a variable that is not known was recorded all the same."""
    tool: str | None = None
    """The tool that a request or a reply is for."""


def record_of(span: Span, manifest: FrozenManifest | None) -> SpanRecord:
    if manifest is None:
        return read_record(span)
    record = read_record(span, manifest.attribute_keys)
    if record.model or manifest.requested_calls or manifest.has_expressions:
        record = with_digests(record, span)
    if not manifest.has_expressions:
        return record
    if expressions := _expressions_for(record, manifest):
        record = _with_own_outcomes(record, span, expressions)
    if record.model:
        record = _with_readings(record, span, _places_of_model(record, span, manifest))
    return record


def parent_record_of(span: Span, manifest: FrozenManifest | None) -> SpanRecord:
    """The record of a run's parent, with the outcomes of the plans whose source it is."""
    record = read_record(span)
    if manifest is None or not manifest.parent_queries:
        return record
    return _with_readings(record, span, [_own_place(span, manifest.parent_queries, PARENT)])


def outcomes_of(span: Span, manifests: Iterable[FrozenManifest]) -> str | None:
    """The attribute `OUTCOMES` for a span that is about to lose its content, while its manifest is not yet known."""
    stored = _stored_in(span.attributes.get(OUTCOMES))
    plain = read_record(span)
    for manifest in manifests:
        record = read_record(span, manifest.attribute_keys) if manifest.attribute_keys else plain
        for place in _all_places(record, span, manifest):
            known = stored.get(place.name, {})
            stored[place.name] = _reading_at(place, known).outcomes | known
    return _encoded(stored)


def merge_outcomes(first: object, second: object) -> str | None:
    """Join two values of the attribute `OUTCOMES`, as of a span that came twice."""
    return _encoded(_merged(_stored_in(first), _stored_in(second)))


def outcome_attributes(record: SpanRecord, span: Span) -> dict[str, Any]:
    """What the expressions gave, as attributes. With these, a later reading needs no content."""
    evaluation, evidence = record.evaluation, record.evidence
    attributes: dict[str, Any] = {}
    if evaluation.outcomes or record.readings:
        of_places = {place: reading.outcomes for place, reading in (record.readings or {}).items()}
        earlier = _stored_in(span.attributes.get(OUTCOMES))
        attributes[OUTCOMES] = _encoded(_merged(earlier, of_places, {OWN: evaluation.outcomes or {}}))
    if evaluation.name is not None:
        is_attested = evidence.digest is not None and not evidence.digest_from_expect
        remark = _NO_CONTENT if evaluation.content_missing else _ATTESTED * is_attested
        attributes |= {
            wire.REPLAY_EVALUATED: evaluation.name + remark,
            wire.REPLAY_KEY: evaluation.key,
            wire.EVIDENCE_DIGEST: evidence.digest,
            wire.OUTCOME_VERIFIED: None if evidence.unreadable_check and evidence.verified else evidence.verified,
        }
    return {key: value for key, value in attributes.items() if value is not None}


def own_content(span: Span, variables: set[str]) -> dict[str, object]:
    readers = {"args": arguments_of, "result": result_of}
    return {name: value for name in variables if (value := readers[name](span)) is not ABSENT}


def _is_unreadable(span: Span, variable: str) -> bool:
    key = first_recorded(span.attributes, shapes.ARGUMENT_KEYS if variable == "args" else shapes.RESULT_KEYS)
    value = span.attributes.get(key or "", "")
    if isinstance(value, str) and value.lstrip('"').startswith(shapes.PLACEHOLDERS):
        return False
    return isinstance(value, Result) or as_data(value) is ABSENT


def _expressions_for(record: SpanRecord, manifest: FrozenManifest) -> Expressions | None:
    branch = manifest.branch_of(record)
    return None if branch is None else manifest.terms[branch].expressions


def _own_place(span: Span, queries: Sequence[Query], name: str = OWN) -> _Place:
    return _Place(name, queries, partial(own_content, span), partial(_is_unreadable, span))


def _all_places(record: SpanRecord, span: Span, manifest: FrozenManifest) -> Iterator[_Place]:
    if expressions := _expressions_for(record, manifest):
        yield _own_place(span, queries_for(record, expressions))
    if record.model:
        yield from _places_of_model(record, span, manifest)
    elif manifest.parent_queries:
        yield _own_place(span, manifest.parent_queries, PARENT)


def _places_of_model(record: SpanRecord, span: Span, manifest: FrozenManifest) -> Iterator[_Place]:
    yield from ()


def _with_own_outcomes(record: SpanRecord, span: Span, expressions: Expressions) -> SpanRecord:
    record, known = _as_the_processor_saw_it(record, span, expressions)
    if OUTCOMES in span.attributes:
        known |= _stored_in(span.attributes[OUTCOMES]).get(OWN, {})
    reading = _reading_at(_own_place(span, queries_for(record, expressions)), known)
    record = evaluated(record, expressions, reading.outcomes)
    # What an agent lacks may be on its model calls, and an expression may need that together with what it has.
    is_partly_known = record.agent is not None and record.evaluation.content_missing and reading.content is not None
    return replace(record, readings={OWN: reading}) if is_partly_known else record


def _as_the_processor_saw_it(
    record: SpanRecord, span: Span, expressions: Expressions
) -> tuple[SpanRecord, dict[str, Outcome]]:
    """The usual outcomes are stored as the span's key, digest and check, and only the others under `OUTCOMES`."""
    _, is_evaluated, remark = str(span.attributes.get(wire.REPLAY_EVALUATED)).partition(expressions.name)
    if not is_evaluated:
        return record, {}
    key, digest = read_digest(span.attributes.get(wire.REPLAY_KEY)), record.evidence.digest
    known = {expressions.key.id: Outcome(key)} if expressions.key and (key or remark != _NO_CONTENT) else {}
    if expressions.expect and expressions.evidence and remark != _NO_CONTENT:
        # A check that failed is in the record already.
        known |= {expressions.expect.id: Outcome(True), expressions.evidence.id: Outcome(digest)}
        record = replace(record, evidence=replace(record.evidence, digest_from_expect=bool(digest) and not remark))
    return record, known


def _with_readings(record: SpanRecord, span: Span, places: Iterable[_Place]) -> SpanRecord:
    stored = _stored_in(span.attributes.get(OUTCOMES))
    readings = {place.name: _reading_at(place, stored.get(place.name, {})) for place in places}
    readings = {name: reading for name, reading in readings.items() if reading.outcomes or reading.content}
    return replace(record, readings=readings) if readings else record


def _reading_at(place: _Place, known: Mapping[str, Outcome]) -> Reading:
    """A known outcome stands. But a plan's items are read again, since their texts are not stored."""
    outcomes = {query.id: known[query.id] for query in place.queries if query.id in known}
    to_run = [query for query in place.queries if query.id not in known or query.kind == "items"]
    needs_both = any(len(query.variables) > 1 for query in place.queries)
    if not (to_run or needs_both):
        return Reading(outcomes)
    content = place.read({name for query in place.queries for name in query.variables})
    is_postponed = len(to_run) > _MOST_QUERIES and place.name != OWN
    for id, outcome in outcomes_in(content, () if is_postponed else to_run).items():
        if id not in known or known[id].value == outcome.value:
            outcomes[id] = outcome
    for query in to_run:
        if query.id not in outcomes and any(map(place.is_unreadable, query.variables - content.keys())):
            outcomes[query.id] = Outcome(limit="size")
    return Reading(outcomes, Unstored.of(content) if content and (needs_both or is_postponed) else None)


def _stored_in(attribute: object) -> _Stored:
    """An attribute that cannot be read, as after a length limit has cut it, holds nothing."""
    if attribute is None:
        return {}
    try:
        return _decode_stored(attribute if isinstance(attribute, str) else to_json(attribute))
    except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError):
        return {}


def _merged(*several: _Stored) -> _Stored:
    merged: _Stored = {}
    for stored in several:
        for place, outcomes in stored.items():
            merged.setdefault(place, {}).update(outcomes)
    return merged


def _encoded(stored: _Stored) -> str | None:
    filled = {place: outcomes for place, outcomes in stored.items() if outcomes}
    return to_json(filled).decode() if filled else None
