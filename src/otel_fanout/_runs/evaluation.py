"""Reads a span for one manifest: its record, and what the manifest's expressions make of its content."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.content import ABSENT, arguments_of, requests_of, result_of
from .._dialects.reading import read_record
from .._model.expressions import ContentError, Expressions
from .._model.manifest import FrozenManifest
from .._model.record import Evaluation, Evidence, SpanRecord
from .._model.span import Span
from .._model.values import read_digest

_NO_CONTENT, _ATTESTED = " without content", " with an attested digest"
OUTCOMES = "fanout.replay.outcomes"
"""The key under which a receiver keeps `Outcomes` among a span's attributes, in place of its content."""


class Outcomes(dict[str, tuple[Evaluation, Evidence]]):
    """What each set of expressions gave, by its name."""


def outcomes_of(span: Span, manifests: Iterable[FrozenManifest]) -> Outcomes:
    """For a span whose run, and so whose manifest, is not yet known."""
    records = (record_of(span, manifest) for manifest in manifests)
    return Outcomes({it.evaluation.name: (it.evaluation, it.evidence) for it in records if it.evaluation.name})


def record_of(span: Span, manifest: FrozenManifest | None) -> SpanRecord:
    if manifest is None:
        return read_record(span)
    record = read_record(span, manifest.attribute_keys)
    if manifest.requested_calls and record.model:
        record = replace(record, model=replace(record.model, requests=requests_of(span)))
    branch = manifest.branch_of(record) if manifest.has_expressions else None
    if branch is None or (expressions := manifest.terms[branch].expressions) is None:
        return record
    evaluation, evidence = _earlier_outcome(record, span, expressions) or _evaluate(record, span, expressions)
    return replace(record, evaluation=evaluation, evidence=evidence)


def _earlier_outcome(record: SpanRecord, span: Span, expressions: Expressions) -> tuple[Evaluation, Evidence] | None:
    """What a receiver or a processor found when it ran these expressions, before it dropped the content."""
    if isinstance(outcomes := span.attributes.get(OUTCOMES), Outcomes) and expressions.name in outcomes:
        return outcomes[expressions.name]
    _, is_evaluated, remark = str(span.attributes.get(wire.REPLAY_EVALUATED)).partition(expressions.name)
    if not is_evaluated:
        return None
    evaluation = Evaluation(expressions.name, read_digest(span.attributes.get(wire.REPLAY_KEY)), remark == _NO_CONTENT)
    return evaluation, replace(record.evidence, digest_from_expect=record.evidence.digest is not None and not remark)


def _evaluate(record: SpanRecord, span: Span, expressions: Expressions) -> tuple[Evaluation, Evidence]:
    succeeded = record.end is not None and not (record.failed or record.paused or record.refused)
    needed = expressions.variables() if succeeded else {"args"}
    readers = {"args": arguments_of, "result": result_of}
    content = {name: value for name in needed if (value := readers[name](span)) is not ABSENT}
    key, evidence = None, record.evidence
    try:
        key = expressions.key_of(content)
        if succeeded and expressions.expect:
            passed, digest = expressions.check(content, evidence.digest)
            verified = passed and evidence.verified is not False
            evidence = replace(evidence, digest=digest, digest_from_expect=digest != evidence.digest, verified=verified)
    except ContentError:
        return Evaluation(expressions.name, key, content_missing=True), evidence
    return Evaluation(expressions.name, key), evidence


def outcome_attributes(record: SpanRecord) -> dict[str, Any]:
    """What the expressions gave, as attributes. With these, a later reading needs no content."""
    evaluation, evidence = record.evaluation, record.evidence
    if evaluation.name is None:
        return {}
    is_attested = evidence.digest is not None and not evidence.digest_from_expect
    remark = _NO_CONTENT if evaluation.content_missing else _ATTESTED * is_attested
    attributes = {
        wire.REPLAY_EVALUATED: evaluation.name + remark,
        wire.REPLAY_KEY: evaluation.key,
        wire.EVIDENCE_DIGEST: evidence.digest,
        wire.OUTCOME_VERIFIED: None if evidence.unreadable_check and evidence.verified else evidence.verified,
    }
    return {key: value for key, value in attributes.items() if value is not None}
