"""Overlap figures and their limits, in exact arithmetic. Intervals are half-open, in integer nanoseconds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from operator import sub
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .._model.record import COARSE_ERROR
from .._model.schema import GROUP_LIMITS, Group
from .._model.text import MS, exact, show_duration
from .._model.verdict import Status
from .attempts import Attempt

# A loop's heartbeat cannot vouch for less time than this.
SHORTEST_MEASURABLE = 5 * MS


class Measure(msgspec.Struct, frozen=True, gc=False):
    peak: int
    together: int
    shortest: int
    launch_skew: int
    length: int
    longest: int = 0


class Doubt(msgspec.Struct, frozen=True):
    """Why the work may have overlapped less than its spans."""

    code: str
    message: str


# The figure that each limit bounds, in the limit's own unit.
_FIGURES: dict[str, Callable[[Measure], Fraction | int]] = {
    "min_peak": lambda it: it.peak,
    "max_peak": lambda it: it.peak,
    "min_overlap_ms": lambda it: Fraction(it.together, MS),
    "min_overlap_ratio": lambda it: Fraction(it.together, it.shortest) if it.shortest else 0,
    "max_launch_skew_ms": lambda it: Fraction(it.launch_skew, MS),
    "max_group_ms": lambda it: Fraction(it.length, MS),
}
_NOTHING = Measure(0, 0, 0, 0, 0)
_ONE_BY_ONE = Measure(1, 0, 0, 0, 0)
Waits = Mapping[int, Sequence[Attempt]]
"""By the id of a call: the client spans that its body opened."""


def peak_of(starts: Iterable[int], ends: Iterable[int]) -> int:
    """The most intervals in progress at once, for a positive time."""
    ends = sorted(ends)
    # The peak grows by one whenever a start comes before the end that would have made room for it.
    peak = ended = 0
    for start in sorted(starts):
        if ends[ended] <= start:
            ended += 1
        else:
            peak += 1
    return peak


def _times(receipts: Sequence[Attempt]) -> tuple[list[int], list[int]]:
    """The starts, and the times until which each was surely in progress."""
    ends = [max(it.start, (it.end or 0) - COARSE_ERROR) if it.timing.coarse else it.end or 0 for it in receipts]
    return [each.start for each in receipts], ends


def measure(receipts: Sequence[Attempt]) -> Measure:
    if not receipts:
        return _NOTHING
    starts, sure_ends = _times(receipts)
    ends = [each.end or 0 for each in receipts]
    lengths = list(map(sub, ends, starts))
    first, last = min(starts), max(starts)
    return Measure(
        peak_of(starts, sure_ends) or int(max(lengths) > 0),
        min(ends) - last if min(sure_ends) > last else 0,
        max(min(lengths), 0),
        last - first,
        max(max(ends) - first, 0),
        max(lengths),
    )


def _skew_bounds(receipts: Sequence[Attempt], seen: Measure, skew: int) -> tuple[Measure, Measure]:
    """The least and the most that each figure could be, if any two hosts' clocks differ by up to `skew`."""
    by_host: dict[str | None, list[Attempt]] = {}
    for receipt in receipts:
        by_host.setdefault(receipt.timing.host, []).append(receipt)
    local = [measure(each) for each in by_host.values()]
    starts, ends = _times(receipts)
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


def _at_peak(receipts: Sequence[Attempt], peak: int) -> tuple[int, int]:
    """How long the receipts were at their peak, and for how much of that their event loop stood still."""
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
    """The times during which at least one of the spans was in progress."""
    stretches: list[list[int]] = []
    for start, end in sorted(zip(*_times(list(spans)), strict=True)):
        if stretches and start < stretches[-1][1]:
            stretches[-1][1] = max(stretches[-1][1], end)
        else:
            stretches.append([start, end])
    return stretches


def _threads_prove(receipts: Sequence[Attempt], peak: int) -> bool:
    """Whether the peak holds when each thread counts once."""
    by_thread: dict[object, list[Attempt]] = {}
    for each in receipts:
        if each.timing.thread is None:
            return False
        by_thread.setdefault((each.timing.host, each.timing.thread), []).append(each)
    busy = [stretch for spans in by_thread.values() for stretch in _busy_stretches(spans)]
    return peak_of([start for start, _ in busy], [end for _, end in busy]) >= peak


def _waiting_together(receipts: Sequence[Attempt], waits: Waits, seen: Measure) -> Measure:
    """The overlap of the client spans that the calls' bodies opened, when each call counts once."""
    busy = [stretch for each in receipts for stretch in _busy_stretches(waits.get(each.id, ()))]
    moments = sorted([(start, 1) for start, _ in busy] + [(end, -1) for _, end in busy])
    level = together = 0
    for (moment, change), (following, _) in pairwise(moments):
        level += change
        together += following - moment if level == len(receipts) else 0
    peak = peak_of([start for start, _ in busy], [end for _, end in busy])
    return replace(_ONE_BY_ONE, peak=max(min(peak, seen.peak), 1), together=together, shortest=seen.shortest)


