"""Overlap figures and their limits, in exact arithmetic. Intervals are half-open, in integer nanoseconds."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from operator import sub

import msgspec

from .._model.schema import GROUP_LIMITS, Group
from .._model.text import MS, exact, listing, quote, show_duration
from .._model.verdict import Finding, GroupOverlap, Overlap, Status, worst
from .attempts import Attempt, is_receipt

# A loop's heartbeat cannot vouch for less time than this.
SHORTEST_MEASURABLE = 5 * MS


class Measure(msgspec.Struct, frozen=True, gc=False):
    peak: int
    together: int
    shortest: int
    launch_skew: int
    length: int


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


def peak_of(starts: Iterable[int], ends: Iterable[int]) -> int:
    """The most intervals in progress at once, for a positive time."""
    return _peak_in_order(sorted(starts), sorted(ends))


def _peak_in_order(starts: list[int], ends: list[int]) -> int:
    # The peak grows by one whenever a start comes before the end that would have made room for it.
    peak = ended = 0
    for start in starts:
        if ends[ended] <= start:
            ended += 1
        else:
            peak += 1
    return peak


def _times(receipts: Sequence[Attempt]) -> tuple[list[int], list[int]]:
    return [each.start for each in receipts], [each.end for each in receipts]  # type: ignore[misc]


def measure(receipts: Sequence[Attempt]) -> Measure:
    if not receipts:
        return _NOTHING
    starts, ends = _times(receipts)
    shortest = min(map(sub, ends, starts))
    starts.sort()
    ends.sort()
    together, length = ends[0] - starts[-1], ends[-1] - starts[0]
    return Measure(
        _peak_in_order(starts, ends),
        together if together > 0 else 0,
        shortest if shortest > 0 else 0,
        starts[-1] - starts[0],
        length if length > 0 else 0,
    )


def _skew_bounds(receipts: Sequence[Attempt], seen: Measure, skew: int) -> tuple[Measure, Measure]:
    """The least and the most that each figure could be, if any two hosts' clocks differ by up to `skew`."""
    by_host: dict[str | None, list[Attempt]] = {}
    for receipt in receipts:
        by_host.setdefault(receipt.host, []).append(receipt)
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
        _, before, after = each.stalls or (0, 0, 0)
        if each.end is not None and each.end > each.start:
            moments += [(each.start, 1, before), (each.end, -1, after)]
    moments.sort()
    level = time = stalled = 0
    for place, (moment, change, stalled_by_then) in enumerate(moments):
        level += change
        if level == peak:
            time += moments[place + 1][0] - moment
            stalled += max(moments[place + 1][2] - stalled_by_then, 0)
    if len({each.stalls and each.stalls[0] for each in receipts}) > 1:
        # The totals of several loops cannot be compared, so assume the worst.
        stalled = max(each.stalls[2] - each.stalls[1] for each in receipts if each.stalls)
    return time, min(stalled, time)


def _threads_prove(receipts: Sequence[Attempt], peak: int) -> bool:
    """Whether the peak holds when each thread counts once."""
    busy: dict[object, list[list[int]]] = {}
    for each in sorted(receipts, key=lambda each: each.start):
        if each.thread is None or each.end is None:
            return False
        stretches = busy.setdefault((each.host, each.thread), [])
        if stretches and each.start < stretches[-1][1]:
            stretches[-1][1] = max(stretches[-1][1], each.end)
        else:
            stretches.append([each.start, each.end])
    merged = [stretch for stretches in busy.values() for stretch in stretches]
    return peak_of([start for start, _ in merged], [end for _, end in merged]) >= peak


def _hidden_serial_work(receipts: Sequence[Attempt], peak: int) -> Doubt | None:
    suspects = [each for each in receipts if each.early or (each.stalls and each.stalls[2] > each.stalls[1])]
    if not suspects or _threads_prove(receipts, peak):
        return None
    time, stalled = _at_peak(receipts, peak)
    during = f"at peak {peak}"
    if 2 * stalled <= time and any(each.early for each in suspects):
        # Such spans can also meet for a moment between two bodies, while the loop only waits for the framework.
        spent = [
            (each.end - each.start, each.stalls[2] - each.stalls[1]) for each in receipts if each.stalls and each.end
        ]
        if len(spent) == len(receipts) and all(2 * still > whole > 0 for whole, still in spent):
            whole, still = min(spent)
            time, stalled, during = whole, min(still, whole), "of the shortest call"
    if 2 * stalled > time:
        return Doubt(
            "loop_blocked",
            f"the event loop was stalled for {show_duration(stalled)} of the {show_duration(time)} {during}, "
            "so the bodies may have run in turn; await inside them, or move blocking calls to asyncio.to_thread",
        )
    if any(each.early and (each.stalls is None or time < SHORTEST_MEASURABLE) for each in suspects):
        return Doubt(
            "overlap_unmeasured",
            "this instrumentation opens spans before their bodies run, and no event loop was measured meanwhile; "
            "run it with FanoutProcessor on a loop, or call attest() or branch() in bodies that run on threads",
        )
    return None


class _Survey(msgspec.Struct, frozen=True, gc=False):
    seen: Measure
    bounds: tuple[Measure, Measure] | None
    doubt: Doubt | None
    figures: tuple[int, float, float, float, float, str | None]
    """The fields of `Figures`, in order."""


