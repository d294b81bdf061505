"""Which receipts of a branch count, and whether they cover it. A receipt is an attempt that ended without a pause."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Literal

import msgspec
from msgspec.structs import replace

from .._model.record import UNREADABLE
from .._model.terms import Terms
from .attempts import Attempt
from .states import UNPROVEN


class ResultWindow(msgspec.Struct, frozen=True, gc=False):
    """The time within which a result counts, and how far two hosts' clocks may differ."""

    frozen_at: int
    deadline_at: int
    skew: int


Gap = Literal["conflicting", "failed", "unverified", "missing"]
GAPS: tuple[Gap, ...] = ("conflicting", "failed", "unverified", "missing")
"""The ways in which work can be uncovered, from the worst to the mildest."""


class BranchStatus(msgspec.Struct, frozen=True, gc=False):
    """A branch, or one key of it, is covered when it has no `gap`."""

    gap: Gap | None
    codes: tuple[str, ...] = ()
    """What is wrong, as in `BranchRow.reasons`."""
    chosen: Sequence[Attempt] = ()
    by_key: Mapping[str, BranchStatus] | None = None
    """For a branch with `key`, the status of each key that is owed, by the key's digest."""


NEVER_STARTED = BranchStatus("missing", ("never_started",))


def assess(attempts: Sequence[Attempt], terms: Terms, window: ResultWindow) -> BranchStatus:
    """Decide whether the attempts cover their work. No other function does that."""
    receipts = [attempt for attempt in attempts if attempt.end is not None and not attempt.paused]
    pending = pending_of(attempts, receipts) if len(receipts) < len(attempts) else []
    chosen = receipts if terms.authority in ("unique", "each") else _choose(receipts, pending, terms)
    gap, codes = _judge(chosen, terms, window) if chosen else ("missing", ())
    if pending and gap in (None, "missing") and (terms.authority == "each" or not chosen):
        gap, codes = "missing", ("paused" if all(attempt.paused for attempt in pending) else "running",)
    elif not chosen:
        codes = ("attempt_absent" if receipts else "never_started",)
    return BranchStatus(gap, codes, chosen)


def assess_alone(attempt: Attempt, terms: Terms, window: ResultWindow) -> BranchStatus:
    """Tell what is wrong with one attempt, whatever the others of its branch did."""
    return assess([attempt], replace(terms, authority="each", min_calls=1), window)


def pending_of(attempts: Sequence[Attempt], receipts: Sequence[Attempt]) -> list[Attempt]:
    """Return the attempts that still run or wait for approval, except those that a later attempt has taken over."""
    # A worker that was killed leaves a start without an end; the task's redelivery has the same attempt id.
    redone = {each.attempt: each.start for each in sorted(receipts, key=attrgetter("start")) if each.attempt}
    pending = [
        each
        for each in attempts
        if each.end is None and not (each.attempt and redone.get(each.attempt, 0) > each.start)
    ]
    # Each later attempt answers one pause.
    starts = sorted(attempt.start for attempt in attempts)
    for paused in sorted((each for each in attempts if each.paused and each.end), key=attrgetter("end", "id"))[::-1]:
        if starts and starts[-1] >= (paused.end or 0) and starts[-1] > paused.start:
            starts.pop()
        else:
            pending.append(paused)
    return pending


def _choose(receipts: list[Attempt], pending: list[Attempt], terms: Terms) -> list[Attempt]:
    authority = terms.authority
    if not isinstance(authority, str):
        return [receipt for receipt in receipts if receipt.attempt_id == str(authority.attempt)]
    if authority == "first_success" and (successes := [receipt for receipt in receipts if not receipt.failed]):
        first = min(map(attrgetter("end"), successes))
        return [success for success in successes if success.end == first]
    if authority == "last_attempt" and receipts:
        last = max(receipt.start for receipt in receipts)
        if any(attempt.start >= last for attempt in pending):
            return []
        return [receipt for receipt in receipts if receipt.start == last]
    return receipts