def _hidden_serial_work(receipts: Sequence[Attempt], peak: int) -> Doubt | None:
    suspects = [
        each
        for each in receipts
        if each.timing.may_be_queued or (each.timing.stalls and each.timing.stalls[2] > each.timing.stalls[1])
    ]
    if not suspects or _threads_prove(receipts, peak):
        return None
    time, stalled = _at_peak(receipts, peak)
    during = f"at peak {peak}"
    if 2 * stalled <= time and any(each.timing.may_be_queued for each in suspects):
        # Such spans can also meet for a moment between two bodies, while the loop only waits for the framework.
        spent = [
            (each.end - each.start, each.timing.stalls[2] - each.timing.stalls[1])
            for each in receipts
            if each.timing.stalls and each.end
        ]
        if len(spent) == len(receipts) and all(2 * still > whole > 0 for whole, still in spent):
            whole, still = min(spent)
            time, stalled, during = whole, min(still, whole), "of the shortest call"
    if 2 * stalled > time:
        return Doubt(
            "loop_blocked",
            f"the event loop was stalled for {show_duration(stalled)} of the {show_duration(time)} {during}, "
            "so the bodies may have run in turn, unless another request on that loop did the blocking; await inside "
            "them, or move blocking calls to asyncio.to_thread",
        )
    if any(
        each.timing.may_be_queued and (each.timing.stalls is None or time < SHORTEST_MEASURABLE) for each in suspects
    ):
        return Doubt(
            "overlap_unmeasured",
            "these spans can be open while their bodies wait for a turn, and no event loop was measured; trace the "
            "HTTP or model calls in the bodies, install() otel-fanout in the process, or attest() in threaded bodies",
        )
    return None


class Survey(msgspec.Struct, frozen=True, gc=False):
    calls: int
    seen: Measure
    bounds: tuple[Measure, Measure] | None
    """Where the calls ran on several hosts: the least and the most that each figure could be."""
    doubt: Doubt | None
    proven: Measure
    """As much of the overlap as holds in spite of the doubt."""
    figures: tuple[int, float, float, float, float, float, str | None]
    """The fields of `Figures`, in order."""


def survey(receipts: Sequence[Attempt], skew: int, waits: Waits) -> Survey:
    seen = measure(receipts)
    bounds = _skew_bounds(receipts, seen, skew) if len({each.timing.host for each in receipts}) > 1 else None
    doubt = _hidden_serial_work(receipts, seen.peak) if seen.peak > 1 else None
    proven = _waiting_together(receipts, waits, seen) if doubt and doubt.code == "overlap_unmeasured" else _ONE_BY_ONE
    unproven = "clock_skew" if bounds and bounds[0].peak < seen.peak else None
    if doubt and proven.peak < seen.peak:
        unproven = doubt.code
    ratio = seen.together / seen.shortest if seen.shortest else 0.0
    excess = max(seen.length - seen.longest, 0)
    figures = seen.peak, seen.together / MS, ratio, seen.launch_skew / MS, seen.length / MS, excess / MS, unproven
    return Survey(len(receipts), seen, bounds, doubt, proven, figures)


@lru_cache(maxsize=1024)
def _exactly(bound: float) -> Fraction | int:
    return int(bound) if bound == int(bound) else exact(bound)


def _keeps(limit: str, bound: Fraction | int, measured: Measure) -> bool:
    figure = _FIGURES[limit](measured)
    return figure >= bound if limit.startswith("min_") else figure <= bound


_REMEDY = {
    "min": "start the calls together, and let none of them block the others",
    "max": "cap the calls or speed up the slow one",
}


class Problem(NamedTuple):
    status: Status
    code: str
    branch: str | None
    text: str


def limit_problems(group: Group, calls: Survey, with_retries: Survey, skew: int) -> Iterable[Problem]:
    """`max_peak` counts every attempt, and the other limits only the group's calls."""
    doubted = False
    for limit in GROUP_LIMITS:
        if (given := getattr(group, limit)) is None:
            continue
        surveyed = with_retries if limit == "max_peak" else calls
        bound = calls.calls if given == "all" else _exactly(given)
        kept = _keeps(limit, bound, surveyed.seen)
        if surveyed.bounds and any(_keeps(limit, bound, measured) != kept for measured in surveyed.bounds):
            message = (
                f"ran on different hosts, whose clocks may differ by {show_duration(skew)}, enough to decide "
                f"{limit}; lower max_clock_skew if they are closer"
            )
            yield Problem("inconclusive", "clock_skew", None, message)
        elif not kept:
            figure = f"{float(_FIGURES[limit](surveyed.seen)):.10g}"
            message = f"breaks {limit}: {figure} against a bound of {float(bound):.10g}; {_REMEDY[limit[:3]]}"
            yield Problem("fail", "limit_violation", None, message)
        elif surveyed.doubt and not _keeps(limit, bound, surveyed.proven) and not doubted:
            doubted = True
            yield Problem("inconclusive", surveyed.doubt.code, None, f"is unproven: {surveyed.doubt.message}")