def _survey(receipts: Sequence[Attempt], skew: int) -> _Survey:
    seen, bounds = measure(receipts), None
    home = receipts[0].host if receipts else None
    for each in receipts:
        if each.host != home:
            bounds = _skew_bounds(receipts, seen, skew)
            break
    doubt = _hidden_serial_work(receipts, seen.peak) if seen.peak > 1 else None
    unproven = doubt.code if doubt else "clock_skew" if bounds and bounds[0].peak < seen.peak else None
    ratio = seen.together / seen.shortest if seen.shortest else 0.0
    return _Survey(
        seen, bounds, doubt, (seen.peak, seen.together / MS, ratio, seen.launch_skew / MS, seen.length / MS, unproven)
    )


@lru_cache(maxsize=1024)
def _limits_of(*bounds: float | None) -> list[tuple[str, Fraction | int]]:
    return [
        (limit, int(bound) if bound == int(bound) else exact(bound))
        for limit, bound in zip(GROUP_LIMITS, bounds, strict=True)
        if bound is not None
    ]


def _keeps(limit: str, bound: Fraction | int, measured: Measure) -> bool:
    figure = _FIGURES[limit](measured)
    return figure >= bound if limit.startswith("min_") else figure <= bound


_REMEDY = {
    "min": "start the calls together, and let none of them block the others",
    "max": "cap the calls or speed up the slow one",
}
_Problem = tuple[Status, str, str | None, str]


def _limit_problems(group: Group, survey: _Survey, skew: int) -> Iterable[_Problem]:
    doubted = False
    for limit, bound in _limits_of(*[getattr(group, limit) for limit in GROUP_LIMITS]):
        kept = _keeps(limit, bound, survey.seen)
        if survey.bounds and any(_keeps(limit, bound, measured) != kept for measured in survey.bounds):
            message = (
                f"ran on different hosts, whose clocks may differ by {show_duration(skew)}, enough to decide "
                f"{limit}; lower max_clock_skew if they are closer"
            )
            yield "inconclusive", "clock_skew", None, message
        elif not kept:
            figure = f"{float(_FIGURES[limit](survey.seen)):.10g}"
            message = f"breaks {limit}: {figure} against a bound of {float(bound):.10g}; {_REMEDY[limit[:3]]}"
            yield "fail", "limit_violation", None, message
        elif survey.doubt and limit.startswith("min_") and bound > (limit == "min_peak") and not doubted:
            doubted = True
            yield "inconclusive", survey.doubt.code, None, f"is unproven: {survey.doubt.message}"


def _member_problems(
    members: Iterable[str], attempts: Mapping[str, Sequence[Attempt]], repeats: Callable[[str], bool]
) -> tuple[list[Attempt], list[_Problem]]:
    receipts: list[Attempt] = []
    wrong: dict[str, list[str]] = {}
    for member in members:
        found = attempts.get(member, ())
        if len(found) == 1 and found[0].end is not None and not (found[0].failed or found[0].paused):
            receipts.append(found[0])
            continue
        ended = [attempt for attempt in found if is_receipt(attempt)]
        receipts += ended
        applying = {
            "member_running": any(attempt.end is None for attempt in found),
            "member_missing": all(attempt.paused for attempt in found),
            "member_repeated": len(ended) > 1 and not repeats(member),
            "member_failed": any(attempt.failed for attempt in ended),
        }
        for code in filter(applying.get, applying):
            wrong.setdefault(code, []).append(member)
    return receipts, [
        (
            _MEMBER_RULES[code][0],
            code,
            names[0] if len(names) == 1 else None,
            _MEMBER_RULES[code][1].format(listing(names)),
        )
        for code, names in wrong.items()
    ]


_MEMBER_RULES: dict[str, tuple[Status, str]] = {
    "member_running": ("inconclusive", "has {} still running; wait for it"),
    "member_missing": ("fail", "lacks {}; run it, or take it out of `members`"),
    "member_repeated": ("fail", "saw {} run more than once; a branch that is meant to needs `authority: each`"),
    "member_failed": ("fail", "saw {} fail or be cancelled"),
}


def judge_group(
    group: Group,
    members: Collection[str],
    attempts: Mapping[str, Sequence[Attempt]],
    skew: int,
    repeats: Callable[[str], bool] = lambda member: False,
    extra: Collection[str] = (),
) -> GroupOverlap:
    """Judge a manifest's group or a contract's. `repeats` tells a member whose every call is a member."""
    receipts, problems = _member_problems(members, attempts, repeats)
    survey = _survey(receipts, skew)
    running = any(code == "member_running" for _, code, _, _ in problems)
    if extra:
        problems.append(("fail", "member_unexpected", None, f"also holds {listing(extra)}; add it to `members`"))
    if not running:
        problems += _limit_problems(group, survey, skew)
    return GroupOverlap(
        *survey.figures,
        name=group.name,
        status="inconclusive" if running else worst([status for status, _, _, _ in problems]),
        findings=tuple(
            [Finding(code, branch, f"group {quote(group.name)} {text}") for _, code, branch, text in problems]
        ),
    )


def judge_overlap(attempts: Mapping[str, Sequence[Attempt]], groups: tuple[GroupOverlap, ...], skew: int) -> Overlap:
    receipts = [each for each in chain.from_iterable(attempts.values()) if each.end is not None and not each.paused]
    status = worst([group.status for group in groups]) if groups else None
    return Overlap(*_survey(receipts, skew).figures, status, groups)
