"""Finds the parents in a finished trace that neither name a manifest nor fit a `parent` selector."""

from collections.abc import Iterator

from msgspec.structs import replace

from .._dialects.conversation import read_model_call
from .._dialects.reading import read_record
from .._dialects.table import OPERATION, SETUP_OPERATIONS
from .._model.manifest import FrozenManifest
from .._model.span import Span
from .catalog import Catalog
from .membership import CALL_KEYS, Surroundings, is_call
from .trace_tree import Parent, TraceTree


def implied_parents(tree: TraceTree, catalog: Catalog) -> dict[int, FrozenManifest]:
    """The manifest of each such parent, by its span id. The tree has only the other parents so far."""
    single = catalog.single if not tree.parents else None
    if single is None and catalog.auto is None:
        return {}
    children = _children_by_parent(tree)
    implied = {root.id: single for root in _roots_with_work(children, single)} if single else {}
    if catalog.auto:
        tops = [top for top in children.get(None, ()) if top.id not in implied]
        implied |= dict.fromkeys(_auto_parents(tops, children), catalog.auto)
    return implied


def _children_by_parent(tree: TraceTree) -> dict[int | None, list[Span]]:
    """The spans that are in no run, in the order of their starts. Those at the top are under None."""
    children: dict[int | None, list[Span]] = {}
    for span in sorted(tree.trace.values(), key=lambda span: span.start):
        if not isinstance(tree.owners[span.id], Parent):
            children.setdefault(span.parent_id if span.parent_id in tree.trace else None, []).append(span)
    return children


def _roots_with_work(children: dict[int | None, list[Span]], manifest: FrozenManifest) -> Iterator[Span]:
    """The roots below which there is a span that the manifest speaks of."""
    for top in children.get(None, ()):
        is_root = top.parent_id is None or top.remote
        if not is_root or str(top.attributes.get(OPERATION)) in SETUP_OPERATIONS:
            continue
        below = list(children.get(top.id, ()))
        for span in below:
            if _concerns(manifest, span):
                yield top
                break
            below += children.get(span.id, ())


def _concerns(manifest: FrozenManifest, span: Span) -> bool:
    record = read_record(span, manifest.attribute_keys)
    if manifest.requested_calls and is_call(record):
        return True
    # A model that only claims to have called a branch leaves no span that fits it.
    if record.model and manifest.parent_queries:
        return True
    if record.branch in manifest.terms or record.check in manifest.terms or manifest.selects(record):
        return True
    # Where tools are not traced, a model's request is all that there is of a call.
    requests = (read_model_call(span).requests if record.model else None) or ()
    return any(manifest.selects(replace(record, tool=request.tool, model=None)) for request in requests)


def _auto_parents(tops: list[Span], children: dict[int | None, list[Span]]) -> set[int]:
    parents: set[int] = set()
    # Each entry holds a span, its surroundings, and whether an entry span further up is a parent.
    stack = [(top, Surroundings(entry_is_missing=top.parent_id is not None), False) for top in reversed(tops)]
    while stack:
        span, around, in_a_run = stack.pop()
        if around.group is not None and around.group.id in parents:
            continue
        in_a_run = in_a_run or (around.entry is not None and around.entry.id in parents)
        is_plain = span.end is not None and not span.dropped and CALL_KEYS.isdisjoint(span.attributes)
        record = None if is_plain else read_record(span)
        around = around.within(span, record)
        if record and is_call(record) and (parent := around.parent_of(span, record, in_a_run=in_a_run)):
            parents.add(parent.id)
        if span.id not in parents or around.group is not span:
            stack += [(child, around, in_a_run) for child in reversed(children.get(span.id, ()))]
    return parents
