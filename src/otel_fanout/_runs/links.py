"""Ties each span that has links in place of a parent to its run, with all that is below it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .membership import deciding_link
from .trace_tree import LinkedRoot, Parent, TraceTree


class LinkTarget(NamedTuple):
    """The run that a linked root belongs to, and the span of that run below which it counts."""

    parent: Parent
    trace: int
    span: int


def link_targets(trees: Mapping[int, TraceTree]) -> dict[LinkedRoot, LinkTarget]:
    """`trees` are by trace id."""
    targets: dict[LinkedRoot, LinkTarget] = {}
    roots = [root for tree in trees.values() for root in tree.linked]
    # One consumer may be the producer for the next, so the earlier ones come first.
    for root in sorted(roots, key=lambda root: root.span.start):
        if home := deciding_link(_links_into_runs(root, trees, targets)):
            targets[root] = home
    return targets


def _links_into_runs(
    root: LinkedRoot, trees: Mapping[int, TraceTree], targets: Mapping[LinkedRoot, LinkTarget]
) -> Iterator[tuple[object, LinkTarget]]:
    for trace, id in root.span.links:
        owner = trees[trace].owners.get(id) if trace in trees else None
        if isinstance(owner, LinkedRoot) and owner in targets:
            owner = targets[owner].parent
        if isinstance(owner, Parent) and owner.gap is not root:
            yield owner.run_id or owner, LinkTarget(owner, trace, id)


def attach_links(trees: Mapping[int, TraceTree]) -> None:
    for root, (home, trace, id) in link_targets(trees).items():
        home.spans += root.spans
        home.linked_below[root.span.trace, root.span.id] = trace, id
        for parent in trees[root.span.trace].parents:
            if parent.gap is root:
                parent.depth += home.depth + 1
            if parent.outer is root:
                parent.outer = home
                home.inner.append(parent)
