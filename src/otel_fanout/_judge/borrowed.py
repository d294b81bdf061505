"""Calls whose arguments and result lie on the spans of model calls.

An agent without content of its own has the last user message of its first model call as `args`, and its last model
output as `result`. A request with a reply, where tools are not traced, has the request's arguments and the reply's
result. Expressions were run on each of those spans alone, and their outcomes are put together here.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

from .._model.evaluated import evaluated, queries_for
from .._model.expressions import Expressions, Query
from .._model.manifest import FrozenManifest
from .._model.outcomes import MESSAGES, NO_READING, OWN, Outcome, Reading, reply_place, request_place
from .._model.record import BY_START, REQUESTS_SPAN, SpanRecord
from .ancestry import NearestAncestor
from .attempts import Attempt
from .model_calls import Turn, turns_of

_TWO_SPANS = Outcome(limit="two_spans")


def with_outcomes(
    stand_in: SpanRecord,
    manifest: FrozenManifest,
    args: tuple[SpanRecord, int] | None,
    result: tuple[SpanRecord, int] | None,
) -> SpanRecord:
    """Evaluate a call that has no span. Its request and its reply are each given as a model's record and an index."""
    if (expressions := manifest.expressions_of(manifest.branch_of(stand_in))) is None:
        return stand_in
    request = reading_of(args[0], request_place(args[1])) if args else NO_READING
    reply = reading_of(result[0], reply_place(result[1])) if result else NO_READING
    content = _content_of(reply) | _content_of(request)
    # A history often repeats the request beside its reply, and then the reply's span alone had all the content.
    known = reply.outcomes | request.outcomes
    were_both_seen = result and stand_in.arguments and stand_in.doubt != "content_unavailable" and not content
    outcomes = {}
    for query in queries_for(stand_in, expressions):
        if outcome := known.get(query.id) or query.ask(content):
            outcomes[query.id] = outcome
        elif were_both_seen and len(query.variables) > 1:
            outcomes[query.id] = _TWO_SPANS
    return evaluated(stand_in, expressions, outcomes)


def reading_of(record: SpanRecord, place: str) -> Reading:
    return (record.readings or {}).get(place, NO_READING)


def _content_of(reading: Reading) -> dict[str, object]:
    return dict((reading.content and reading.content.get()) or {})


def has_output(turn: Turn) -> bool:
    return turn.span.end is not None and not turn.span.failed


def spans_of(turn: Turn) -> list[SpanRecord]:
    """What an integration saw goes before what an instrumentation recorded, which may have been cut."""
    return sorted((turn.span, *turn.other_spans), key=lambda span: span.name != REQUESTS_SPAN)


def outcome_in(turn: Turn, query: Query) -> Outcome | None:
    """The query's outcome on the messages of one model call."""
    readings = (reading_of(span, MESSAGES) for span in spans_of(turn))
    return next(filter(None, (it.outcomes.get(query.id) or query.ask(_content_of(it)) for it in readings)), None)


def _content_in(turn: Turn | None, variable: str) -> dict[str, object]:
    kept = (_content_of(reading_of(span, MESSAGES)) for span in (spans_of(turn) if turn else ()))
    return next(({variable: content[variable]} for content in kept if variable in content), {})


class Conversations:
    """The model calls of a run, by the agents that made them."""

    def __init__(self, records: Mapping[int, SpanRecord]) -> None:
        self._records = records
        self._call_above = NearestAncestor(records, lambda record: record.agent or record.tool)

    @cached_property
    def turns(self) -> list[Turn]:
        return sorted(turns_of(self._records), key=_in_order)

    @cached_property
    def _turns_below(self) -> dict[int | None, list[Turn]]:
        """The model calls by the id of the nearest agent or tool above them, or None."""
        below: dict[int | None, list[Turn]] = {}
        for turn in self.turns:
            caller = self._call_above(turn.span)
            below.setdefault(caller.id if caller else None, []).append(turn)
        return below

    @cached_property
    def _agents_below(self) -> dict[int | None, list[int]]:
        below: dict[int | None, list[int]] = {}
        for agent in (record for record in self._records.values() if record.agent):
            caller = self._call_above(agent)
            below.setdefault(caller.id if caller else None, []).append(agent.id)
        return below

    def of(self, agent_id: int | None) -> list[Turn]:
        """The agent's own model calls or, if it has none, those of the nearest agents inside it. None is the parent."""
        level: list[int | None] = [agent_id]
        for _ in range(len(self._records) + 1):  # ids that collide could form a cycle
            if found := [turn for id in level for turn in self._turns_below.get(id, ())]:
                return sorted(found, key=_in_order)
            if not (level := [inner for id in level for inner in self._agents_below.get(id, ())]):
                break
        return []

    def evaluate_agent(self, attempt: Attempt, expressions: Expressions) -> Attempt:
        """The attempt with what its model calls tell of the content that it lacks, if it is an agent's."""
        wrapper = self._records.get(attempt.wrapper_id or 0)
        agent = attempt if attempt.agent else wrapper if wrapper and wrapper.agent else None
        if agent is None or not (turns := self.of(agent.id)):
            return attempt
        own = Reading(attempt.evaluation.outcomes or {}, reading_of(agent, OWN).content)
        return evaluated(attempt, expressions, agent_outcomes(queries_for(attempt, expressions), own, turns))


def agent_outcomes(queries: Sequence[Query], own: Reading, turns: Sequence[Turn]) -> dict[str, Outcome]:
    """What an agent has of its own goes before what its model calls had."""
    first, last = first_and_last(turns)
    content = _content_in(first, "args") | _content_in(last, "result") | _content_of(own)

    def outcome_of(query: Query) -> Outcome | None:
        if len(query.variables) > 1 and (outcome := query.ask(content)):
            return outcome
        turn = first if query.variables == {"args"} else last
        outcome = outcome_in(turn, query) if turn else None
        is_of_one_span = len(query.variables) < 2 or (first is last and not own.outcomes)
        return outcome if outcome is None or is_of_one_span else _TWO_SPANS

    found = {query.id: own.outcomes.get(query.id) or outcome_of(query) for query in queries}
    return {id: outcome for id, outcome in found.items() if outcome is not None}


def first_and_last(turns: Sequence[Turn]) -> tuple[Turn | None, Turn | None]:
    """Return the model call whose prompt is an agent's `args`, and the one whose output is its `result`."""
    return next(iter(turns), None), next(filter(has_output, reversed(turns)), None)


def _in_order(turn: Turn) -> tuple[int, int]:
    return BY_START(turn.span)
