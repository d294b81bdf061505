"""Reads a span for one manifest: its record, and what the manifest's expressions make of its content."""

from collections.abc import Iterable
from typing import Any

from .. import attributes as wire
from .._dialects.content import ABSENT, arguments_of, requests_of, result_of
from .._dialects.reading import read_record
from .._model.expressions import ContentError, Expressions
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.values import read_digest, read_list

_NO_CONTENT = " without content"
OUTCOMES = "fanout.replay.outcomes"
"""The key under which a receiver keeps `Outcomes` among a span's attributes, in place of its content."""


class Outcomes(dict[str, tuple[str | None, str | None, bool | None, bool]]):
    """By the name of the expressions: the key, the digest, the check, and whether content was missing."""


def outcomes_of(span: Span, manifests: Iterable[FrozenManifest]) -> Outcomes:
    """For a span whose run, and so whose manifest, is not yet known."""
    records = (record_of(span, manifest) for manifest in manifests)
    return Outcomes(
        {it.evaluated: (it.key, it.digest, it.verified, it.content_missing) for it in records if it.evaluated}
    )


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
        record.key, record.digest, record.verified, record.content_missing = outcomes[expressions.name]
        return
    if (earlier := span.attributes.get(wire.REPLAY_EVALUATED)) in (expressions.name, expressions.name + _NO_CONTENT):
        record.key, record.content_missing = (
            read_digest(span.attributes.get(wire.REPLAY_KEY)),
            earlier != record.evaluated,
        )
        return
    succeeded = record.end is not None and not (record.failed or record.paused or record.refused)
    needed = expressions.variables() if succeeded else {"args"}
    readers = {"args": arguments_of, "result": result_of}
    content = {name: value for name in needed if (value := readers[name](span)) is not ABSENT}
    try:
        record.key = expressions.key_of(content)
        if succeeded and expressions.expect:
            passed, digest = expressions.check(content)
            record.digest = record.digest or digest
            record.verified = passed and record.verified is not False
    except ContentError:
        record.content_missing = True


def outcome_attributes(record: SpanRecord) -> dict[str, Any]:
    """What the expressions gave, as attributes. With these, a later reading needs no content."""
    if record.evaluated is None:
        return {}
    attributes = {
        wire.REPLAY_EVALUATED: record.evaluated + _NO_CONTENT * record.content_missing,
        wire.REPLAY_KEY: record.key,
        wire.EVIDENCE_DIGEST: record.digest,
        wire.OUTCOME_VERIFIED: None if record.unreadable_check and record.verified else record.verified,
    }
    return {key: value for key, value in attributes.items() if value is not None}
