"""Ways up the tree of a run's spans. Each takes time in proportion to the spans, however deep the tree is."""

from collections.abc import Callable, Iterable, Mapping

from .._model.record import SpanRecord


def ancestor_ids(some: Iterable[SpanRecord], records: Mapping[int, SpanRecord]) -> set[int]:
    found: set[int] = set()
    for record in some:
        while (id := record.parent_id) is not None and id in records and id not in found:
            found.add(id)
            record = records[id]
    return found


class NearestAncestor:
    """Call it with a record for the nearest span above that passes a test, or None."""

    def __init__(self, records: Mapping[int, SpanRecord], test: Callable[[SpanRecord], object]) -> None:
        self._records, self._test = records, test
        self._known: dict[int | None, SpanRecord | None] = {None: None}

    def __call__(self, record: SpanRecord) -> SpanRecord | None:
        if (id := record.parent_id) in self._known:
            return self._known[id]
        path = []
        while id not in self._known:
            assert id is not None
            above = self._records.get(id)
            if above is None or self._test(above):
                self._known[id] = above
            else:
                self._known[id] = None  # ends the walk, should ids ever collide into a cycle
                path.append(id)
                id = above.parent_id
        found = self._known[id]
        for id in path:
            self._known[id] = found
        return found
