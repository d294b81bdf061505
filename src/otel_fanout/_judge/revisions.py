"""A record keeps only what the manifest of its time asked for, so a revision's selector may miss an earlier span."""

from collections.abc import Iterator

from .._model.manifest import FrozenManifest
from .._model.matching import Index
from .._model.record import HIDDEN_NAME, SpanRecord
from .._model.schema import Selector
from .._model.snapshot import Snapshot
from .._model.text import quote
from .._model.verdict import Finding, Verdict
from .states import UNCOVERED

_ABSENCES = frozenset({*UNCOVERED, "deadline_expired", "join_missing", "out_of_order"})


def doubt_after_revision(verdict: Verdict, snapshot: Snapshot) -> Finding | None:
    """Return a finding if the verdict rests on a new selector that an earlier span may have fitted unseen."""
    if not snapshot.revised_at or len(snapshot.manifests) < 2 or not (verdict.ok or verdict.reason in _ABSENCES):
        return None
    *before, manifest = snapshot.manifests
    earlier = [each for each in snapshot.records.values() if each.id > 0 and each.ended_by(snapshot.revised_at)]
    always_applied = set.intersection(*({repr(it.criteria) for _, it in _selectors(each)} for each in before))
    always_kept = frozenset.intersection(*(each.attribute_keys for each in before))
    decisive = _decisive(verdict, manifest)
    for role, selector in _selectors(manifest):
        is_new = repr(selector.criteria) not in always_applied
        if role in decisive and is_new and _may_miss(selector, earlier, always_kept):
            message = (
                f"version {manifest.version} has a new selector for {role}, and too little was kept of earlier spans "
                "to tell whether they fit it; select by `tool` or `agent` alone, or use a new run id"
            )
            return Finding("trace_broken", None, message)
    return None


def _selectors(manifest: FrozenManifest) -> Iterator[tuple[str, Selector]]:
    """Yield each selector with the words that name its role."""
    yield from ((quote(branch), selector) for branch, selector in manifest.selectors.items())
    yield from (("`forbidden`", each) for each in manifest.forbidden if isinstance(each, Selector))
    if manifest.join:
        yield "`join`", manifest.join


def _decisive(verdict: Verdict, manifest: FrozenManifest) -> set[str]:
    """Return the roles in which one more span would change the verdict."""
    if verdict.ok:
        return {"`forbidden`", *(quote(branch) for branch, terms in manifest.terms.items() if terms.max_calls)}
    if verdict.status != "fail":
        return set()  # The run is waiting, and can still make the call.
    if verdict.reason == "join_missing":
        return {"`join`"}
    return {quote(row.id) for row in verdict.branches if row.status == "missing"}


def _may_miss(selector: Selector, earlier: list[SpanRecord], kept: frozenset[str]) -> bool:
    # A shared ledger keeps neither the name nor the attributes of a plain span that no selector asked for.
    if not (selector.tool or selector.agent) and any(record.name in ("", HIDDEN_NAME) for record in earlier):
        return True
    known = {key: value for key, value in selector.attributes.items() if key in kept}
    if known == selector.attributes:
        return False
    lost = selector.attributes.keys() - kept
    partial = Index([("", Selector(tool=selector.tool, agent=selector.agent, span=selector.span, attributes=known))])
    return any(partial.fits(record) and not lost <= (record.attributes or {}).keys() for record in earlier)
