"""Which runs does a call without trace context put in doubt?

Such a call is the root of a trace of its own. If it failed, it may have been a call of any run that has a branch which
it fits or whose model may have asked for it, that was open from its start to its end, and that had spans in its
process. If it went well, it covers nothing, but a run that lacks only such calls raises no alarm.

Each source has one `LostCalls`, to which it adds such spans. A run asks for its share when it is judged, so the cost of
a span does not depend on how many runs are open.
"""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.reading import IDENTITY_KEYS, read_record
from .._dialects.table import DSPY_SCOPES
from .._judge.blind_instrumentations import ON_A_LOST_THREAD
from .._model import limits
from .._model.manifest import FrozenManifest
from .._model.record import NO_EVIDENCE, SpanRecord
from .._model.span import Span
from .._model.values import Attributes
from .catalog import Catalog
from .evaluation import record_of
from .membership import is_surely_a_parent

_CALL_OR_CHECK_KEYS = IDENTITY_KEYS | {wire.CHECK_BRANCH}


class _Call(NamedTuple):
    record: SpanRecord
    process: str | None


def has_no_context(span: Span) -> bool:
    """Whether nothing ties the span to another, and no processor has judged it as the parent of a run."""
    return span.parent_id is None and not span.links and wire.STATE not in span.attributes


def may_be_lost_call(span: Span, catalog: Catalog, *, was_evaluated: bool) -> bool:
    """Whether this span could put the runs of other traces in doubt.

    A plain span that went well can do so if a loaded manifest selects it, or if expressions were run on it.
    """
    if not has_no_context(span) or is_surely_a_parent(span, catalog):
        return False
    record = read_record(span)
    if was_evaluated or record.has_failure or not record.is_plain or span.scope in DSPY_SCOPES:
        return True
    return any(it.selects_plain_spans and it.fits(read_record(span, it.attribute_keys)) for it in catalog.manifests)


def may_be_requested(record: SpanRecord, manifest: FrozenManifest) -> bool:
    """Whether a run of this manifest could owe the call without having a branch for it."""
    return bool(manifest.requested_calls and record.tool)


