"""Everything that is measured of one set of calls: its overlap, the doubts about that, and its serial work."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec

from .._model.text import MS
from .attempts import Attempt
from .hidden_serial import Doubt, Waits, overlap_doubt, waiting_together
from .intervals import ONE_BY_ONE, Measure, measure, skew_bounds
from .serial import SerialWork

_ID, _HOST, _IS_STAND_IN = attrgetter("id"), attrgetter("timing.host"), attrgetter("stand_in")


class FigureValues(NamedTuple):
    """The fields of `Figures`, in their order."""

    peak: int
    duration_ms: float
    ratio: float
    launch_skew_ms: float
    group_ms: float
    excess_ms: float | None
    unproven: str | None
    serial_cause: str | None


class Measured(msgspec.Struct, frozen=True, gc=False):
    calls: int
    seen: Measure
    bounds: tuple[Measure, Measure] | None
    """If the calls ran on several hosts, these are the least and the most that each figure could be."""
    doubt: Doubt | None
    proven: Measure
    """As much of the overlap as holds in spite of the doubt."""
    lost: tuple[int, int]
    """The stretch of time by which the calls would have ended sooner without their serial work."""
    figures: FigureValues
    has_stand_ins: bool
    """Some calls are known only by their replies, so they may have been shorter and less at once than they seem."""


class Meter:
    """Measures sets of the calls of one run, each set only once."""

    def __init__(
        self,
        skew: int,
        waits: Waits | None = None,
        serial: SerialWork | None = None,
        counted_once: Callable[[Sequence[Attempt]], Sequence[Attempt]] = lambda receipts: receipts,
    ) -> None:
        self.skew, self._waits, self._counted_once = skew, waits or {}, counted_once
        self._serial = serial or SerialWork({}, {}, {})
        self._known: dict[frozenset[int], Measured] = {}

    def measure(self, receipts: Sequence[Attempt]) -> Measured:
        ids = frozenset(map(_ID, receipts))
        if ids not in self._known:
            self._known[ids] = self._measure(self._counted_once(receipts))
        return self._known[ids]

    def _measure(self, receipts: Sequence[Attempt]) -> Measured:
        seen = measure(receipts)
        has_several_hosts = len(set(map(_HOST, receipts))) > 1
        bounds = skew_bounds(receipts, seen, self.skew) if has_several_hosts else None
        doubt = overlap_doubt(receipts, seen.peak) if seen.peak > 1 else None
        proven = ONE_BY_ONE
        if doubt and doubt.code == "overlap_unmeasured":
            proven = waiting_together(receipts, self._waits, seen)
        unproven = "clock_skew" if bounds and bounds[0].peak < seen.peak else None
        if doubt and proven.peak < seen.peak:
            unproven = doubt.code
        has_stand_ins = any(map(_IS_STAND_IN, receipts))
        if has_stand_ins and len(receipts) > 1:
            unproven = unproven or "overlap_unmeasured"
        serial, cause = (0, None) if unproven else self._serial.of(receipts, seen.peak)
        end = max([each.end or 0 for each in receipts]) if serial else 0
        figures = FigureValues(
            seen.peak,
            seen.together / MS,
            seen.together / seen.shortest if seen.shortest else 0.0,
            seen.launch_skew / MS,
            seen.length / MS,
            None if unproven else serial / MS,
            unproven,
            cause,
        )
        return Measured(len(receipts), seen, bounds, doubt, proven, (end - serial, end), figures, has_stand_ins)
