"""The root spans of a set of traces that could be calls or checks which lost their trace context."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from .._dialects.reading import read_record
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .evaluation import record_of
from .survey import Survey

_HINTS = 32
"""Those that went well only give a hint, so a run gets no more than this many."""


class Orphans:
    def __init__(self, surveys: list[Survey]) -> None:
        parents = [parent for survey in surveys for parent in survey.parents]
        manifests = {it.manifests[-1].digest: it.manifests[-1] for it in parents if it.manifests}.values()
        wanted = frozenset().union(*(manifest.attribute_keys for manifest in manifests))
        has_selectors = any(manifest.selectors for manifest in manifests)
        # A root that is a parent only for want of any other, and has nothing below it, may be a lost call.
        busy = {(it.span.trace, it.span.id) for each in surveys for it in each.parents if it.spans or not each.fallback}
        roots = [root for survey in surveys for root in survey.roots if (root.trace, root.id) not in busy]
        records = [it for root in roots if (it := read_record(root, wanted)) and (has_selectors or not it.is_plain)]
        fitting = {record.id for record in records}
        records += _failed_expectations([root for root in roots if root.id in fitting], manifests)
        records = [replace(record, orphan=True) for record in records]
        failures: dict[object, list[SpanRecord]] = {}
        for record in records:
            if record.has_failure:
                failures.setdefault((record.kind, record.evaluation.name), []).append(record)
        self._bad = list(map(_ByStart, failures.values()))
        self._good = _ByStart(record for record in records if not record.has_failure)

    def between(self, since: int, until: int, *, judged_live: bool) -> list[SpanRecord]:
        """A run that a processor judged has been told of the failures in its own process."""
        failures = [] if judged_live else [each for alike in self._bad for each in alike.between(since, until, 1)]
        return self._good.between(since, until, _HINTS) + failures


def _failed_expectations(roots: Sequence[Span], manifests: Iterable[FrozenManifest]) -> Iterator[SpanRecord]:
    # Manifests that are built for one run each mostly differ in their `items` alone.
    distinct = {
        tuple((id, terms.expressions) for id, terms in manifest.terms.items() if terms.expressions): manifest
        for manifest in manifests
        if roots and manifest.has_expressions
    }
    records = (record_of(root, manifest) for manifest in distinct.values() for root in roots)
    return (record for record in records if record.evaluation.name and record.evidence.verified is False)


class _ByStart:
    def __init__(self, records: Iterable[SpanRecord]) -> None:
        self._records = sorted(records, key=lambda record: record.start)
        self._starts = [record.start for record in self._records]

    def between(self, since: int, until: int, most: int) -> list[SpanRecord]:
        first = bisect_left(self._starts, since)
        return self._records[first : min(bisect_right(self._starts, until), first + most)]
