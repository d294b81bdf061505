"""Calls whose arguments and result lie on the spans of model calls.

An agent without content of its own has the last user message of its first model call as `args`, and its last model
output as `result`. A request with a reply, where tools are not traced, has the request's arguments and the reply's
result. Expressions were run on each of those spans alone, and their outcomes are put together here.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from .._model.evaluated import evaluated, queries_for
from .._model.expressions import Expressions, Query
from .._model.manifest import FrozenManifest
from .._model.outcomes import MESSAGES, NO_READING, OWN, Outcome, Reading, reply_place, request_place
from .._model.record import REQUESTS_SPAN, SpanRecord
from .ancestry import NearestAncestor
from .attempts import Attempt


def with_outcomes(
    stand_in: SpanRecord,
    manifest: FrozenManifest,
    args: tuple[SpanRecord, int] | None,
    result: tuple[SpanRecord, int] | None,
) -> SpanRecord:
    """Evaluate a call that has no span. Its request and its reply are each given as a model's record and an index."""
    branch = manifest.branch_of(stand_in) if manifest.has_expressions else None
    if branch is None or (expressions := manifest.terms[branch].expressions) is None:
        return stand_in
    request = reading_of(args[0], request_place(args[1])) if args else NO_READING
    reply = reading_of(result[0], reply_place(result[1])) if result else NO_READING
    # A history often repeats the request beside its reply, and then the reply's span alone had all the content.
    outcomes = reply.outcomes | request.outcomes
    content = _content_of(reply) | _content_of(request)
    return evaluated(stand_in, expressions, _completed(outcomes, queries_for(stand_in, expressions), content))


def reading_of(record: SpanRecord, place: str) -> Reading:
    return (record.readings or {}).get(place, NO_READING)


def _content_of(reading: Reading) -> dict[str, object]:
    return dict((reading.content and reading.content.get()) or {})


def _completed(
    outcomes: Mapping[str, Outcome], queries: Iterable[Query], content: Mapping[str, object]
) -> dict[str, Outcome]:
    """The outcomes of the queries. Those that are lacking are worked out from the content, where that was kept."""
    found = {query.id: outcomes.get(query.id) or query.ask(content) for query in queries}
    return {id: outcome for id, outcome in found.items() if outcome is not None}


def _outer_first(span: SpanRecord) -> tuple[int, int, int]:
    return span.start, -(span.end or 0), span.id


class Exchange(NamedTuple):
    """One call of a model. Several spans may tell of it, as when two instrumentations are switched on."""

    spans: list[SpanRecord]
    """The first of them is the one that started first."""

    @property
    def has_output(self) -> bool:
        return self.spans[0].end is not None and not self.spans[0].failed

    def outcome(self, query: Query) -> Outcome | None:
        readings = (reading_of(span, MESSAGES) for span in reversed(self.spans))
        return next(filter(None, (it.outcomes.get(query.id) or query.ask(_content_of(it)) for it in readings)), None)

    def content(self, variable: str) -> dict[str, object]:
        kept = (_content_of(reading_of(span, MESSAGES)) for span in self.spans)
        return next(({variable: content[variable]} for content in kept if variable in content), {})


class Conversations:
    """The model calls of a run, by the agents that made them."""

    def __init__(self, records: Mapping[int, SpanRecord]) -> None:
        self._records = records
        self._call_above = NearestAncestor(records, lambda record: record.agent or record.tool)

    @cached_property
    def _exchanges(self) -> dict[int | None, list[Exchange]]:
        """By the id of the nearest agent or tool above them, or None, and in the order of their starts."""
        above = NearestAncestor(self._records, lambda record: record.model or record.agent or record.tool)
        spans = sorted((it for it in self._records.values() if it.model), key=_outer_first)
        by_caller: dict[int | None, list[Exchange]] = {}
        by_span: dict[int, Exchange] = {}
        for span in spans:
            caller, outer = self._call_above(span), above(span)
            exchanges = by_caller.setdefault(caller.id if caller else None, [])
            if outer is not None and outer.id in by_span:
                exchange = by_span[outer.id]
            elif span.name == REQUESTS_SPAN and exchanges:
                exchange = exchanges[-1]
            else:
                exchanges.append(exchange := Exchange([]))
            exchange.spans.append(span)
            by_span[span.id] = exchange
        return by_caller

    @cached_property
    def _agents_below(self) -> dict[int | None, list[int]]:
        below: dict[int | None, list[int]] = {}
        for agent in (record for record in self._records.values() if record.agent):
            caller = self._call_above(agent)
            below.setdefault(caller.id if caller else None, []).append(agent.id)
        return below

    def all(self) -> list[Exchange]:
        return [exchange for exchanges in self._exchanges.values() for exchange in exchanges]

    def of(self, agent_id: int | None) -> list[Exchange]:
        """The agent's own model calls or, if it has none, those of the nearest agents inside it. None is the parent."""
        level: list[int | None] = [agent_id]
        for _ in range(len(self._records) + 1):  # ids that collide could form a cycle
            if found := [exchange for id in level for exchange in self._exchanges.get(id, ())]:
                return sorted(found, key=lambda exchange: _outer_first(exchange.spans[0]))
            if not (level := [inner for id in level for inner in self._agents_below.get(id, ())]):
                break
        return []

    def evaluate_agent(self, attempt: Attempt, expressions: Expressions) -> Attempt:
        """The attempt with what its model calls tell of the content that it lacks, if it is an agent's."""
        wrapper = self._records.get(attempt.wrapper_id or 0)
        agent = attempt if attempt.agent else wrapper if wrapper and wrapper.agent else None
        if agent is None or not (exchanges := self.of(agent.id)):
            return attempt
        own = Reading(attempt.evaluation.outcomes or {}, reading_of(agent, OWN).content)
        return evaluated(attempt, expressions, agent_outcomes(queries_for(attempt, expressions), own, exchanges))


def agent_outcomes(queries: Sequence[Query], own: Reading, exchanges: Sequence[Exchange]) -> dict[str, Outcome]:
    """What an agent has of its own goes before what its model calls had."""
    first = exchanges[0]
    last = next((exchange for exchange in reversed(exchanges) if exchange.has_output), Exchange([]))
    content = first.content("args") | last.content("result") | _content_of(own)

    def outcome_of(query: Query) -> Outcome | None:
        if len(query.variables) < 2:
            return (first if "args" in query.variables else last).outcome(query)
        if outcome := query.ask(content):
            return outcome
        outcome = last.outcome(query)
        return outcome if outcome is None or (first is last and not own.outcomes) else Outcome(limit="two_spans")

    found = {query.id: own.outcomes.get(query.id) or outcome_of(query) for query in queries}
    return {id: outcome for id, outcome in found.items() if outcome is not None}
