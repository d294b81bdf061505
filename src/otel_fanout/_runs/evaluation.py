"""Reads a span for one manifest: its record, and what the manifest's expressions make of its content."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from .. import attributes as wire
from .._dialects.content import ABSENT, arguments_of, requests_of, result_of
from .._dialects.reading import read_record
from .._model.expressions import ContentError, Expressions
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.values import read_digest, read_list

_NO_CONTENT, _ATTESTED = " without content", " with an attested digest"
_OUTCOME_FIELDS = ("key", "digest", "verified", "content_missing", "digest_from_expect")
OUTCOMES = "fanout.replay.outcomes"
"""The key under which a receiver keeps `Outcomes` among a span's attributes, in place of its content."""


class Outcomes(dict[str, tuple[object, ...]]):
    """By the name of the expressions: the `_OUTCOME_FIELDS` of the record."""


def outcomes_of(span: Span, manifests: Iterable[FrozenManifest]) -> Outcomes:
    """For a span whose run, and so whose manifest, is not yet known."""
    records = (record_of(span, manifest) for manifest in manifests)
    return Outcomes({it.evaluated: attrgetter(*_OUTCOME_FIELDS)(it) for it in records if it.evaluated})


def record_of(span: Span, manifest: FrozenManifest | None) -> SpanRecord:
    record = read_record(span, manifest.attribute_keys if manifest else frozenset())
    if record.merged is not None and wire.MERGED_BRANCHES in span.attributes:
        record.merged_from = tuple(map(str, read_list(span.attributes[wire.MERGED_BRANCHES])))
    if manifest is None:
        return record
    if manifest.requested_calls and record.model:
        record.requests = requests_of(span)
    if manifest.has_expressions and (branch := manifest.branch_of(record)) is not None:
        _evaluate(record, span, manifest.terms[branch].expressions)
    return record


def _evaluate(record: SpanRecord, span: Span, expressions: Expressions | None) -> None:
    if expressions is None:
        return
    record.evaluated = expressions.name
    if isinstance(outcomes := span.attributes.get(OUTCOMES), Outcomes) and expressions.name in outcomes:
        for field, value in zip(_OUTCOME_FIELDS, outcomes[expressions.name], strict=True):
            setattr(record, field, value)
        return
    _, is_evaluated, remark = str(span.attributes.get(wire.REPLAY_EVALUATED)).partition(expressions.name)
    if is_evaluated:
        record.key, record.content_missing = read_digest(span.attributes.get(wire.REPLAY_KEY)), remark == _NO_CONTENT
        record.digest_from_expect = record.digest is not None and not remark
        return
    succeeded = record.end is not None and not (record.failed or record.paused or record.refused)
    needed = expressions.variables() if succeeded else {"args"}
    readers = {"args": arguments_of, "result": result_of}
    content = {name: value for name in needed if (value := readers[name](span)) is not ABSENT}
    try:
        record.key = expressions.key_of(content)
        if succeeded and expressions.expect:
            passed, digest = expressions.check(content, record.digest)
            record.digest, record.digest_from_expect = digest, digest != record.digest
            record.verified = passed and record.verified is not False
    except ContentError:
        record.content_missing = True


def outcome_attributes(record: SpanRecord) -> dict[str, Any]:
    """What the expressions gave, as attributes. With these, a later reading needs no content."""
    if record.evaluated is None:
        return {}
    is_attested = record.digest is not None and not record.digest_from_expect
    attributes = {
        wire.REPLAY_EVALUATED: record.evaluated + (_NO_CONTENT if record.content_missing else _ATTESTED * is_attested),
        wire.REPLAY_KEY: record.key,
        wire.EVIDENCE_DIGEST: record.digest,
        wire.OUTCOME_VERIFIED: None if record.unreadable_check and record.verified else record.verified,
    }
    return {key: value for key, value in attributes.items() if value is not None}