def _judge(chosen: Sequence[Attempt], terms: Terms, window: ResultWindow) -> tuple[Gap | None, tuple[str, ...]]:
    if terms.authority != "each":
        if len(chosen) > 1 and len({True if receipt.failed else receipt.evidence.digest for receipt in chosen}) > 1:
            return "conflicting", ("conflicting_receipts",)
        shortcomings = _shortcomings(chosen, terms, window)
    else:
        shortcomings = {code for receipt in chosen for code in _shortcomings((receipt,), terms, window)}
        if not shortcomings and distinct_calls(chosen) < terms.min_calls:
            return "missing", ("too_few_calls",)
    if not shortcomings:
        return None, ()
    if "failed" in shortcomings:
        return "failed", ("failed",)
    unproven = tuple(code for code in UNPROVEN if code in shortcomings)
    return ("unverified", unproven) if unproven else ("missing", ("late",))


def deciding_receipts(receipts: list[Attempt], terms: Terms, window: ResultWindow) -> list[Attempt]:
    """Return a few of the receipts that `assess` judges just as it judges all, whichever attempts are added to them."""
    chosen = _choose(receipts, [], terms) or receipts[:1]
    # Each line is something that `_judge` tells apart, and how many different values of it can make a difference.
    distinctions: list[tuple[Callable[[Attempt], object], int]] = [
        (lambda it: (frozenset(_shortcomings((it,), terms, window)), it.evidence.verified), len(chosen)),
        (lambda it: it.failed or it.evidence.digest, 2),
    ]
    if terms.authority == "each":
        distinctions.append((lambda it: it.evidence.digest or it.id, terms.min_calls))
        distinctions.append((lambda it: it.attempt or it.id, terms.min_calls))
    kept: dict[int, Attempt] = {}
    for feature, enough in distinctions:
        examples = {feature(receipt): receipt for receipt in chosen}
        kept |= {receipt.id: receipt for receipt in islice(examples.values(), enough)}
    return list(kept.values())


def distinct_calls(calls: Sequence[Attempt]) -> int:
    """Count the calls. Calls with the same digest count once, and so do deliveries of the same attempt."""
    return min(
        len({call.evidence.digest or call.id for call in calls}), len({call.attempt or call.id for call in calls})
    )


def _shortcomings(result: Sequence[Attempt], terms: Terms, window: ResultWindow) -> set[str]:
    """Return the reasons that keep these receipts, which agree on one result, from covering their work."""
    shortcomings: set[str] = set()
    fresh = in_time = checked = False
    for receipt in result:
        if receipt.failed:
            return {"failed"}
        if receipt.doubt == "call_ambiguous":
            return {receipt.doubt}
        if receipt.doubt == "output_truncated" and not _is_checked_by_the_application(receipt, terms):
            shortcomings.add(receipt.doubt)
        # Without a source time the span's end stands in, and a span that counts began after the freeze.
        if receipt.evidence.observed is None or receipt.evidence.observed >= window.frozen_at:
            fresh, in_time = True, in_time or (receipt.end or 0) <= window.deadline_at
        checked = checked or receipt.evidence.verified is not None
        if receipt.evidence.verified is False:
            shortcomings.add("check_failed")
        elif receipt.evidence.unreadable_check:
            shortcomings.add("missing_check")
        elif receipt.doubt and terms.proof == "status" and not receipt.evidence.verified:
            shortcomings.add(receipt.doubt)
        if terms.expressions and lacks_content(receipt, terms):
            shortcomings.add("content_unavailable")
    if not in_time:
        shortcomings.add("late" if fresh else "stale_evidence")
    if terms.proof == "verified" and "content_unavailable" not in shortcomings:
        if result[0].evidence.digest is None:
            shortcomings.add("missing_digest")
        if not checked:
            shortcomings.add("missing_check")
    return shortcomings


def _is_checked_by_the_application(receipt: Attempt, terms: Terms) -> bool:
    return bool(receipt.evidence.verified) and not (terms.expressions and terms.expressions.expect)


def lacks_content(attempt: Attempt, terms: Terms) -> bool:
    """Whether the branch's expressions were not run on the attempt, or lacked the content that they need."""
    return terms.expressions is not None and (
        attempt.evaluation.content_missing or attempt.evaluation.name != terms.expressions.name
    )


def is_clock_untrusted(attempt: Attempt, skew: int) -> bool:
    end, observed = attempt.end, attempt.evidence.observed
    if end is None or attempt.paused:
        return False
    if end < attempt.start or abs(attempt.timing.offset) > skew:
        return True
    return observed is not None and (observed == UNREADABLE or observed > end + skew)
