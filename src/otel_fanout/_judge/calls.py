"""Spares a gate from going through all the calls of an `each` branch again, whenever one of them ends."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf

from msgspec.structs import replace

from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .ancestry import ancestors
from .attempts import Attempt, apply_checks, attempts_of, is_receipt, is_success
from .authority import Standing, Window, assess
from .below import Below


class Calls:
    """The attempts of one branch, by the span at the top of their wrappers, and by how each stands alone.

    Under `each`, calls that stand alike say together what one of them says, apart from their number.
    """

    def __init__(self, branch: str, manifest: FrozenManifest, window: Window, steps: Mapping[int, SpanRecord]) -> None:
        self._branch, self._manifest, self._window, self._steps = branch, manifest, window, steps
        self._alone = replace(manifest.terms[branch], min_calls=1)
        self.top_of: dict[int, int] = {}
        self._nested: dict[int, list[int]] = {}
        self._unchecked: dict[int, list[Attempt]] = {}
        self._attempts: dict[int, list[Attempt]] = {}
        self._checks = _Checks()
        self._alike: dict[Standing, dict[int, Attempt]] = {}
        self._results: Counter[object] = Counter()
        self._deliveries: Counter[object] = Counter()
        self._running: Counter[object] = Counter()
        self._tops_named: set[bool] = set()
        self._above_tops: set[int] = set()
        self._unknown: set[int | None] = set()
        self.entangled = False
        """Whether calls bear on one another, so that only all of them together can be judged."""

    def update(self, changed: Iterable[SpanRecord], checks: Sequence[SpanRecord], below: Below | None) -> None:
        """`checks` has all of the branch's, in the order in which they came."""
        self.entangled |= any(id in self._steps for id in self._unknown)
        tops = {self._place(self._steps[step.id]) for step in changed}
        for top in tops:
            spans = [self._steps[id] for id in self._nested[top]]
            self._unchecked[top] = attempts_of(below.enriched(spans) if below else spans, self._steps)
            self._checks.offer(top, self._unchecked[top])
        for top in tops | self._checks.deal(checks):
            for attempt in self._attempts.get(top, ()):
                self._count(attempt, -1)
            own = self._checks.of_call.get(top)
            self._attempts[top] = apply_checks(self._unchecked[top], own) if own else self._unchecked[top]
            for attempt in self._attempts[top]:
                self._count(attempt, +1)
        self.entangled |= bool(checks) and self._checks.in_doubt

    def _place(self, span: SpanRecord) -> int:
        """Returns the id of its topmost wrapper."""
        chain = [span, *ancestors(span, self._steps)]
        own = [step for step in chain if self._manifest.branch_of(step) == self._branch] or [span]
        top = own[-1]
        self._tops_named.add(top.branch is not None)
        # A span may turn out to be of another branch, to wrap earlier ones, or to be the wrapper of one beside it.
        self.entangled |= (
            self._manifest.branch_of(span) != self._branch
            or span.id in self._above_tops
            or self.top_of.get(span.id, top.id) != top.id
            or len(self._tops_named) > 1
        )
        self._above_tops.update(step.id for step in ancestors(top, self._steps))
        self._unknown.add(chain[-1].parent_id)
        if span.id not in self.top_of:
            self.top_of[span.id] = top.id
            self._nested.setdefault(top.id, []).append(span.id)
        return self.top_of[span.id]

    def _count(self, attempt: Attempt, sign: int) -> None:
        alike = self._alike.setdefault(replace(assess([attempt], self._alone, self._window), chosen=()), {})
        if sign > 0:
            alike[attempt.id] = attempt
        else:
            del alike[attempt.id]
        delivery = attempt.attempt or attempt.id
        if is_receipt(attempt):
            _add(self._results, attempt.digest or attempt.id, sign)
        _add(self._deliveries if is_receipt(attempt) else self._running, delivery, sign)
        # A later call answers a pause, and a redelivery takes over from a call that never ended.
        self.entangled |= attempt.paused or (delivery in self._deliveries and delivery in self._running)

    def standing(self) -> Standing:
        """Its `chosen` are only examples."""
        examples = [_any_of(alike) for alike in self._alike.values() if alike]
        enough = min(len(self._results), len(self._deliveries)) >= self._manifest.terms[self._branch].min_calls
        return assess(examples, replace(self._alone, min_calls=1 if enough else len(examples) + 1), self._window)


class _Checks:
    """Deals each check to one call. That is enough until a check could go to several, or to another than at first."""

    def __init__(self) -> None:
        self.of_call: dict[int, list[SpanRecord]] = {}
        self.in_doubt = False
        self._dealt = 0
        self._successes: dict[int, set[tuple[int, str | None]]] = {}
        self._starts: list[tuple[int, int]] = []
        """Of the successes, each with its call."""
        self._calls_with: dict[str | None, set[int]] = {}
        self._checked: set[str | None] = set()
        self._dealt_by_time = -inf
        """The end of the last check that no digest led to its call."""

    def offer(self, call: int, attempts: Iterable[Attempt]) -> None:
        before = self._successes.get(call, set())
        now = self._successes[call] = {(it.start, it.digest) for it in attempts if is_success(it)}
        self.in_doubt |= not before <= now
        for start, digest in now - before:
            self.in_doubt |= start <= self._dealt_by_time
            insort(self._starts, (start, call))
            if digest is not None:
                self.in_doubt |= digest in self._checked
                self._calls_with.setdefault(digest, set()).add(call)

    def deal(self, checks: Sequence[SpanRecord]) -> set[int]:
        """Returns the calls that got one."""
        new, self._dealt = checks[self._dealt :], len(checks)
        changed: set[int] = set()
        for check in new:
            calls = self._calls_with.get(check.digest) or self._by_time(check)
            self.in_doubt |= len(calls) > 1
            if len(calls) == 1:
                (call,) = calls
                self.of_call.setdefault(call, []).append(check)
                changed.add(call)
            self._checked.add(check.digest)
        return changed

    def _by_time(self, check: SpanRecord) -> set[int]:
        # An earlier check may have given this digest to its call.
        self.in_doubt |= check.digest is not None and check.digest in self._checked
        self._dealt_by_time = max(self._dealt_by_time, check.end or 0)
        place = bisect_right(self._starts, (check.end, inf))
        if not place:
            return set()
        # Of those that started together, the first and the last show whether they are of one call.
        start, call = self._starts[place - 1]
        return {call, self._starts[bisect_left(self._starts, (start,))][1]}


def _any_of(attempts: dict[int, Attempt]) -> Attempt:
    # Iterating would first pass over the places of all that were deleted.
    return attempts.setdefault(*attempts.popitem())


def _add(counts: Counter[object], key: object, sign: int) -> None:
    counts[key] += sign
    if not counts[key]:
        del counts[key]
