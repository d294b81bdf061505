"""A branch with `key`: each key is work of its own, and the calls with one key are its attempts."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from .._model.terms import Terms
from .attempts import Attempt, is_receipt, is_success
from .authority import GAPS, NEVER_STARTED, BranchStatus, ResultWindow, assess, lacks_content, pending_of


def by_key(attempts: Iterable[Attempt], terms: Terms) -> dict[str | None, list[Attempt]]:
    """Group the calls by key. None holds those whose key is unknown, and all calls of a branch without `key`."""
    found: dict[str | None, list[Attempt]] = {}
    for attempt in attempts:
        known = terms.expressions is not None and attempt.evaluation.name == terms.expressions.name
        found.setdefault(attempt.evaluation.key if known else None, []).append(attempt)
    return found


def unreadable(keyless: Iterable[Attempt], terms: Terms) -> list[Attempt]:
    """Return the calls that may have been for any key. One that failed on arguments without a key was for none."""
    return [each for each in keyless if is_success(each) or (each.failed and lacks_content(each, terms))]


def _pending_among(keyless: Sequence[Attempt], attempts: Sequence[Attempt]) -> list[Attempt]:
    """A call that paused before it showed its key is answered by a later call with any key."""
    ids = {each.id for each in keyless}
    return [each for each in pending_of(attempts, list(filter(is_receipt, attempts))) if each.id in ids]


def unknown_plan(gap: str) -> BranchStatus:
    """The status of a branch whose plan is still to come, or could not be read."""
    return BranchStatus("missing" if gap == "plan_pending" else "unverified", (gap,))


def assess_branch(
    attempts: Sequence[Attempt], terms: Terms, window: ResultWindow, owed: Iterable[str] | None = None
) -> BranchStatus:
    """`owed` are the keys that must be covered. Default: the branch's `items`, or else every key that was called."""
    if terms.keyed:
        status = _assess_keys(attempts, terms, window, owed)
    else:
        status = assess(attempts, terms, window) if attempts or terms.min_calls else BranchStatus(None)
    if terms.plan_gap is None:
        return status
    return replace(_worst_of([status, unknown_plan(terms.plan_gap)]), by_key=status.by_key)


def _assess_keys(
    attempts: Sequence[Attempt], terms: Terms, window: ResultWindow, owed: Iterable[str] | None
) -> BranchStatus:
    fewest_keys = _fewest_keys(terms)
    if terms.items == {} and not fewest_keys:
        return BranchStatus(None, by_key={})
    calls = by_key(attempts, terms)
    keyless = calls.pop(None, [])
    if owed is None:
        owed = sorted(filter(None, calls)) if terms.items is None else terms.items
    keys = {key: assess(calls[key], terms, window) if key in calls else NEVER_STARTED for key in owed}
    statuses = list(keys.values())
    if unreadable(keyless, terms):
        statuses.append(BranchStatus("unverified", ("content_unavailable",)))
    elif counting := _pending_among(keyless, attempts) if keys and keyless else keyless:
        statuses.append(assess(counting, terms, window))  # they still run or wait, or nothing else was called
    elif len(keys) < fewest_keys:
        statuses.append(BranchStatus("missing", ("too_few_calls" if keys else "never_started",)))
    status = _worst_of(statuses)
    codes = tuple("items_missing" if code == "never_started" and attempts else code for code in status.codes)
    return replace(status, codes=codes, by_key=keys)


def _fewest_keys(terms: Terms) -> int:
    """Beside `items`, `min_calls` matters only if it was given and one of the two comes from a plan."""
    planned = {plan.key for plan in terms.plans}
    matters = terms.items is None or "min_calls" in planned or ("items" in planned and terms.min_calls > 1)
    return terms.min_calls if matters else 0


def _worst_of(statuses: Sequence[BranchStatus]) -> BranchStatus:
    """The worst gap with all of its codes, and the chosen attempts of every status."""
    gaps = {status.gap for status in statuses}
    gap = next((each for each in GAPS if each in gaps), None)
    codes = tuple(dict.fromkeys(code for status in statuses if status.gap == gap for code in status.codes))
    return BranchStatus(gap, codes, [receipt for status in statuses for receipt in status.chosen])
