"""Ways up the tree of a run's steps."""

from collections.abc import Iterable, Iterator, Mapping

from .._model.record import SpanRecord


def ancestors(step: SpanRecord, steps: Mapping[int, SpanRecord]) -> Iterator[SpanRecord]:
    for _ in steps:  # bounded, should ids ever collide into a cycle
        if step.parent_id is None or step.parent_id not in steps:
            return
        step = steps[step.parent_id]
        yield step


def above_any(some: Iterable[SpanRecord], steps: Mapping[int, SpanRecord]) -> set[int]:
    found: set[int] = set()
    for step in some:
        for above in ancestors(step, steps):
            if above.id in found:
                break
            found.add(above.id)
    return found
