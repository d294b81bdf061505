"""A span without a parent that links to spans of one run belongs to that run, with all that is below it."""

from msgspec.structs import replace

from .survey import Linked, Parent, Survey


def follow_links(surveys: dict[int, Survey]) -> None:
    """`surveys` are by trace id."""
    homes: dict[Linked, Parent] = {}
    linked = [(root, survey) for survey in surveys.values() for root in survey.linked]
    # In the order of their starts, since one consumer may be the producer for the next.
    for root, survey in sorted(linked, key=lambda pair: pair[0].span.start):
        targets: dict[object, tuple[Parent, int]] = {}
        for trace, id in root.span.links:
            owner = surveys[trace].owners.get(id) if trace in surveys else None
            home = homes.get(owner) if isinstance(owner, Linked) else owner
            if isinstance(home, Parent) and home.gap is not root:
                targets.setdefault(home.run_id or home, (home, id))
        if len(targets) != 1:
            continue
        ((home, parent_id),) = targets.values()
        homes[root] = home
        home.spans += [replace(span, parent_id=parent_id) if span is root.span else span for span in root.spans]
        for parent in survey.parents:
            if parent.gap is root:
                parent.depth += home.depth + 1
            if parent.outer is root:
                parent.outer = home
                home.inner.append(parent)
