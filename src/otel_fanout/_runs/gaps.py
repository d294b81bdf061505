"""A gap is a span that is missing from a trace. This ties the spans below it to their run, or puts runs in doubt."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from .. import attributes as wire
from .._dialects.content import with_digests
from .._dialects.reading import read_record
from .._judge.judge import unjudged
from .._model.history import run_key
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import quote
from .._model.verdict import Finding, Verdict
from .catalog import Catalog
from .membership import is_call
from .trace_tree import MissingSpan, Parent, TraceTree


class _DetachedSpan(NamedTuple):
    """A span that is below a gap and in no run."""

    gap: MissingSpan
    span: Span
    record: SpanRecord


def bridge_gaps(trees: list[TraceTree], catalog: Catalog) -> Iterator[tuple[Span, int, Verdict]]:
    """For each run whose parent is not in the input: one of its spans, the id of the missing span, and the verdict."""
    broken = [tree for tree in trees if tree.gaps]
    if not broken:
        return
    judged_live = (parent for tree in trees for parent in tree.parents if wire.PROOF in parent.span.attributes)
    by_key = {run_key(id): parent for parent in judged_live if (id := parent.run_id) is not None}
    for tree in broken:
        parents = [parent for parent in tree.parents if parent.manifests]
        wanted = frozenset().union(*(parent.manifests[-1].attribute_keys for parent in parents))
        detached = [
            _DetachedSpan(gap, span, with_digests(read_record(span, wanted), span))
            for gap, span in _tie_by_run_key(tree, by_key)
        ]
        detached.sort(key=lambda each: each.span.start)
        _mark_fragments(tree)
        if not _mark_runs(parents, detached) and (crash := _missing_parent(tree, detached, catalog)):
            yield crash


def _tie_by_run_key(tree: TraceTree, by_key: dict[str, Parent]) -> Iterator[tuple[MissingSpan, Span]]:
    """Give each span on which a processor wrote its run to that run. Yields the other spans."""
    parent_by_id = {parent.span.id: parent for parent in tree.parents}
    for gap in tree.gaps.values():
        for span in gap.spans:
            if wire.REPLAY_RUN in span.attributes and (home := by_key.get(str(span.attributes[wire.REPLAY_RUN]))):
                home.spans.append(span)
                home.inner += [parent_by_id[span.id]] if span.id in parent_by_id else []
            else:
                yield gap, span


def _mark_fragments(tree: TraceTree) -> None:
    """Several `auto` runs below one missing span of their own service are most likely the steps of a run that is lost.

    A single one is taken for a run, since many sources do not say whether a span's parent is in another service. But
    if it began during another run of its service and trace, it may be a part of that run, and both are in doubt.
    """
    below: dict[MissingSpan, list[Parent]] = {}
    for parent in tree.parents:
        is_local = not (parent.span.remote or parent.span.entry)
        if is_local and parent.span.id in tree.implied and (gap := tree.gaps.get(parent.span.parent_id or 0)):
            below.setdefault(gap, []).append(parent)
    notes = {
        parent.span.id: Finding("trace_broken", None, _describe(gap, parent.span), parent.span.id)
        for gap, parents in below.items()
        for parent in parents
    }
    in_doubt = {parent.span.id: parent.span.id for parents in below.values() if len(parents) > 1 for parent in parents}
    for outer, fragment in _runs_around(tree, [parent.span for parents in below.values() for parent in parents]):
        in_doubt[outer.id] = in_doubt[fragment.id] = fragment.id
    for parent in tree.parents:
        if parent.span.id in in_doubt:
            parent.notes += (notes[in_doubt[parent.span.id]],)


def _runs_around(tree: TraceTree, fragments: list[Span]) -> Iterator[tuple[Span, Span]]:
    """Yield the parent of each `auto` run with the first fragment of its service that began during that run."""
    by_service: dict[str | None, list[Span]] = {}
    for fragment in sorted(fragments, key=lambda span: span.start):
        by_service.setdefault(fragment.service, []).append(fragment)
    for span in (parent.span for parent in tree.parents if parent.span.id in tree.implied):
        own = by_service.get(span.service, [])
        place = bisect_right(own, span.start, key=lambda fragment: fragment.start)
        if place < len(own) and (span.end is None or own[place].start < span.end):
            yield span, own[place]


class _DetachedSpans:
    """Detached spans in the order of their starts. It finds one that is not below a given gap without a search."""

    def __init__(self, detached: list[_DetachedSpan]) -> None:
        self._detached = detached
        self._next_gap = list(range(1, len(detached) + 1))
        """For each span, the place of the next one that is below another gap."""
        for place in reversed(range(len(detached) - 1)):
            if detached[place].gap is detached[place + 1].gap:
                self._next_gap[place] = self._next_gap[place + 1]

    def first_that_may_belong_to(self, parent: Parent) -> _DetachedSpan | None:
        # Nothing from before a late freeze counts, and a gap above the parent itself hides no way into its run.
        place = bisect_left(self._detached, parent.frozen_at or 0, key=lambda each: each.span.start)
        if place < len(self._detached) and self._detached[place].gap is parent.gap:
            place = self._next_gap[place]
        if place == len(self._detached):
            return None
        found, end = self._detached[place], parent.span.end
        return found if end is None or found.span.start <= end + parent.manifests[-1].skew_ns else None


def _mark_runs(parents: list[Parent], detached: list[_DetachedSpan]) -> bool:
    """Add a note to each run that a detached span may belong to. Returns whether there is any such run."""
    # Each run may have a manifest of its own. Those without selectors find their spans by name, which is quick.
    by_name: dict[str | None, list[_DetachedSpan]] = {}
    for each in detached:
        record = each.record
        own = (record.tool or record.agent) if record.branch is None else record.branch
        for name in {None} if _bears_on_any_run(record) else {own, record.check} - {None}:
            by_name.setdefault(name, []).append(each)
    named = {name: _DetachedSpans(found) for name, found in by_name.items()}
    timelines: dict[str, list[_DetachedSpans]] = {}
    marked = False
    for parent in parents:
        manifest = parent.manifests[-1]
        if manifest.digest not in timelines:
            timelines[manifest.digest] = (
                [_DetachedSpans([each for each in detached if _bears_on(manifest, each.record)])]
                if manifest.selectors or manifest.join or manifest.forbidden or manifest.requested_calls
                else [named[name] for name in (None, *manifest.terms) if name in named]
            )
        if found := next(
            filter(None, (it.first_that_may_belong_to(parent) for it in timelines[manifest.digest])), None
        ):
            parent.notes += (Finding("trace_broken", None, _describe(found.gap, found.span), found.span.id),)
            marked = True
    return marked


def _bears_on_any_run(record: SpanRecord) -> bool:
    return record.merge is not None or (record.is_plain and record.evidence.verified is False)


def _bears_on(manifest: FrozenManifest, record: SpanRecord) -> bool:
    return bool(
        (record.branch in manifest.terms if record.branch is not None else manifest.selects(record))
        or manifest.forbids(record)
        or record.check in manifest.terms
        or _bears_on_any_run(record)
        or (manifest.requested_calls and is_call(record))
    )


def _shows_owed_work(record: SpanRecord) -> bool:
    return bool(record.tool or record.requests or (record.model and record.model.finish == "tool_calls"))


def _missing_parent(
    tree: TraceTree, detached: list[_DetachedSpan], catalog: Catalog
) -> tuple[Span, int, Verdict] | None:
    """Finds a run of which only spans below its parent are in the input."""
    found = {(parent.gap, manifest.name) for parent in tree.parents for manifest in parent.manifests}
    for gap, span, record in detached:
        # Below one gap, a manifest's parent and a span outside it that would fit are merely another service's.
        others = (it for it in reversed(catalog.manifests) if (gap, it.name) not in found)
        owner = next((it for it in others if it.branch_of(read_record(span, it.attribute_keys))), None)
        if owner is None and _shows_owed_work(record) and not isinstance(tree.owners[span.id], Parent):
            owner = catalog.auto
        if owner or _says_it_is_in_a_run(span, beside_runs=bool(found)):
            message = f"the run's parent span is missing, as after a crash or an early shutdown: {_describe(gap, span)}"
            return span, gap.id, unjudged("", "open", Finding("trace_broken", None, message, span.id), owner)
    return None


def _says_it_is_in_a_run(span: Span, *, beside_runs: bool) -> bool:
    keys = (wire.BRANCH_ID, wire.CHECK_BRANCH, wire.REPLAY_RUN, *([] if beside_runs else [wire.EVIDENCE_DIGEST]))
    return not span.attributes.keys().isdisjoint(keys)


def _describe(gap: MissingSpan, below: Span) -> str:
    return f"span {gap.id:016x} above {quote(below.name)} is not in the input; export the whole trace"