class LostCalls:
    """Holds no content. One thread at a time may change it, while any thread reads it."""

    def __init__(self, kept_of_each_kind: int | None = None) -> None:
        """A live run asks only about the time up to now, so the processor keeps only the latest calls of each kind."""
        self._kept_of_each_kind = kept_of_each_kind
        self.forget_calls()
        self.forget_manifests()

    def forget_calls(self) -> None:
        self._failures: dict[object, list[_Call]] = {}
        """The failed calls, by their kind. Each list is in the order of the calls' starts."""
        self._successes: list[_Call] = []

    def forget_manifests(self) -> None:
        self.watched: set[str] = set()
        """The digests of the manifests that `watch` was given."""
        self._wanted: frozenset[str] = frozenset()
        self._selects_plain_spans = False
        self._expectations: dict[str | None, dict[object, FrozenManifest]] = {}
        """One manifest for each distinct `expect`, under the name of the calls that it is for (None: any name)."""

    def watch(self, manifest: FrozenManifest) -> bool:
        """From now on, read from each span what this manifest needs of it. Returns whether that is more than before."""
        if manifest.digest in self.watched:
            return False
        self.watched.add(manifest.digest)
        selects_plain_spans = manifest.selects_plain_spans
        needs_more = selects_plain_spans > self._selects_plain_spans or not manifest.attribute_keys <= self._wanted
        if needs_more:
            self._wanted |= manifest.attribute_keys
            self._selects_plain_spans |= selects_plain_spans
        for branch, terms in manifest.terms.items() if manifest.has_expressions else ():
            if terms.expressions and terms.expressions.expect:
                selector = manifest.selectors.get(branch)
                given = selector and repr(selector.criteria)
                same = self._expectations.setdefault(None if selector else branch, {})
                needs_more |= same.setdefault((given, terms.expressions.name), manifest) is manifest
        return needs_more

    def __bool__(self) -> bool:
        return bool(self._failures or self._successes)

    def may_matter(self, attributes: Attributes) -> bool:
        """A quick test that spares most spans a closer look."""
        return self._selects_plain_spans or not _CALL_OR_CHECK_KEYS.isdisjoint(attributes)

    def add(self, span: Span) -> bool:
        """Take a span for which `has_no_context` holds. Returns whether it failed, or failed an expectation."""
        record = read_record(span, self._wanted)
        if span.scope in DSPY_SCOPES:
            # The calls may be below it, so even a plain span may stand for any branch.
            thread = replace(record, orphan=True, failed=False, evidence=NO_EVIDENCE, doubt=ON_A_LOST_THREAD)
            insort(self._successes, _Call(thread, span.process), key=_start_of)
        if record.is_plain and not self._selects_plain_spans:
            return False
        failures = [record] if record.has_failure else list(self._failed_expectations(span, record))
        for failure in failures:
            self.add_failure(failure, span.process)
        if not failures and span.scope not in DSPY_SCOPES:
            insort(self._successes, _Call(replace(record, orphan=True), span.process), key=_start_of)
        return bool(failures)

    def add_failure(self, record: SpanRecord, process: str | None = None) -> None:
        kind = record.kind, record.evaluation.name, process
        calls = self._failures.get(kind, [])
        insort(calls, _Call(replace(record, orphan=True), process), key=_start_of)
        self._failures[kind] = calls[-self._kept_of_each_kind :] if self._kept_of_each_kind else calls

    def _failed_expectations(self, span: Span, record: SpanRecord) -> Iterator[SpanRecord]:
        names = {None, record.tool, record.agent, record.branch, record.traits.alias}
        manifests = {it.digest: it for name in names for it in self._expectations.get(name, {}).values()}
        for manifest in manifests.values():
            if manifest.branch_of(record) and (evaluated := record_of(span, manifest)).evidence.verified is False:
                yield replace(evaluated, attributes=record.attributes)

    def during(
        self,
        manifest: FrozenManifest,
        since: int,
        until: int,
        processes: Collection[str | None] = (None,),
        *,
        failures_only: bool = False,
    ) -> list[SpanRecord]:
        """The calls in this time and these processes that a run may owe: of the failures, one of each kind.

        A process that is not known (None) may be any.
        """

        def may_belong(call: _Call) -> bool:
            record = call.record
            is_near = call.process is None or None in processes or call.process in processes
            fits = record.check in manifest.terms or manifest.branch_of(record) is not None
            return is_near and (fits or may_be_requested(record, manifest) or record.doubt == ON_A_LOST_THREAD)

        successes = () if failures_only else islice(_between(self._successes, since, until), limits.LOST_SUCCESSES)
        found = list(filter(may_belong, successes))
        for calls in list(self._failures.values()):
            if calls[-1].record.start >= since and may_belong(calls[-1]):
                found += islice(_between(calls, since, until), 1)
        return [call.record for call in found]

    def trim(self, most: int) -> int | None:
        """Keep at most this many kinds of failure. Returns the latest start among the kinds that were given up."""
        if len(self._successes) > 2 * most:
            self._successes = self._successes[-most:]
        if len(self._failures) <= most:
            return None
        oldest_first = sorted(self._failures.items(), key=lambda item: _start_of(item[1][-1]))
        self._failures = dict(oldest_first[most // 2 :])
        return _start_of(oldest_first[most // 2 - 1][1][-1])


class LostSpans:
    """Finished spans without trace context. They are read once, and again only if a further manifest needs more."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._spans = sorted(spans, key=lambda span: span.start)
        self._calls = LostCalls()
        self._is_read = False

    def __len__(self) -> int:
        return len(self._spans)

    def read_for(self, manifests: Iterable[FrozenManifest]) -> LostCalls:
        for manifest in manifests:
            self._is_read &= not self._calls.watch(manifest)
        if self._calls.watched and not self._is_read:
            self._calls.forget_calls()
            for span in self._spans:
                self._calls.add(span)
            self._is_read = True
        return self._calls


def _start_of(call: _Call) -> int:
    return call.record.start


def _between(calls: list[_Call], since: int, until: int) -> Iterable[_Call]:
    place = bisect_left(calls, since, key=_start_of)
    while place < len(calls) and (call := calls[place]).record.start <= until:
        if call.record.ended_by(until):
            yield call
        place += 1
