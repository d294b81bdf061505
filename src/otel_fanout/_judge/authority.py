"""Which receipts of a branch count, and whether they cover it."""

from collections.abc import Sequence
from operator import attrgetter

import msgspec

from .._model.manifest import Terms
from .._model.record import UNREADABLE
from .attempts import Attempt, is_receipt


class Window(msgspec.Struct, frozen=True, gc=False):
    """When a result must have come."""

    frozen_at: int
    deadline_at: int
    skew: int


class Standing(msgspec.Struct, frozen=True, gc=False):
    """A branch is covered when it has no `gap`."""

    gap: str | None
    """`conflicting`, `failed`, `unverified` or `missing`."""
    codes: tuple[str, ...] = ()
    """What is wrong. For a missing branch: `never_started`, `running`, `paused`, `late`, `too_few_calls` or
    `attempt_absent`."""
    chosen: Sequence[Attempt] = ()
    clock_untrusted: bool = False


NEVER_STARTED = Standing("missing", ("never_started",))


def is_plainly_covered(attempt: Attempt, terms: Terms, deadline_at: int) -> bool:
    """A short cut past `assess` for the usual branch, which has one attempt. False means: ask `assess`."""
    end = attempt.end
    return (
        end is not None
        and attempt.start <= end <= deadline_at
        and not (attempt.failed or attempt.paused or attempt.offset)
        and attempt.observed is None
        and (attempt.digest is not None if attempt.verified else attempt.verified is None and terms.proof == "status")
        and type(terms.authority) is str
        and terms.min_calls == 1
    )


def assess(attempts: Sequence[Attempt], terms: Terms, window: Window) -> Standing:
    receipts = [attempt for attempt in attempts if is_receipt(attempt)]
    pending = _pending(attempts, receipts)
    chosen = _choose(receipts, pending, terms)
    gap, codes = _judge(chosen, terms, window)
    if gap in (None, "missing") and pending and (terms.authority == "each" or not chosen):
        gap, codes = "missing", ("paused" if all(attempt.paused for attempt in pending) else "running",)
    elif not chosen:
        gap, codes = "missing", ("attempt_absent" if receipts else "never_started",)
    return Standing(gap, codes, chosen, any(_clock_untrusted(receipt, window) for receipt in receipts))


def _pending(attempts: Sequence[Attempt], receipts: Sequence[Attempt]) -> list[Attempt]:
    """The attempts that still run or wait, but for those that another has taken over."""
    if len(attempts) == len(receipts):
        return []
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


def _judge(chosen: Sequence[Attempt], terms: Terms, window: Window) -> tuple[str | None, tuple[str, ...]]:
    if not chosen:
        return "missing", ()
    each = terms.authority == "each"
    if not each and len({True if receipt.failed else receipt.digest for receipt in chosen}) > 1:
        return "conflicting", ("conflicting_receipts",)
    if any(receipt.failed for receipt in chosen):
        return "failed", ("failed",)
    results = [[receipt] for receipt in chosen] if each else [chosen]
    if lacks := {code for result in results for code in _proof_lacking(result, terms, window)}:
        return "unverified", tuple(sorted(lacks))
    for result in results:
        if not any(_fresh(receipt, window) and (receipt.end or 0) <= window.deadline_at for receipt in result):
            return "missing", ("late",)
    if each and distinct_calls(chosen) < terms.min_calls:
        return "missing", ("too_few_calls",)
    return None, ()


def distinct_calls(calls: Sequence[Attempt]) -> int:
    """Calls with one digest count once, and so do deliveries of one attempt."""
    return min(len({call.digest or call.id for call in calls}), len({call.attempt or call.id for call in calls}))


def _proof_lacking(result: Sequence[Attempt], terms: Terms, window: Window) -> list[str]:
    checks = {receipt.verified for receipt in result}
    strict = terms.proof == "verified"
    lacking = {
        "stale_evidence": not any(_fresh(receipt, window) for receipt in result),
        "missing_digest": strict and result[0].digest is None,
        "check_failed": False in checks,
        "missing_check": strict and checks == {None},
    }
    return [code for code, applies in lacking.items() if applies]


def _fresh(receipt: Attempt, window: Window) -> bool:
    # Without a source time the span's end stands in, and a span that counts began after the freeze.
    return receipt.observed is None or receipt.observed >= window.frozen_at


def _clock_untrusted(receipt: Attempt, window: Window) -> bool:
    end, observed = receipt.end or 0, receipt.observed
    if end < receipt.start or abs(receipt.offset) > window.skew:
        return True
    return observed is not None and (observed == UNREADABLE or observed > end + window.skew)
