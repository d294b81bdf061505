"""How a set of calls overlaps, going by their times alone. Intervals are half-open, in integer nanoseconds."""

from collections.abc import Iterable, Sequence
from operator import sub

import msgspec

from .._model.record import COARSE_ERROR
from .attempts import Attempt


class Measure(msgspec.Struct, frozen=True, gc=False):
    peak: int
    together: int
    """The time during which all of the calls were in progress."""
    shortest: int
    launch_skew: int
    length: int
    """The time from the first start to the last end."""


_NOTHING = Measure(0, 0, 0, 0, 0)
ONE_BY_ONE = Measure(1, 0, 0, 0, 0)


def length_of(receipt: Attempt) -> int:
    end = receipt.end or 0
    return end - receipt.start if end > receipt.start else 0


def busy_stretches(intervals: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Return the start and the end of each stretch of time that lies within at least one of the intervals."""
    stretches: list[list[int]] = []
    for start, end in sorted(intervals):
        if not stretches or start >= stretches[-1][1]:
            stretches.append([start, end])
        elif end > stretches[-1][1]:
            stretches[-1][1] = end
    return stretches


def covered_time(intervals: Iterable[tuple[int, int]]) -> int:
    return sum([end - start for start, end in busy_stretches(intervals) if end > start])


def peak_of(starts: Iterable[int], ends: Iterable[int]) -> int:
    """Return the most intervals that are in progress at once, for a positive time."""
    ends = sorted(ends)
    # The peak grows by one whenever a start comes before the end that would have made room for it.
    peak = ended = 0
    for start in sorted(starts):
        if ends[ended] <= start:
            ended += 1
        else:
            peak += 1
    return peak


def sure_times(receipts: Sequence[Attempt]) -> tuple[list[int], list[int]]:
    """Return the starts, and the times until which each call was surely in progress."""
    ends = [max(it.start, (it.end or 0) - COARSE_ERROR) if it.timing.coarse else it.end or 0 for it in receipts]
    return [each.start for each in receipts], ends


def measure(receipts: Sequence[Attempt]) -> Measure:
    if not receipts:
        return _NOTHING
    starts, sure_ends = sure_times(receipts)
    ends = [each.end or 0 for each in receipts]
    lengths = list(map(sub, ends, starts))
    first, last = min(starts), max(starts)
    return Measure(
        peak_of(starts, sure_ends) or int(max(lengths) > 0),
        min(ends) - last if min(sure_ends) > last else 0,
        max(min(lengths), 0),
        last - first,
        max(max(ends) - first, 0),
    )


def skew_bounds(receipts: Sequence[Attempt], seen: Measure, skew: int) -> tuple[Measure, Measure]:
    """Return the least and the most that each figure could be, if any two hosts' clocks differ by up to `skew`."""
    by_host: dict[str | None, list[Attempt]] = {}
    for receipt in receipts:
        by_host.setdefault(receipt.timing.host, []).append(receipt)
    local = [measure(each) for each in by_host.values()]
    starts, ends = sure_times(receipts)
    shrunk = [(start, end - skew) for start, end in zip(starts, ends, strict=True) if end - skew > start]
    least = Measure(
        max(peak_of([start for start, _ in shrunk], [end for _, end in shrunk]), *(each.peak for each in local)),
        max(seen.together - skew, 0),
        seen.shortest,
        max(seen.launch_skew - skew, *(each.launch_skew for each in local)),
        max(seen.length - skew, *(each.length for each in local)),
    )
    most = Measure(
        min(peak_of(starts, [end + skew for end in ends]), sum(each.peak for each in local)),
        max(min(min(ends) - max(starts) + skew, *(each.together for each in local)), 0),
        seen.shortest,
        seen.launch_skew + skew,
        seen.length + skew,
    )
    return least, most
