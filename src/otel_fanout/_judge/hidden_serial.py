"""Whether calls whose spans overlap really ran together. A span can be open while its work waits for a turn."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from .._model.text import MS, show_duration
from .attempts import Attempt
from .intervals import ONE_BY_ONE, Measure, busy_stretches, length_of, peak_of, sure_times

# A loop's heartbeat cannot vouch for less time than this.
_SHORTEST_MEASURABLE = 5 * MS

Waits = Mapping[int, Sequence[Attempt]]
"""The client spans that the body of each call opened, by the call's id."""


class Doubt(msgspec.Struct, frozen=True):
    """Why the work may have overlapped less than its spans."""

    code: str
    message: str


def _at_peak(receipts: Sequence[Attempt], peak: int) -> tuple[int, int]:
    """Return how long the receipts were at their peak, and for how much of that their event loop stood still."""
    moments = []
    for each in receipts:
        _, before, after = each.timing.stalls or (0, 0, 0)
        if each.end is not None and each.end > each.start:
            moments += [(each.start, 1, before), (each.end, -1, after)]
    moments.sort()
    level = time = stalled = 0
    for place, (moment, change, stalled_by_then) in enumerate(moments):
        level += change
        if level == peak:
            time += moments[place + 1][0] - moment
            stalled += max(moments[place + 1][2] - stalled_by_then, 0)
    if len({each.timing.stalls and each.timing.stalls[0] for each in receipts}) > 1:
        # The totals of several loops cannot be compared, so assume the worst.
        stalled = max(each.timing.stalls[2] - each.timing.stalls[1] for each in receipts if each.timing.stalls)
    return time, min(stalled, time)


def _busy_stretches(spans: Iterable[Attempt]) -> list[list[int]]:
    """Return the times during which at least one of the spans was in progress."""
    return busy_stretches(zip(*sure_times(list(spans)), strict=True))


def _threads_prove(receipts: Sequence[Attempt], peak: int) -> bool:
    """Whether the peak holds when each thread counts once."""
    by_thread: dict[object, list[Attempt]] = {}
    for each in receipts:
        if each.timing.thread is None:
            return False
        by_thread.setdefault((each.timing.host, each.timing.thread), []).append(each)
    busy = [stretch for spans in by_thread.values() for stretch in _busy_stretches(spans)]
    return peak_of([start for start, _ in busy], [end for _, end in busy]) >= peak


def waiting_together(receipts: Sequence[Attempt], waits: Waits, seen: Measure) -> Measure:
    """Measure the overlap of the client spans that the calls' bodies opened, when each call counts once."""
    busy = [stretch for each in receipts for stretch in _busy_stretches(waits.get(each.id, ()))]
    moments = sorted([(start, 1) for start, _ in busy] + [(end, -1) for _, end in busy])
    level = together = 0
    for (moment, change), (following, _) in pairwise(moments):
        level += change
        together += following - moment if level == len(receipts) else 0
    peak = peak_of([start for start, _ in busy], [end for _, end in busy])
    return replace(ONE_BY_ONE, peak=max(min(peak, seen.peak), 1), together=together, shortest=seen.shortest)


def overlap_doubt(receipts: Sequence[Attempt], peak: int) -> Doubt | None:
    """Return why the work may have overlapped less than the spans, which reach this peak."""
    queued = [each for each in receipts if each.timing.may_be_queued]
    if not (queued or any(map(stalled_time, receipts))) or _threads_prove(receipts, peak):
        return None
    time, stalled = _at_peak(receipts, peak)
    during = f"at peak {peak}"
    # Queued spans can also meet for a moment between two bodies, while the loop only waits for the framework.
    if queued and 2 * stalled <= time and all(2 * stalled_time(each) > length_of(each) > 0 for each in receipts):
        shortest = min(receipts, key=length_of)
        time, during = length_of(shortest), "of the shortest call"
        stalled = min(stalled_time(shortest), time)
    if 2 * stalled > time:
        return Doubt(
            "loop_blocked",
            f"the event loop was stalled for {show_duration(stalled)} of the {show_duration(time)} {during}, "
            "so the bodies may have run in turn, unless another request on that loop did the blocking; await inside "
            "them, or move blocking calls to asyncio.to_thread",
        )
    if any(each.timing.stalls is None or time < _SHORTEST_MEASURABLE for each in queued):
        return Doubt(
            "overlap_unmeasured",
            "these spans can be open while their bodies wait for a turn, and no event loop was measured; trace the "
            "HTTP or model calls in the bodies, install() otel-fanout in the process, or attest() in threaded bodies",
        )
    return None


def stalled_time(call: Attempt) -> int:
    """Return for how long the call's event loop stood still during the call, or 0 if that was not measured."""
    _, before, after = call.timing.stalls or (0, 0, 0)
    return max(after - before, 0)
