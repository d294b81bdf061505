"""The rules on calls: `forbidden`, `max_calls` and `after`. A final verdict and `allows` both ask here."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from .._model.record import BY_START, SpanRecord
from .._model.text import plural, quote
from .._model.verdict import Finding, Permission
from .attempt_tally import AttemptTally
from .attempts import Attempt
from .expression_messages import content_problem
from .keys import by_key, unreadable
from .prerequisites import Prerequisite
from .settled import SettledCalls

SettledByBranch = Mapping[str, SettledCalls]
"""For each branch, the calls that a gate has left out of the tally."""


class Breach(NamedTuple):
    finding: Finding
    calls: Sequence[SpanRecord]
    advice: str
    """What to tell a model that is about to make one of the calls."""


def broken_rules(tally: AttemptTally) -> list[Finding]:
    """Return one finding for each way in which a rule was broken, with a span that shows it."""
    calls_of: dict[Finding, list[SpanRecord]] = {}
    for finding, calls, _ in breaches(tally):
        calls_of.setdefault(finding, []).extend(calls)
    findings = [replace(finding, span_id=_culprit(finding, calls).span_id) for finding, calls in calls_of.items()]
    return sorted(findings, key=attrgetter("message"))


def _culprit(finding: Finding, calls: Sequence[SpanRecord]) -> SpanRecord:
    return (max if finding.code == "too_many_calls" else min)(calls, key=BY_START)


def is_made_of(call: SpanRecord, span_ids: Collection[int]) -> bool:
    return call.id in span_ids or call.wrapper_id in span_ids


def permission(tally: AttemptTally, span_ids: Collection[int], earlier: SettledByBranch | None = None) -> Permission:
    """Say whether the call that is made up of these spans breaks no rule."""
    is_the_call = partial(is_made_of, span_ids=span_ids)
    for finding, calls, advice in breaches(tally, is_the_call, earlier):
        if any(map(is_the_call, calls)):
            return Permission(finding.code, advice)
    return Permission()


def breaches(
    tally: AttemptTally, is_asked_about: Callable[[Attempt], bool] | None = None, earlier: SettledByBranch | None = None
) -> Iterator[Breach]:
    """With `is_asked_about`, `after` is checked only for the calls that pass that test."""
    if tally.manifest.forbidden:
        yield from _forbidden(tally)
    if not tally.manifest.rules_calls:
        return
    ordered: list[tuple[Attempt, str, str | None]] = []
    for branch, attempts in tally.attempts.items():
        terms = tally.manifest.terms[branch]
        if not (terms.max_calls or terms.after):
            continue
        # A call that only waits for approval has not run.
        calls = by_key([attempt for attempt in attempts if not attempt.paused], terms)
        if terms.keyed:
            yield from _without_a_key(tally, branch, calls.get(None, ()))
        if terms.max_calls:
            yield from _too_many(tally, branch, calls, earlier[branch].counts if earlier is not None else {})
        if terms.after:
            ordered += [(call, branch, key) for key, each in calls.items() for call in filter(is_asked_about, each)]
    yield from _out_of_order(tally, ordered, earlier)


def _without_a_key(tally: AttemptTally, branch: str, keyless: Sequence[Attempt]) -> Iterator[Breach]:
    """While the parent is open, a call that still runs may yet show its key."""
    terms = tally.manifest.terms[branch]
    running = [call for call in keyless if call.end is None and tally.snapshot.outcome != "open"]
    if calls := unreadable(keyless, terms) + running:
        message = f"branch {quote(branch)} {content_problem(sorted(calls, key=BY_START), terms)}"
        yield Breach(Finding("content_unavailable", branch, message), calls, message)


def _forbidden(tally: AttemptTally) -> Iterator[Breach]:
    for record in tally.not_refused():
        if entries := tally.manifest.forbids(record):
            name = record.tool or record.agent or record.branch or entries[0]
            message = f"{quote(name)} was called, which is forbidden; take it from the agent, or gate it with allows()"
            yield Breach(Finding("forbidden_call", name, message), [record], f"{quote(name)} must not be called")


def _too_many(
    tally: AttemptTally, branch: str, calls: Mapping[str | None, Sequence[Attempt]], earlier: Mapping[str | None, int]
) -> Iterator[Breach]:
    terms = tally.manifest.terms[branch]
    most, scope = terms.max_calls or 0, " for one key" if terms.keyed else ""
    for key, of_key in calls.items():
        count = len(of_key) + earlier.get(key, 0)
        if count > most and (key or not terms.keyed):
            message = (
                f"branch {quote(branch)} had {count:,} calls{scope}, and max_calls is {most}; "
                "see what the extra ones did, and gate it with allows()"
            )
            advice = f"{quote(branch)} has had the {plural(most, 'call')} that it may have{scope}; do not call it again"
            yield Breach(Finding("too_many_calls", branch, message), of_key, advice)


def _out_of_order(
    tally: AttemptTally, calls: Sequence[tuple[Attempt, str, str | None]], earlier: SettledByBranch | None
) -> Iterator[Breach]:
    """Each call comes with its branch and its key."""
    prerequisite = cache(lambda branch: Prerequisite(tally, branch, None if earlier is None else earlier[branch]))
    for call, branch, key in sorted(calls, key=lambda each: each[0].start):
        terms = tally.manifest.terms[branch]
        for first in map(prerequisite, terms.after):
            # A call that should have a key and has none is reported as such, not as out of order.
            is_comparable = key is not None or not (terms.keyed and first.is_keyed)
            if is_comparable and (breach := _too_soon(branch, key, call, first)):
                yield breach


def _too_soon(branch: str, key: str | None, call: Attempt, first: Prerequisite) -> Breach | None:
    if (status := first.status_at(call.start, key)).gap is None:
        return None
    if status.codes == ("limit_exceeded",):
        message = f"branch {quote(first.branch)} has a plan that is over a limit, so its order cannot be checked"
        return Breach(Finding("limit_exceeded", first.branch, message), [call], message)
    if status.codes == ("content_unavailable",) or (first.has_keyless_calls and status.gap == "missing"):
        message = f"branch {quote(first.branch)} {first.content_problem}"
        return Breach(Finding("content_unavailable", first.branch, message), [call], message)
    if first.may_have_ended_before(call, key):
        message = (
            f"branch {quote(branch)} and {quote(first.branch)} ran between the same two model calls, and nothing "
            "shows their order; give each tool a span"
        )
        return Breach(Finding("call_ambiguous", branch, message), [call], message)
    scope = " for the same key" if key and first.is_keyed else ""
    message = (
        f"branch {quote(branch)} started before {quote(first.branch)} was covered{scope}; "
        "see what that call did, and gate it with allows()"
    )
    problem = "call that first, and wait for its result" if status.gap == "missing" else "that did not pass"
    advice = f"{quote(branch)} may run only after {quote(first.branch)} has passed{scope}; {problem}"
    return Breach(Finding("out_of_order", branch, message), [call], advice)
