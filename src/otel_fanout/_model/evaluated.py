"""Puts the outcomes of a branch's expressions into the record of a call, wherever those outcomes came from."""

from collections.abc import Mapping

from msgspec.structs import replace

from .expressions import Expressions, Query
from .outcomes import Outcome
from .record import Evaluation, Evidence, SpanRecord


def queries_for(record: SpanRecord, expressions: Expressions) -> list[Query]:
    """Return the queries to run. Without a success only the key is needed, and an attested digest is not remade."""
    if record.end is None or record.failed or record.paused or record.refused:
        return [expressions.key] if expressions.key else []
    is_attested = record.evidence.is_attested
    return [query for query in expressions.queries if not (is_attested and query is expressions.evidence)]


def evaluated(record: SpanRecord, expressions: Expressions, outcomes: Mapping[str, Outcome]) -> SpanRecord:
    """`outcomes` are filed under the ids of their queries. A query that is not among them lacked its content."""
    queries = queries_for(record, expressions)
    found = {query.kind: outcomes[query.id] for query in queries if query.id in outcomes}
    known = {query.id: outcomes[query.id] for query in queries if query.id in outcomes}
    content_missing = len(known) < len(queries) or any(outcome.limit for outcome in known.values())
    if not content_missing:
        plans = {query.id for query in expressions.plans}
        known = {id: outcome for id, outcome in known.items() if outcome.error or id in plans}
    key = _digest_in(found["key"]) if "key" in found else None
    evidence = _checked(record.evidence, found.get("expect"), found.get("evidence"), content_missing)
    return replace(
        record, evaluation=Evaluation(expressions.name, key, content_missing, known or None), evidence=evidence
    )


def _checked(evidence: Evidence, expect: Outcome | None, digested: Outcome | None, content_missing: bool) -> Evidence:
    """A check that failed counts even if another expression lacked its content."""
    if expect is None or expect.limit:
        return evidence
    passed = expect.value is True and not (digested and digested.error) and evidence.verified is not False
    if content_missing:
        return evidence if passed else replace(evidence, verified=False)
    if digested is None:
        return replace(evidence, verified=passed)
    digest = _digest_in(digested)
    return replace(evidence, verified=passed, digest=digest, digest_from_expect=digest is not None)


def _digest_in(outcome: Outcome) -> str | None:
    return outcome.value if isinstance(outcome.value, str) else None
