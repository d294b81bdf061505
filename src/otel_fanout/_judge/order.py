"""The rules on calls: `forbidden`, `max_calls` and `after`. A final verdict and `allows` both ask here."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from .._model.record import COARSE_ERROR, SpanRecord
from .._model.snapshot import Snapshot
from .._model.text import plural, quote
from .._model.verdict import Finding, Permission
from .attempts import Attempt, as_of, with_checks
from .authority import BranchStatus, assess
from .keys import assess_branch, by_key, unreadable
from .messages import NO_CONTENT
from .tally import Tally


class Breach(NamedTuple):
    finding: Finding
    calls: Sequence[SpanRecord]
    advice: str
    """For the model that is about to make one of the calls."""


def broken_rules(tally: Tally) -> list[Finding]:
    return sorted({breach.finding for breach in breaches(tally)}, key=lambda finding: finding.message)


def permission(snapshot: Snapshot, span_ids: Sequence[int]) -> Permission:
    """Whether the call that is made up of these spans of the snapshot breaks no rule."""

    def is_the_call(call: Attempt) -> bool:
        return call.id in span_ids or call.wrapper_id in span_ids

    for finding, calls, advice in breaches(Tally(snapshot), is_the_call):
        if any(map(is_the_call, calls)):
            return Permission(finding.code, advice)
    return Permission()


def breaches(tally: Tally, is_asked_about: Callable[[Attempt], bool] | None = None) -> Iterator[Breach]:
    """With `is_asked_about`, the order of the other calls is not looked at."""
    if tally.manifest.forbidden:
        yield from _forbidden(tally)
    if not tally.manifest.rules_calls:
        return
    earlier: dict[str, _Prerequisite] = {}
    for branch, attempts in tally.attempts.items():
        terms = tally.manifest.terms[branch]
        if not (terms.max_calls or terms.after):
            continue
        # A call that only waits for approval has not run.
        calls = by_key([attempt for attempt in attempts if not attempt.paused], terms)
        known = {key: each for key, each in calls.items() if key or not terms.keyed}
        if terms.keyed:
            yield from _without_a_key(tally, branch, calls.get(None, ()))
        if terms.max_calls:
            yield from _too_many(tally, branch, list(known.values()), terms.max_calls)
        for other in terms.after:
            if other not in earlier:
                earlier[other] = _Prerequisite(tally, other)
            for key, each in (known if earlier[other].is_keyed else calls).items():
                yield from _too_soon(branch, key, filter(is_asked_about, each), earlier[other])


def _without_a_key(tally: Tally, branch: str, keyless: Sequence[Attempt]) -> Iterator[Breach]:
    """While the parent is open, a call that still runs may yet show its key."""
    running = [call for call in keyless if call.end is None and tally.snapshot.outcome != "open"]
    if calls := unreadable(keyless, tally.manifest.terms[branch]) + running:
        message = f"branch {quote(branch)} {NO_CONTENT}"
        yield Breach(Finding("content_unavailable", branch, message), calls, message)


def _forbidden(tally: Tally) -> Iterator[Breach]:
    for record in tally.not_refused():
        if entries := tally.manifest.forbids(record):
            name = record.tool or record.agent or record.branch or entries[0]
            message = f"{quote(name)} was called, which is forbidden; take it from the agent, or gate it with allows()"
            yield Breach(Finding("forbidden_call", name, message), [record], f"{quote(name)} must not be called")


def _too_many(tally: Tally, branch: str, by_work: Sequence[Sequence[Attempt]], most: int) -> Iterator[Breach]:
    scope = " for one key" if tally.manifest.terms[branch].keyed else ""
    for calls in by_work:
        if len(calls) > most:
            message = (
                f"branch {quote(branch)} had {len(calls):,} calls{scope}, and max_calls is {most}; "
                "see what the extra ones did, and gate it with allows()"
            )
            advice = f"{quote(branch)} has had the {plural(most, 'call')} that it may have{scope}; do not call it again"
            yield Breach(Finding("too_many_calls", branch, message), calls, advice)


class _Prerequisite:
    """A branch that others come after, as it stood at earlier moments."""

    def __init__(self, tally: Tally, branch: str) -> None:
        self.branch, self._tally, self._terms = branch, tally, tally.manifest.terms[branch]
        self._attempts = tally.attempts.get(branch, ())
        self._by_key = by_key(self._attempts, self._terms)
        self.is_keyed = self._terms.keyed
        self.has_keyless_calls = self._terms.keyed and bool(unreadable(self._by_key.get(None, ()), self._terms))
        self._changes: dict[str | None, list[int]] = {}
        self._known: dict[tuple[str | None, int], BranchStatus] = {}

    def status_at(self, moment: int, key: str | None) -> BranchStatus:
        """Of that key if both branches have keys, else of the whole branch."""
        key = key if self._terms.keyed else None
        attempts = self._attempts if key is None else self._by_key.get(key, ())
        if key not in self._changes:
            spans = [span for each in attempts for span in (each, *self._tally.checks.get(each.id, ()))]
            ends = [span.end - span.timing.coarse * COARSE_ERROR for span in spans if span.end is not None]
            self._changes[key] = sorted(ends + [span.start for span in spans])
        period = key, bisect_right(self._changes[key], moment)
        if period not in self._known:
            then = [seen for attempt in attempts if (seen := as_of(self._checked_by(attempt, moment), moment))]
            self._known[period] = (assess_branch if key is None else assess)(then, self._terms, self._tally.window)
        return self._known[period]

    def _checked_by(self, attempt: Attempt, moment: int) -> Attempt:
        checks = [check for check in self._tally.checks.get(attempt.id, ()) if check.ended_by(moment)]
        return with_checks(self._tally.unchecked.get(attempt.id, attempt), checks)


def _too_soon(branch: str, key: str | None, calls: Iterable[Attempt], first: _Prerequisite) -> Iterator[Breach]:
    for call in calls:
        if (status := first.status_at(call.start, key)).gap is None:
            continue
        scope = " for the same key" if key and first.is_keyed else ""
        if status.codes == ("content_unavailable",) or (first.has_keyless_calls and status.gap == "missing"):
            message = f"branch {quote(first.branch)} {NO_CONTENT}"
            yield Breach(Finding("content_unavailable", first.branch, message), [call], message)
            continue
        message = (
            f"branch {quote(branch)} started before {quote(first.branch)} was covered{scope}; "
            "see what that call did, and gate it with allows()"
        )
        problem = "call that first, and wait for its result" if status.gap == "missing" else "that did not pass"
        advice = f"{quote(branch)} may run only after {quote(first.branch)} has passed{scope}; {problem}"
        yield Breach(Finding("out_of_order", branch, message), [call], advice)
