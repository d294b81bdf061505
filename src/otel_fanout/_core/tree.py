"""Ways up the tree of a run's steps."""

from collections.abc import Iterable, Iterator, Mapping

from .steps import Step


def ancestors(step: Step, steps: Mapping[int, Step]) -> Iterator[Step]:
    for _ in steps:  # bounded, should ids ever collide into a cycle
        if step.above is None or step.above not in steps:
            return
        step = steps[step.above]
        yield step


def above_any(some: Iterable[Step], steps: Mapping[int, Step]) -> set[int]:
    found: set[int] = set()
    for step in some:
        for above in ancestors(step, steps):
            if above.id in found:
                break
            found.add(above.id)
    return found
