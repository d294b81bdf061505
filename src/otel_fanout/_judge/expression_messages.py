"""The words for what went wrong with an expression or a plan. None of them quotes content."""

from collections.abc import Iterable, Iterator, Sequence

from .._model import limits
from .._model.cel.hints import describe_error
from .._model.expressions import Query, item_id
from .._model.outcomes import Outcome
from .._model.record import SpanRecord
from .._model.terms import Terms
from .._model.text import clip, listing, printable, quote
from .plans import PlanValue
from .tally import Tally
from .unread import remedy_for

_CAPTURE = "switch on the instrumentation's capture of content, or use a framework with an integration"
_UNREAD = "has a call whose arguments or result its expressions could not read"
NO_CONTENT = f"{_UNREAD}; {_CAPTURE}"
_LIMITS = {
    "cost": (
        "was refused for its cost: on this content it would do too much work, or loop 10,000 times; "
        "read less in its loops, or return less"
    ),
    "items": f"gave more than the limit of {limits.BRANCHES:,} branches; split the run",
    "size": (
        f"needs content that has no JSON form, was cut short, or is past the limit of {limits.CONTENT_BYTES >> 20} MiB "
        f"or {limits.CONTENT_NESTING} levels; raise the SDK's limit on an attribute's length, or return less"
    ),
    "two_spans": (
        "needs the content of two spans at once, which the receiver and a ledger never have; use `args` and `result` "
        "in separate expressions, or call install() in the process that has both spans"
    ),
}


def show(query: Query) -> str:
    return f"`{printable(clip(query.source or 'result', 200))}`"


def describe_problem(outcome: Outcome) -> str:
    """What follows the expression in a sentence."""
    if outcome.limit:
        return _LIMITS.get(outcome.limit, "was refused for a limit")
    return f"gave no answer: {describe_error(outcome.error or '')}"


def problems_in(calls: Iterable[SpanRecord], terms: Terms) -> Iterator[tuple[SpanRecord, Query, Outcome]]:
    """The expressions of a branch that ended in an error on these calls, or were refused."""
    queries = terms.expressions.queries if terms.expressions else ()
    for call in calls:
        for query in queries:
            if (outcome := (call.evaluation.outcomes or {}).get(query.id)) and (outcome.error or outcome.limit):
                yield call, query, outcome


def content_problem(calls: Sequence[SpanRecord], terms: Terms) -> str:
    """Why these calls are `content_unavailable`. Capture is advised only if their content was not seen."""
    for _, query, outcome in problems_in(calls, terms):
        if outcome.limit or query.kind == "key":
            return f"has a call on which {show(query)} {describe_problem(outcome)}"
    return f"{_UNREAD}; {_capture_for(*calls)}"


def _capture_for(*calls: SpanRecord | None) -> str:
    known = [call for call in calls if call and call.traits.instrumentation]
    return remedy_for(known) if known else _CAPTURE


def check_problem(calls: Iterable[SpanRecord], terms: Terms) -> str | None:
    """Why these calls failed their check, if an expression is the cause."""
    for _, query, outcome in problems_in(calls, terms):
        if outcome.error and query.kind != "key":
            return f"failed its check, since {show(query)} {describe_problem(outcome)}"
    if terms.expressions and terms.expressions.expect:
        return f"failed its check, and expects {show(terms.expressions.expect)}; look at what it returned"
    return None


def plan_problem(value: PlanValue) -> str:
    """Why a branch's plan is not known. It follows the branch's name in a sentence."""
    plan, outcome = value.plan, value.decisive and value.decisive.outcome
    without_source = "the model's output" if plan.query.kind == "when_said" else "the parent"
    start = f"takes its `{plan.key}` from {quote(plan.source) if plan.source else without_source}"
    if value.gap == "plan_pending":
        return f"{start}, which has not given a result"
    if outcome is None:
        return (
            f"{start}, whose content was not recorded; {_capture_for(value.decisive.call if value.decisive else None)}"
        )
    return f"{start}, but {show(plan.query)} {describe_problem(outcome)}"


def name_items(tally: Tally, branch: str, keys: list[str], most: int = 5) -> str:
    """List some of a branch's `items`, given by their digests. No key that only a call brought is ever named."""
    planned = tally.plans.of(branch, "items")
    if planned is None:
        return listing([(tally.terms[branch].items or {})[key] for key in keys], most)
    items = (planned.items[item_id(key)] for key in keys[:most])
    shown = ", ".join(tally.plans.describe(item, with_name=tally.name_items) for item in items)
    return shown if len(keys) <= most else f"{shown} and {len(keys) - most:,} more"
