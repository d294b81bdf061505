"""The values that `items`, `min_calls` and `when` take from the run itself.

A plan's query was run on each successful call of its source. The plan is all that those calls gave together: every
item, the highest number, and true if any was true. So a later call can add to a plan, and never takes from it.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from .._model import limits
from .._model.expressions import item_id
from .._model.outcomes import NO_READING, PARENT, Outcome
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.terms import Plan, Terms
from .._model.text import printable
from .attempts import Attempt, as_of, is_receipt, is_success
from .authority import pending_of
from .borrowed import Conversations, agent_outcomes, has_output, outcome_in, reading_of

_START = attrgetter("start")
_GAPS = ("limit_exceeded", "content_unavailable", "check_failed", "plan_pending")
"""Why a plan may not be known. The first that applies counts."""


class Statement(NamedTuple):
    """What one call of a plan's source gave."""

    call: SpanRecord | None
    """None if not even the call was recorded."""
    outcome: Outcome | None
    """None if the call's content is lacking."""

    @property
    def gap(self) -> str | None:
        if self.outcome is None or self.outcome.limit in ("size", "two_spans"):
            return "content_unavailable"
        return "limit_exceeded" if self.outcome.limit else "check_failed" if self.outcome.error else None

    @property
    def span_id(self) -> int | None:
        return None if self.call is None else self.call.span_id


class Item(NamedTuple):
    """One item of a plan, in the statement that first had it."""

    statement: Statement
    position: int


class PlanValue(NamedTuple):
    plan: Plan
    items: Mapping[str, Item]
    """The planned items, by their ids."""
    number: int
    """The highest number. For `when` it is 1 if the query was ever true."""
    gap: str | None
    decisive: Statement | None
    """The statement that caused the gap, or else the one that gave the count."""


def with_plan_checks(attempt: Attempt, terms: Terms) -> Attempt:
    """A call whose plan is an error, or of the wrong type, has failed its check."""
    outcomes = attempt.evaluation.outcomes or {}
    queries = terms.expressions.plans if terms.expressions else ()
    if any(query.id in outcomes and outcomes[query.id].error for query in queries):
        return replace(attempt, evidence=replace(attempt.evidence, verified=False))
    return attempt


