"""The rules on a run's branches. Each is a function from the tally to findings, whose codes decide the state."""

from collections.abc import Iterator
from itertools import chain

from .._model import limits
from .._model.text import listing, plural, quote
from .._model.verdict import Finding
from . import messages
from .authority import is_clock_untrusted
from .blind_instrumentations import untraceable_calls
from .keys import by_key
from .lost_requests import lost_requested_failures
from .states import UNSEEN
from .tally import Tally
from .unsure import rules_on_calls


def misfits(tally: Tally) -> Iterator[Finding]:
    """Spans that could not be put where they claim to belong."""
    for (code, ids), span_id in sorted(tally.misfits.items()):
        if code == "unknown_branch":
            message = f"a span names the branch {quote(ids[0])}, which the manifest lacks; add it or correct the id"
        else:
            message = f"one span fits the branches {listing(ids)}; tell them apart by `attributes` or with branch()"
        yield Finding(code, ids[0], message, span_id)


def trust(tally: Tally) -> Iterator[Finding]:
    """Attempts that cannot be believed."""
    skew = tally.window.skew
    for branch, attempts in tally.attempts.items():
        if doubted := [attempt.span_id for attempt in attempts if is_clock_untrusted(attempt, skew)]:
            message = f"{messages.subject(tally, branch)} {messages.clock_problem(tally, branch)}"
            yield Finding("clock_untrusted", branch, message, min(doubted))
    if max(map(len, tally.spans.values()), default=0) > limits.ATTEMPTS_PER_BRANCH:
        message = f"a branch has more than the limit of {limits.ATTEMPTS_PER_BRANCH:,} attempts; split the run"
        yield Finding("limit_exceeded", None, message)


def lost_failures(tally: Tally) -> Iterator[Finding]:
    for orphan in tally.snapshot.orphans:
        branch = orphan.check if orphan.check in tally.manifest.terms else tally.manifest.branch_of(orphan)
        if branch is None or not orphan.has_failure:
            continue
        # What another manifest expects of the call says nothing here.
        expressions = tally.manifest.terms[branch].expressions
        if orphan.failed or orphan.evaluation.name in (None, expressions and expressions.name):
            message = (
                f"a {'call' if orphan.failed else 'check'} of {quote(branch)} failed without any trace context, and "
                f"may belong to this run; {messages.CARRY_THE_CONTEXT}"
            )
            yield Finding("context_lost", branch, message, orphan.span_id)


def required(tally: Tally) -> Iterator[Finding]:
    """Every required branch must be covered, and no branch may be in conflict."""
    deciding = [
        branch
        for branch, status in tally.gaps.items()
        if status.gap == "conflicting" or "limit_exceeded" in status.codes or tally.is_required(branch)
    ]
    return _findings_of_gaps(tally, deciding)


def _findings_of_gaps(tally: Tally, branches: list[str]) -> Iterator[Finding]:
    hints = messages.absence_hints(tally) if branches else {}
    for branch in branches:
        yield from messages.gap_findings(tally, branch, hints.get(branch, hints[None]))


def quorums(tally: Tally) -> Iterator[Finding]:
    for quorum in tally.unmet_quorums:
        unseen = [it for it in quorum.members if it in tally.gaps and UNSEEN.issuperset(tally.gaps[it].codes)]
        if tally.count_covered(quorum.members) + len(unseen) >= quorum.at_least:
            # The quorum may well have been met, so what is wrong is that these members could not be seen.
            for branch in unseen:
                yield from messages.gap_findings(tally, branch, "")
            continue
        message = (
            f"{tally.count_covered(quorum.members)} of {plural(len(quorum.members), 'optional branch')} finished with "
            f"proof, and the quorum{f' {quote(quorum.name)}' if quorum.name else ''} is {quorum.at_least}"
        )
        yield Finding("quorum_not_met", None, message)


RULES = (misfits, trust, lost_failures, lost_requested_failures, untraceable_calls, rules_on_calls, required, quorums)


def reported_gaps(tally: Tally) -> list[str]:
    """The branches that a verdict lists. An optional one is not missed once its quorums are met."""
    needed = {member for quorum in tally.unmet_quorums for member in quorum.members}
    return [
        branch
        for branch, status in tally.gaps.items()
        if status.gap != "missing" or branch in needed or tally.is_required(branch)
    ]


def remarks(tally: Tally, gaps: list[str]) -> Iterator[Finding]:
    """Findings that decide nothing."""
    if tally.below and (lost := tally.below.lost_evidence):
        yield messages.lost_evidence(sorted({record.name for record in lost}))
    yield from _findings_of_gaps(tally, [branch for branch in gaps if not tally.is_required(branch)])
    for branch, attempts in tally.attempts.items():
        if len(attempts) > 1 or tally.manifest.has_expressions:
            yield from _surplus(tally, branch)


def _surplus(tally: Tally, branch: str) -> Iterator[Finding]:
    """Calls that were not owed: those for other keys than the branch's `items`, and successes that were repeated."""
    terms, status, name = tally.terms[branch], tally.statuses[branch], messages.subject(tally, branch)
    calls = by_key(tally.attempts[branch], terms) if terms.items is not None and not terms.plan_gap else {}
    if others := [each for key, each in calls.items() if key and key not in (terms.items or ())]:
        message = f"{name} was also called for {plural(len(others), 'key')} not among its `items`, which is ignored"
        yield Finding("unplanned_calls", branch, message, messages.latest_span(chain(*others)))
    if terms.authority == "unique" and not terms.max_calls and status.gap is None:
        results = status.by_key.values() if status.by_key is not None else [status]
        counts = [(len({each.attempt_id for each in result.chosen}), result.chosen) for result in results]
        if (most := max((count for count, _ in counts), default=0)) > 1:
            span_id = messages.latest_span(chain(*(chosen for count, chosen in counts if count == most)))
            yield Finding("repeated_calls", branch, f"{name} succeeded {most:,} times; {messages.REPEATS}", span_id)
