"""The limits of an overlap group, held against its figures in exact arithmetic."""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from .._model.schema import GROUP_LIMITS, Group
from .._model.text import MS, exact, show_duration
from .._model.verdict import Status
from .intervals import Measure
from .meter import Measured

# The figure that each limit bounds, in the limit's own unit.
_FIGURES: dict[str, Callable[[Measure], Fraction | int]] = {
    "min_peak": lambda it: it.peak,
    "max_peak": lambda it: it.peak,
    "min_overlap_ms": lambda it: Fraction(it.together, MS),
    "min_overlap_ratio": lambda it: Fraction(it.together, it.shortest) if it.shortest else 0,
    "max_launch_skew_ms": lambda it: Fraction(it.launch_skew, MS),
    "max_group_ms": lambda it: Fraction(it.length, MS),
}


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
_NO_SPANS = "is unproven: some of its calls are known only by their replies; give each tool a span"


class Problem(NamedTuple):
    status: Status
    code: str
    branch: str | None
    text: str


def _needs_no_spans(limit: str, kept: bool) -> bool:
    """Whether the result holds for calls without spans, whose times are only upper bounds."""
    return limit == "min_peak" or (kept and limit in ("max_peak", "max_group_ms"))


def limit_problems(group: Group, calls: Measured, with_retries: Measured, skew: int) -> Iterable[Problem]:
    """`max_peak` counts every attempt, and the other limits only the group's calls."""
    doubted = False
    for limit in GROUP_LIMITS:
        if (given := getattr(group, limit)) is None:
            continue
        measured = with_retries if limit == "max_peak" else calls
        bound = calls.calls if given == "all" else _exactly(given)
        kept = _keeps(limit, bound, measured.seen)
        if measured.bounds and any(_keeps(limit, bound, extreme) != kept for extreme in measured.bounds):
            message = (
                f"ran on different hosts, whose clocks may differ by {show_duration(skew)}, enough to decide "
                f"{limit}; lower max_clock_skew if they are closer"
            )
            yield Problem("inconclusive", "clock_skew", None, message)
        elif measured.has_stand_ins and not _needs_no_spans(limit, kept):
            yield Problem("inconclusive", "overlap_unmeasured", None, _NO_SPANS)
        elif not kept:
            figure = f"{float(_FIGURES[limit](measured.seen)):.10g}"
            message = f"breaks {limit}: {figure} against a bound of {float(bound):.10g}; {_REMEDY[limit[:3]]}"
            yield Problem("fail", "limit_violation", None, message)
        elif measured.doubt and not _keeps(limit, bound, measured.proven) and not doubted:
            doubted = True
            yield Problem("inconclusive", measured.doubt.code, None, f"is unproven: {measured.doubt.message}")
