"""Whether the step that merges the results waited for them and used them. Judged only where it was declared."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from .authority import assess
from .receipts import Attempt, is_receipt
from .tally import Tally


class Merge(msgspec.Struct, frozen=True):
    unknown: frozenset[str] = frozenset()
    """Merged digests that no success of the run has."""
    unproven: tuple[str, ...] = ()
    """Optional branches whose result was merged without proof."""
    not_awaited: tuple[str, ...] = ()
    """Branches that the run lacked when its join started."""
    dropped: tuple[str, ...] = ()
    """Branches that the run lacks among the merged results."""
    join_missing: bool = False


UNDECLARED = Merge()


def judge_merge(tally: Tally) -> Merge:
    merged, joins = tally.merged, tally.joins.values()
    if merged is None and tally.manifest.join is None:
        return UNDECLARED
    covered = tally.covers(tally.required_covered, tally.optional_covered)
    succeeded = any(is_receipt(join) and not join.failed for join in joins)
    merge = Merge(join_missing=tally.manifest.join is not None and not succeeded)
    if joins and covered:
        moment = min(join.start for join in joins)
        # A join that is itself a branch cannot have ended before it started.
        exempt = {tally.manifest.branch_of(join) for join in joins}
        merge = replace(merge, not_awaited=_lacking(tally, lambda attempt: _as_of(attempt, moment), exempt))
    if merged is None:
        return merge
    known = {each.digest for found in tally.attempts.values() for each in found if is_receipt(each) and not each.failed}
    unproven = [
        branch
        for branch, standing in tally.standings.items()
        if standing.gap == "unverified" and any(receipt.digest in merged for receipt in standing.chosen)
    ]
    exempt = {tally.manifest.branch_of(join) for join in joins}
    used = merged | {None}
    dropped = _lacking(tally, lambda attempt: attempt if attempt.digest in used else None, exempt) if covered else ()
    return replace(merge, unknown=frozenset(merged - known), unproven=tuple(unproven), dropped=dropped)


def _as_of(attempt: Attempt, moment: int) -> Attempt | None:
    if attempt.end is not None and attempt.end <= moment:
        return attempt
    return replace(attempt, end=None) if attempt.start <= moment else None


def _lacking(tally: Tally, view: Callable[[Attempt], Attempt | None], exempt: set[str | None]) -> tuple[str, ...]:
    """The branches that keep a covered run from being covered when its attempts are seen through `view`."""
    lost: dict[bool, list[str]] = {True: [], False: []}
    gained = 0
    for branch, attempts in tally.attempts.items():
        seen = [each for each in map(view, attempts) if each is not None]
        if seen == attempts or branch in exempt:
            continue
        terms = tally.manifest.terms[branch]
        # Under `each` every call is owed, so none can be left out.
        covered = terms.authority != "each" and assess(seen, terms, tally.window).gap is None
        if tally.standing(branch).gap is not None:
            gained += covered
        elif not covered:
            lost[terms.required].append(branch)
    short = tally.optional_covered + gained - len(lost[False]) < tally.manifest.optional_quorum
    return tuple(sorted(lost[True] + (lost[False] if short else [])))
