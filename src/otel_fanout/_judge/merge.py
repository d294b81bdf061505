"""Whether the step that merges the results waited for them and used them. Judged only where it was declared."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest

from .._model.expressions import key_digest
from .._model.record import BY_START, SpanRecord
from .._model.text import listing, plural, quote
from .._model.values import read_digest
from .._model.verdict import Finding
from .attempts import Attempt, as_of, is_success
from .keys import assess_branch
from .messages import gap_findings, latest_span, subject
from .stand_ins import is_error
from .tally import Tally


def joins_of(tally: Tally) -> list[SpanRecord]:
    index = tally.manifest.join_index
    return [record for record in tally.not_refused() if index.fits(record)] if index else []


def join_findings(tally: Tally, joins: Sequence[SpanRecord]) -> Iterator[Finding]:
    if joins:
        yield from _early_joins(tally, joins)
    if tally.snapshot.outcome != "success" or any(map(_has_joined, joins)):
        return
    index = tally.manifest.join_index
    unsure = filter(_has_joined, tally.stand_ins.unsure)
    if call := next((call for call in unsure if index and index.fits(call)), None):
        message = "the model asked for the join, but it left no span and may or may not have run; give it a span"
        yield Finding("call_ambiguous", None, message, call.span_id)
    else:
        message = "no span that fits `join` succeeded; run that step or correct the selector"
        yield Finding("join_missing", None, message, latest_span(joins))


def _has_joined(join: SpanRecord) -> bool:
    return is_success(join) and not (join.stand_in and is_error(join))


def _early_joins(tally: Tally, joins: Sequence[SpanRecord]) -> Iterator[Finding]:
    """A call without a span, be it the join or a branch's, ran at some time between two model calls."""
    first = min(joins, key=lambda join: join.start)
    latest_start = min(join.end or join.start if join.stand_in else join.start for join in joins)

    def as_recorded(attempt: Attempt) -> Attempt | None:
        return None if _ran_beside(attempt, first) else as_of(attempt, first.start)

    def at_best(attempt: Attempt) -> Attempt | None:
        if attempt.stand_in and attempt.start < latest_start:
            return attempt
        return None if _ran_beside(attempt, first) else as_of(attempt, latest_start)

    unproven = _lacking(tally, joins, as_recorded)
    surely_late = set(_lacking(tally, joins, at_best)) if unproven else set()
    for branch in unproven:
        if branch in surely_late:
            message = f"the join started before {subject(tally, branch)} had finished; make it wait for every path"
            yield Finding("joined_early", branch, message, first.span_id)
        else:
            message = f"nothing shows whether the join waited for {subject(tally, branch)}; give each tool a span"
            yield Finding("call_ambiguous", branch, message, first.span_id)


def _ran_beside(attempt: Attempt, join: SpanRecord) -> bool:
    """Whether they were two tasks of one superstep of a graph. Neither gets the other's result, whichever is faster."""
    for one, other in zip(attempt.timing.supersteps, join.timing.supersteps, strict=False):
        if one != other:
            return one.partition("/")[0] == other.partition("/")[0]
    return False


def merged_findings(tally: Tally, joins: Sequence[SpanRecord], declaring: Sequence[SpanRecord]) -> Iterator[Finding]:
    claims = {
        claim: record.span_id
        for record in sorted(declaring, key=BY_START)
        if record.merge
        for claim in zip_longest(record.merge.digests, record.merge.branches, fillvalue="")
    }
    merged = {digest for digest, _ in claims}
    yield from _unknown_results(tally, claims)

    def if_merged(attempt: Attempt) -> Attempt | None:
        return attempt if attempt.evidence.digest is None or attempt.evidence.digest in merged else None

    for branch in _lacking(tally, joins, if_merged):
        message = f"a result of {subject(tally, branch)} is not among those merged; see where results are gathered"
        dropped = (call for call in tally.statuses[branch].chosen if not if_merged(call))
        yield Finding("result_dropped", branch, message, latest_span(dropped))
    # An optional branch must have proof too, once its result is used.
    for branch, status in tally.gaps.items():
        if status.gap == "unverified" and any(receipt.evidence.digest in merged for receipt in status.chosen):
            yield from gap_findings(tally, branch, "")


def _unknown_results(tally: Tally, claims: Mapping[tuple[str, str], int]) -> Iterator[Finding]:
    """Each claim is a digest and the branch or key that it is said to come from, with the span that says so."""
    branches: dict[str | None, set[str]] = {}
    labels: dict[str | None, set[str | None]] = {}
    for branch, attempts in tally.attempts.items():
        for success in filter(is_success, attempts):
            branches.setdefault(success.evidence.digest, set()).add(branch)
            labels.setdefault(success.evidence.digest, set()).update((branch, success.evaluation.key))
    # A key is content, so merged() gives the digest of whatever it does not know to be a branch's id.
    has_digests = any(read_digest(label) for _, label in claims if label)
    ids = {key_digest(id): id for id in tally.terms} if has_digests else {}
    has_keys = any(terms.keyed for terms in tally.terms.values())
    for (digest, given), span_id in sorted(claims.items()):
        label = ids.get(given, given)
        if label and digest in labels and labels[digest].isdisjoint((label, given, key_digest(given))):
            is_branch = label in tally.terms or not (has_keys or read_digest(label))
            yield _mix_up(label if is_branch else None, sorted(branches[digest]), span_id)
    if unknown := {digest: span_id for (digest, _), span_id in claims.items() if digest not in branches}:
        message = (
            f"{plural(len(unknown), 'merged result')} came from no success of this run; pass merged() the very "
            "values given to attest(), and none from an earlier round"
        )
        yield Finding("unknown_result", None, message, min(unknown.values()))


def _mix_up(claimed: str | None, sources: Sequence[str], span_id: int) -> Finding:
    """`claimed` is None if the result was merged under what may be a key, which must not be named."""
    if claimed is None:
        problem = f"a result of {listing(sources)} was merged under another key or branch than its own"
    else:
        problem = f"the result merged as that of {quote(claimed)} came from {listing(sources)}"
    message = f"{problem}; see where results are paired with their branches"
    return Finding("unknown_result", claimed or sources[0], message, span_id)


def _lacking(tally: Tally, joins: Sequence[SpanRecord], view: Callable[[Attempt], Attempt | None]) -> list[str]:
    """Return the branches that would keep a covered run from being covered if each attempt were as `view` gives it."""
    if not tally.covered:
        return []
    # A join that is itself a branch cannot have ended before it started.
    exempt = {tally.manifest.branch_of(join) for join in joins}
    gaps = set(tally.gaps)
    for branch, attempts in tally.attempts.items():
        if branch in exempt or (seen := [each for each in map(view, attempts) if each is not None]) == attempts:
            continue
        terms, keys = tally.terms[branch], tally.statuses[branch].by_key
        # Under `each` every call is owed, so none can be left out.
        covered = terms.authority != "each" and assess_branch(seen, terms, tally.window, keys).gap is None
        (gaps.discard if covered else gaps.add)(branch)
    short = [it for it in tally.manifest.quorums if len(set(it.members) - gaps) < it.at_least]
    needed = {member for quorum in short for member in quorum.members}
    return sorted(branch for branch in gaps - tally.gaps.keys() if tally.is_required(branch) or branch in needed)
