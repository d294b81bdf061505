"""Real files lack spans. This ties those below a gap to their run, or marks the runs that they may belong to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .. import attributes as wire
from .._dialects.reading import read_record
from .._judge.judge import unjudged
from .._model.history import run_key
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import quote
from .._model.verdict import Finding, Verdict
from .catalog import Catalog
from .survey import Gap, Parent, Survey

_Loose = tuple[Gap, Span]


def bridge_gaps(
    surveys: list[Survey], catalog: Catalog, fallback: FrozenManifest | None
) -> Iterator[tuple[int, int, Verdict]]:
    """Yields the trace, the missing span and the verdict of each run whose parent is not in the input."""
    broken = [survey for survey in surveys if survey.gaps]
    if not broken:
        return
    judged = (parent for survey in surveys for parent in survey.parents if wire.PROOF in parent.span.attributes)
    by_key = {run_key(id): parent for parent in judged if (id := parent.run_id) is not None}
    for survey in broken:
        loose = sorted(_tie(survey, by_key), key=lambda pair: pair[1].start)
        if not _mark_runs(survey.parents, loose) and (crash := _missing_parent(survey, loose, catalog, fallback)):
            yield crash


def _tie(survey: Survey, by_key: dict[str, Parent]) -> Iterator[_Loose]:
    """Give each span that names its run to that run. Yields the others."""
    heads = {parent.span.id: parent for parent in survey.parents}
    for gap in survey.gaps.values():
        for span in gap.spans:
            if wire.REPLAY_RUN in span.attributes and (home := by_key.get(str(span.attributes[wire.REPLAY_RUN]))):
                home.spans.append(span)
                home.inner += [heads[span.id]] if span.id in heads else []
            else:
                yield gap, span


def _mark_runs(parents: list[Parent], loose: list[_Loose]) -> bool:
    """Whether any run may have lost a span."""
    parents = [parent for parent in parents if parent.manifests]
    wanted = frozenset().union(*(parent.manifests[-1].attribute_keys for parent in parents))
    records = [(gap, read_record(span, wanted)) for gap, span in reversed(loose)]
    # Each run may have a manifest of its own, so those without selectors do not go through all the spans.
    by_name: dict[str | None, list[tuple[Gap, SpanRecord]]] = {}
    for gap, record in records:
        own = (record.tool or record.agent) if record.branch is None else record.branch
        for name in {None} if _bears_on_any_run(record) else {own, record.check} - {None}:
            by_name.setdefault(name, []).append((gap, record))
    by_name = {name: _two_latest(found) for name, found in by_name.items()}
    claims: dict[str, list[tuple[Gap, SpanRecord]]] = {}
    marked = False
    for parent in parents:
        manifest = parent.manifests[-1]
        if manifest.digest not in claims:
            claims[manifest.digest] = (
                _two_latest(each for each in records if _bears_on(manifest, each[1]))
                if manifest.selectors or manifest.join or manifest.forbidden or manifest.requested_calls
                else [each for name in (None, *manifest.terms) for each in by_name.get(name, ())]
            )
        for gap, record in claims[manifest.digest]:
            # A gap above the parent itself hides no way into its run, and nothing before a late freeze counts.
            if gap is not parent.gap and record.start + record.timing.offset >= (parent.frozen_at or 0):
                parent.notes += (_broken(gap, record.name),)
                marked = True
                break
    return marked


def _two_latest(latest_first: Iterable[tuple[Gap, SpanRecord]]) -> list[tuple[Gap, SpanRecord]]:
    """Of different gaps, since one may be a parent's own."""
    found: dict[Gap, SpanRecord] = {}
    for gap, record in latest_first:
        found.setdefault(gap, record)
        if len(found) == 2:
            break
    return list(found.items())


def _bears_on_any_run(record: SpanRecord) -> bool:
    return record.merge is not None or (record.is_plain and record.evidence.verified is False)


def _bears_on(manifest: FrozenManifest, record: SpanRecord) -> bool:
    return bool(
        (record.branch in manifest.terms if record.branch is not None else manifest.selects(record))
        or record.check in manifest.terms
        or _bears_on_any_run(record)
        or (manifest.requested_calls and (record.tool or (record.model and record.model.finish == "tool_calls")))
    )


def _missing_parent(
    survey: Survey, loose: list[_Loose], catalog: Catalog, fallback: FrozenManifest | None
) -> tuple[int, int, Verdict] | None:
    """A run of which only spans below its parent are there."""
    found = {(parent.gap, manifest.name) for parent in survey.parents for manifest in parent.manifests}
    for gap, span in loose:
        # Below one gap, a manifest's parent and a span outside it that would fit are merely another service's.
        others = (each for each in reversed(catalog.manifests) if (gap, each.name) not in found)
        owner = next((each for each in others if each.branch_of(read_record(span, each.attribute_keys))), None)
        owner = owner or (catalog.auto if not survey.parents and read_record(span).tool else None)
        if owner or _says_it_is_in_a_run(span, bool(found)) or (fallback and not survey.parents):
            message = f"the run's parent span is missing, as after a crash: {_broken(gap, span.name).message}"
            return span.trace, gap.id, unjudged("", "open", Finding("trace_broken", None, message), owner or fallback)
    return None


def _says_it_is_in_a_run(span: Span, beside_runs: bool) -> bool:
    keys = (wire.BRANCH_ID, wire.CHECK_BRANCH, wire.REPLAY_RUN, *[wire.EVIDENCE_DIGEST] * (not beside_runs))
    return not span.attributes.keys().isdisjoint(keys)


def _broken(gap: Gap, name: str) -> Finding:
    message = f"span {gap.id:016x} above {quote(name)} is not in the input; export the whole trace"
    return Finding("trace_broken", None, message)
