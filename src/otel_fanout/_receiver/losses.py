"""Remembers, in bounded memory, which spans the receiver does not have. A run that may lack one is uncertain."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from .._model.manifest import FrozenManifest
from .._model.verdict import Finding

Key = int | str
"""A trace id, or the key of a run id."""
FOREVER = 2**63
_REMEMBERED = 100_000

BEGAN_BEFORE = Finding(
    "trace_broken", None, "the run began before the receiver did, so spans may be lacking; check its trace as a file"
)
UNREADABLE = Finding("trace_broken", None, "a span of the trace could not be read; the receiver's log says why")
CONFLICT = Finding("trace_broken", None, "two different spans of the trace have the same id; check how ids are made")
GIVEN_UP = Finding("trace_broken", None, "the receiver had given up earlier spans of the run; raise --give-up")
OUT_OF_MEMORY = Finding("limit_exceeded", None, "the receiver had no room for spans of the run; raise --memory")
TOO_LARGE = Finding(
    "limit_exceeded",
    None,
    "the receiver refused a request for its size, which may have had spans of the run; send smaller batches",
)
LOSSES = (BEGAN_BEFORE, UNREADABLE, CONFLICT, GIVEN_UP, OUT_OF_MEMORY, TOO_LARGE)


class Loss(NamedTuple):
    latest: int
    """No lost span started later, so a run that began later lacks none of them."""
    finding: Finding


class Losses:
    def __init__(self, started_at: int) -> None:
        self._anywhere = Loss(started_at, BEGAN_BEFORE)
        self._needed: OrderedDict[Key, Loss] = OrderedDict()
        self._unneeded: OrderedDict[Key, Loss] = OrderedDict()

    def add(self, keys: Iterable[Key], loss: Loss, now: int, *, needed: bool = True) -> None:
        """Spans are not `needed` if no verdict is known to be waiting for them."""
        known = self._needed if needed else self._unneeded
        for key in keys:
            earlier = known.pop(key, loss)
            known[key] = Loss(max(earlier.latest, loss.latest), earlier.finding)
            if len(known) > _REMEMBERED:
                _, oldest = known.popitem(last=False)
                if needed:
                    self.add_anywhere(Loss(min(oldest.latest, now), oldest.finding))

    def add_anywhere(self, loss: Loss) -> None:
        """For spans whose trace is not known."""
        if loss.latest > self._anywhere.latest:
            self._anywhere = loss

    def latest_of(self, keys: Iterable[Key]) -> Loss | None:
        found = [known[key] for key in keys for known in (self._needed, self._unneeded) if key in known]
        return max(found, key=lambda loss: loss.latest) if found else None

    def finding_for(self, own: Loss | None, frozen_at: int, manifest: FrozenManifest) -> Finding | None:
        """`own` is the latest loss of the run's traces."""
        if own is not None and frozen_at - manifest.skew_ns <= own.latest:
            return own.finding
        return self._anywhere.finding if frozen_at < self._anywhere.latest else None
