"""A branch with `key`: each key is work of its own, and the calls with one key are its attempts."""

from collections.abc import Iterable, Sequence

from .._model.terms import Terms
from .attempts import Attempt, is_receipt, is_success
from .authority import GAPS, BranchStatus, Window, assess, lacks_content, pending_of


def by_key(attempts: Iterable[Attempt], terms: Terms) -> dict[str | None, list[Attempt]]:
    """Under None: the calls whose key is not known, and all calls of a branch without `key`."""
    found: dict[str | None, list[Attempt]] = {}
    for attempt in attempts:
        known = terms.expressions is not None and attempt.evaluation.name == terms.expressions.name
        found.setdefault(attempt.evaluation.key if known else None, []).append(attempt)
    return found


def unreadable(keyless: Iterable[Attempt], terms: Terms) -> list[Attempt]:
    """Those that may have been for any key. A call that failed on arguments without a key was for none."""
    return [each for each in keyless if is_success(each) or (each.failed and lacks_content(each, terms))]


def _pending_among(keyless: Sequence[Attempt], attempts: Sequence[Attempt]) -> list[Attempt]:
    """A call that paused before it showed its key is answered by a later call with any key."""
    ids = {each.id for each in keyless}
    return [each for each in pending_of(attempts, list(filter(is_receipt, attempts))) if each.id in ids]


def assess_branch(
    attempts: Sequence[Attempt], terms: Terms, window: Window, owed: Iterable[str] | None = None
) -> BranchStatus:
    """`owed` are the keys that must be covered. Default: the branch's `items`, or else every key that was called."""
    if not terms.keyed:
        return assess(attempts, terms, window)
    if terms.items == {}:
        return BranchStatus(None, by_key={})
    calls = by_key(attempts, terms)
    keyless = calls.pop(None, [])
    if owed is None:
        owed = sorted(filter(None, calls)) if terms.items is None else terms.items
    keys = {key: assess(calls.get(key, ()), terms, window) for key in owed}
    statuses = list(keys.values())
    if unreadable(keyless, terms):
        statuses.append(BranchStatus("unverified", ("content_unavailable",)))
    elif counting := _pending_among(keyless, attempts) if keys and keyless else keyless:
        statuses.append(assess(counting, terms, window))  # they still run or wait, or nothing else was called
    elif terms.items is None and len(keys) < terms.min_calls:
        statuses.append(BranchStatus("missing", ("too_few_calls" if keys else "never_started",)))
    gaps = {status.gap for status in statuses}
    gap = next((each for each in GAPS if each in gaps), None)
    codes = tuple(dict.fromkeys(code for status in statuses if status.gap == gap for code in status.codes))
    if attempts:
        codes = tuple("items_missing" if code == "never_started" else code for code in codes)
    return BranchStatus(gap, codes, [receipt for status in statuses for receipt in status.chosen], keys)
