"""Reads a span for one manifest: its record, and what the manifest's expressions make of its content.

Each span is read alone, since the receiver sees one at a time. `places.py` says where a span has content. The outcomes
for a place come from the span's attributes if a processor or a receiver has stored them there, and otherwise from the
content. Where a call's content lies on other spans than its own, `_judge/borrowed.py` puts the outcomes together.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.content import with_digests
from .._dialects.conversation import read_model_call
from .._dialects.payloads import read_stored
from .._dialects.reading import read_record
from .._model.evaluated import evaluated, queries_for
from .._model.expressions import Expressions, outcomes_in
from .._model.manifest import FrozenManifest
from .._model.outcomes import OWN, PARENT, Outcome, Reading, Unstored
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import to_json
from .._model.values import read_digest
from .places import Place, model_places, own_place

OUTCOMES = wire.REPLAY_OUTCOMES
_NO_CONTENT, _ATTESTED = " without content", " with an attested digest"
_MOST_QUERIES = 200
"""A model's content may be any branch's. If there are more queries than this, they wait until the branch is known."""

_Stored = dict[str, dict[str, Outcome]]
"""Outcomes by their place, and then by their query's id."""


def record_of(span: Span, manifest: FrozenManifest | None) -> SpanRecord:
    if manifest is None:
        return read_record(span)
    record = read_record(span, manifest.attribute_keys)
    if record.model or manifest.requested_calls or manifest.has_expressions or record.traits.hides_ending:
        record = with_digests(record, span)
    if not manifest.has_expressions:
        return record
    if expressions := manifest.expressions_of(manifest.branch_of(record)):
        record = _with_own_outcomes(record, span, expressions)
    if record.model:
        record = _with_readings(record, span, model_places(span, record.model, manifest))
    return record


def parent_record_of(span: Span, manifest: FrozenManifest | None) -> SpanRecord:
    """The record of a run's parent, with the outcomes of the plans whose source it is."""
    record = read_record(span)
    if manifest is None or not manifest.parent_queries:
        return record
    return _with_readings(record, span, [own_place(span, manifest.parent_queries, PARENT)])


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
        remark = _NO_CONTENT if evaluation.content_missing else _ATTESTED * evidence.is_attested
        attributes |= {
            wire.REPLAY_EVALUATED: evaluation.name + remark,
            wire.REPLAY_KEY: evaluation.key,
            wire.EVIDENCE_DIGEST: evidence.digest,
            wire.OUTCOME_VERIFIED: None if evidence.unreadable_check and evidence.verified else evidence.verified,
        }
    return {key: value for key, value in attributes.items() if value is not None}


def _all_places(record: SpanRecord, span: Span, manifest: FrozenManifest) -> Iterator[Place]:
    if expressions := manifest.expressions_of(manifest.branch_of(record)):
        yield own_place(span, queries_for(record, expressions))
    if record.model:
        yield from model_places(span, read_model_call(span), manifest)
    elif manifest.parent_queries:
        yield own_place(span, manifest.parent_queries, PARENT)


def _with_own_outcomes(record: SpanRecord, span: Span, expressions: Expressions) -> SpanRecord:
    record, known = _as_the_processor_saw_it(record, span, expressions)
    if OUTCOMES in span.attributes:
        known |= _stored_in(span.attributes[OUTCOMES]).get(OWN, {})
    reading = _reading_at(own_place(span, queries_for(record, expressions)), known)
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


def _with_readings(record: SpanRecord, span: Span, places: Iterable[Place]) -> SpanRecord:
    stored = _stored_in(span.attributes.get(OUTCOMES))
    readings = {place.name: _reading_at(place, stored.get(place.name, {})) for place in places}
    readings = {name: reading for name, reading in readings.items() if reading.outcomes or reading.content}
    return replace(record, readings=readings) if readings else record


def _reading_at(place: Place, known: Mapping[str, Outcome]) -> Reading:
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
    return read_stored(attribute, _Stored) or {}


def _merged(*several: _Stored) -> _Stored:
    merged: _Stored = {}
    for stored in several:
        for place, outcomes in stored.items():
            merged.setdefault(place, {}).update(outcomes)
    return merged


def _encoded(stored: _Stored) -> str | None:
    filled = {place: outcomes for place, outcomes in stored.items() if outcomes}
    return to_json(filled).decode() if filled else None
