"""Which traces have to be judged together, because of a link or a run id."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from .._model.span import Span
from .._runs.membership import run_keys_in

Tie = tuple[int, int]
"""A trace's id, and either another trace's id or a negative number that stands for a run."""


def ties_of(span: Span) -> Iterator[Tie]:
    for trace, _ in span.links:
        if trace:
            yield span.trace, trace
    for key in run_keys_in(span.attributes):
        yield span.trace, _number_of_run(key)


def _number_of_run(key: str) -> int:
    """Two runs may get the same number. Their traces are then judged together, which changes no verdict."""
    return -1 - int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=7).digest(), "big")


class TiedTraces:
    """Disjoint sets of traces. A trace that is tied to no other is in none of them."""

    def __init__(self) -> None:
        self._first_of_run: dict[int, int] = {}
        self._leaders: dict[int, int] = {}

    def add(self, ties: Iterable[Tie]) -> None:
        for trace, other in ties:
            if other < 0:
                other = self._first_of_run.setdefault(other, trace)
            if other != trace:
                first, second = sorted((self._leader_of(trace), self._leader_of(other)))
                self._leaders[second] = first

    def leaders(self) -> dict[int, int]:
        """For each trace in a set, the lowest id in that set."""
        return {trace: self._leader_of(trace) for trace in self._leaders}

    def _leader_of(self, trace: int) -> int:
        leaders = self._leaders
        while (above := leaders.setdefault(trace, trace)) != trace:
            # Each search halves the path, so that a long chain of links does not make later ones slow.
            leaders[trace] = leaders[above]
            trace = leaders[above]
        return trace