class Plans:
    def __init__(
        self,
        snapshot: Snapshot,
        attempts: Mapping[str, Sequence[Attempt]],
        conversations: Conversations,
        is_awaited: Callable[[str], bool],
        may_have_run_unseen: Callable[[str], bool],
    ) -> None:
        """
        Args:
            is_awaited: Whether a branch must succeed before a plan that it is the source of is known.
            may_have_run_unseen: Whether a branch may have had a call of which there is no sure record.
        """
        self._may_have_run_unseen = may_have_run_unseen
        self._snapshot, self._manifest = snapshot, snapshot.manifests[-1]
        self._attempts, self._conversations, self._is_awaited = attempts, conversations, is_awaited
        self._values: dict[Plan, PlanValue] = {}
        self.has_numbered_items = False
        """Whether a message has given an item's number where this process knows its text."""

    def of(self, branch: str, key: str) -> PlanValue | None:
        """The value of the branch's `items`, `min_calls` or `when`, if that comes from the run."""
        return next((self.value(plan) for plan in self._manifest.terms[branch].plans if plan.key == key), None)

    def value(self, plan: Plan, moment: int | None = None) -> PlanValue:
        if moment is not None and plan.source is not None:
            return self._from_branch(plan, plan.source, moment)
        if plan not in self._values:
            self._values[plan] = self._from_branch(plan, plan.source, None) if plan.source else self._from_parent(plan)
        return self._values[plan]

    def terms_at(self, branch: str, moment: int | None = None) -> Terms:
        """The branch's terms with the `items` and `min_calls` that were planned by then, or in all."""
        terms = self._manifest.terms[branch]
        values = [self.value(plan, moment) for plan in terms.plans if plan.key != "when"]
        for value in values:
            if value.plan.key == "min_calls":
                terms = replace(terms, min_calls=value.number)
            else:
                called = {call.evaluation.key for call in self._attempts.get(branch, ())}
                keys = {item_id(key): key for key in called if key}
                terms = replace(terms, items={keys.get(id, id): "" for id in value.items})
        gaps = {value.gap for value in values}
        return replace(terms, plan_gap=next((gap for gap in _GAPS if gap in gaps), None))

    def changes(self, branch: str) -> list[Attempt]:
        """The calls at whose starts and ends the branch's plans may have changed."""
        return [
            call for plan in self._manifest.terms[branch].plans for call in self._attempts.get(plan.source or "", ())
        ]

    def describe(self, item: Item, *, with_name: bool) -> str:
        """An item is content, so its text is given only with `show_keys`, or for use within this process."""
        outcome = item.statement.outcome
        assert outcome is not None
        assert isinstance(outcome.value, tuple)
        local = (outcome.local_texts and outcome.local_texts.get()) or ()
        texts = local or outcome.texts if self._manifest.show_keys else local if with_name else ()
        if item.position < len(texts):
            return f"'{printable(texts[item.position])}'"
        self.has_numbered_items |= bool(local)
        return f"item {item.position + 1:,} of {len(outcome.value):,} planned in span {item.statement.span_id:016x}"

    def _from_branch(self, plan: Plan, source: str, moment: int | None) -> PlanValue:
        calls = self._attempts.get(source, ())
        if moment is not None:
            calls = [then for call in calls if (then := as_of(call, moment))]
        successes = sorted(filter(is_success, calls), key=lambda call: (call.end, call.id))
        statements = [Statement(call, (call.evaluation.outcomes or {}).get(plan.query.id)) for call in successes]
        if not successes and self._may_have_run_unseen(source):
            statements = [Statement(None, None)]
        is_settled = successes and self._manifest.terms[source].authority == "first_success"
        is_running = not is_settled and bool(pending_of(calls, list(filter(is_receipt, calls))))
        is_due = not successes and plan.key != "when" and self._is_awaited(source)
        return _combined(plan, _without_errors_made_good(statements), is_pending=is_running or is_due)

    def _from_parent(self, plan: Plan) -> PlanValue:
        query, is_over = plan.query, self._snapshot.outcome == "success"
        parents = sorted((it for it in self._snapshot.records.values() if PARENT in (it.readings or ())), key=_START)
        own = [Statement(it, outcome) for it in parents if (outcome := reading_of(it, PARENT).outcomes.get(query.id))]
        if query.kind == "when_said":
            # What a model call says after the parent has ended is never known.
            turns = [it for it in self._conversations.turns if has_output(it) or (is_over and it.span.end is None)]
            said = [Statement(it.span, outcome_in(it, query) if has_output(it) else None) for it in turns]
            statements = said + [it for it in own if not (said and it.gap)]
            return _combined(plan, statements or [Statement(None, None)] * is_over, is_pending=False)
        turns = self._conversations.of(None)
        if not own and turns:
            outcomes = agent_outcomes([query], reading_of(parents[-1], PARENT) if parents else NO_READING, turns)
            own = [Statement(turns[-1 if "result" in query.variables else 0].span, outcomes.get(query.id))]
        statements = _without_errors_made_good(own) or [Statement(None, None)]
        # Until the parent has ended, the output that holds its plan may be still to come.
        may_come = "result" in query.variables or not turns or turns[0].span.end is None
        if not is_over and may_come and any(statement.gap for statement in statements):
            return _combined(plan, [], is_pending=True)
        return _combined(plan, statements, is_pending=False)


def _without_errors_made_good(statements: Sequence[Statement]) -> list[Statement]:
    """A call that gave no plan, such as an apology, is made good by a later one for the same key that gave one."""
    kept, answered = [], set()
    for statement in reversed(statements):
        key = statement.call and statement.call.evaluation.key
        if statement.gap is None:
            answered.add(key)
        if not (statement.gap == "check_failed" and key in answered):
            kept.append(statement)
    return kept[::-1]


def _combined(plan: Plan, statements: Sequence[Statement], *, is_pending: bool) -> PlanValue:
    items: dict[str, Item] = {}
    count, decisive = 0, None
    for statement in statements:
        value = statement.outcome and statement.outcome.value
        if isinstance(value, tuple):
            items |= {id: Item(statement, place) for place, id in enumerate(value) if id not in items}
            if len(items) > limits.BRANCHES:
                return PlanValue(plan, {}, 0, "limit_exceeded", Statement(statement.call, Outcome(limit="items")))
        elif isinstance(value, int) and value > count:
            count, decisive = int(value), statement
    if plan.key == "when" and count:
        return PlanValue(plan, items, count, None, decisive)
    if unread := [statement for statement in statements if statement.gap]:
        worst = min(unread, key=lambda statement: _GAPS.index(statement.gap or ""))
        return PlanValue(plan, items, count, worst.gap, worst)
    return PlanValue(plan, items, count, "plan_pending" if is_pending else None, decisive)
