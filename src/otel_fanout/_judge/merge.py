"""Whether the step that merges the results waited for them and used them. Judged only where it was declared."""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from .._model.record import SpanRecord
from .._model.text import listing, plural, quote
from .._model.verdict import Finding
from .attempts import Attempt, as_of, is_success
from .keys import assess_branch
from .messages import gap_findings, subject
from .tally import Tally


def joins_of(tally: Tally) -> list[SpanRecord]:
    index = tally.manifest.join_index
    return [record for record in tally.not_refused() if index.fits(record)] if index else []


def join_findings(tally: Tally, joins: Sequence[SpanRecord]) -> Iterator[Finding]:
    if joins:
        first = min(joins, key=lambda join: join.start)
        for branch in _lacking(tally, joins, lambda it: None if _ran_beside(it, first) else as_of(it, first.start)):
            message = f"the join started before {subject(tally, branch)} had finished; make it wait for every path"
            yield Finding("joined_early", branch, message)
    if tally.snapshot.outcome == "success" and not any(map(is_success, joins)):
        yield Finding("join_missing", None, "no span that fits `join` succeeded; run that step or correct the selector")


def _ran_beside(attempt: Attempt, join: SpanRecord) -> bool:
    """Whether they were two tasks of one superstep of a graph. Neither gets the other's result, whichever is faster."""
    for one, other in zip(attempt.timing.supersteps, join.timing.supersteps, strict=False):
        if one != other:
            return one.partition("/")[0] == other.partition("/")[0]
    return False


def merged_findings(tally: Tally, joins: Sequence[SpanRecord], declaring: Sequence[SpanRecord]) -> Iterator[Finding]:
    claims = {
        pair
        for record in declaring
        if record.merge
        for pair in zip_longest(record.merge.digests, record.merge.branches, fillvalue="")
    }
    merged = {digest for digest, _ in claims}
    yield from _unknown_results(tally, claims)
    for branch in _lacking(
        tally, joins, lambda it: it if it.evidence.digest is None or it.evidence.digest in merged else None
    ):
        message = f"a result of {subject(tally, branch)} is not among those merged; see where results are gathered"
        yield Finding("result_dropped", branch, message)
    # An optional branch must have proof too, once its result is used.
    for branch, status in tally.gaps.items():
        if status.gap == "unverified" and any(receipt.evidence.digest in merged for receipt in status.chosen):
            yield from gap_findings(tally, branch, "")


def _unknown_results(tally: Tally, claims: set[tuple[str, str]]) -> Iterator[Finding]:
    sources: dict[str | None, set[str]] = {}
    for branch, attempts in tally.attempts.items():
        for success in filter(is_success, attempts):
            sources.setdefault(success.evidence.digest, set()).add(branch)
    for digest, branch in sorted(claims):
        if branch and digest in sources and branch not in sources[digest]:
            message = (
                f"the result merged as that of {quote(branch)} came from {listing(sorted(sources[digest]))}; "
                "see where results are paired with their branches"
            )
            yield Finding("unknown_result", branch, message)
    if unknown := {digest for digest, _ in claims if digest not in sources}:
        message = (
            f"{plural(len(unknown), 'merged result')} came from no success of this run; pass merged() the very "
            "values given to attest(), and none from an earlier round"
        )
        yield Finding("unknown_result", None, message)


def _lacking(tally: Tally, joins: Sequence[SpanRecord], view: Callable[[Attempt], Attempt | None]) -> list[str]:
    """The branches that keep a covered run from being covered, when only a view of the attempts counts."""
    if not tally.covered:
        return []
    # A join that is itself a branch cannot have ended before it started.
    exempt = {tally.manifest.branch_of(join) for join in joins}
    gaps = set(tally.gaps)
    for branch, attempts in tally.attempts.items():
        if branch in exempt or (seen := [each for each in map(view, attempts) if each is not None]) == attempts:
            continue
        terms, keys = tally.manifest.terms[branch], tally.statuses[branch].by_key
        # Under `each` every call is owed, so none can be left out.
        covered = terms.authority != "each" and assess_branch(seen, terms, tally.window, keys).gap is None
        (gaps.discard if covered else gaps.add)(branch)
    short = [it for it in tally.manifest.quorums if len(set(it.members) - gaps) < it.at_least]
    needed = {member for quorum in short for member in quorum.members}
    return sorted(branch for branch in gaps - tally.gaps.keys() if tally.is_required(branch) or branch in needed)
