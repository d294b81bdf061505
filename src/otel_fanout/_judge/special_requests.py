"""Requests that are more, or less, than a call of a tool: handoffs, stop signals and the form of an answer."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from .._model.record import HANDOFF_PREFIXES, SpanRecord
from .pairing import Call

_STOP_SIGNAL = re.compile(r"(.*(?:[_.-]|(?=[A-Z])))?(?i:completed?|done|finish(ed)?|stop|terminate|exit)")
_PARSER = "ToolsParser"
"""How the names of LangChain's parsers end that turn a request into the model's structured answer."""


class SpecialRequests:
    def __init__(self, records: Mapping[int, SpanRecord]) -> None:
        self._records = records

    def why_it_may_need_no_call(self, call: Call) -> str | None:
        """Return the ambiguity of a request that never ran, if there is a sign that it was not meant to."""
        if len(call.turn.requests) > 1:
            return None
        if call.turn.span.parent_id in self._parents_of_parsers:
            return "structured_answer"
        # Many loops end when the model calls a tool that is named like `done` or `ResearchComplete`.
        return "stop_signal" if _STOP_SIGNAL.fullmatch(call.request.tool) else None

    @cached_property
    def _parents_of_parsers(self) -> set[int | None]:
        return {record.parent_id for record in self._records.values() if record.name.endswith(_PARSER)}

    def handoffs_not_taken_up(self, of_turn: Sequence[Call]) -> list[Call]:
        """Of a turn's several handoffs, return those that have no reply and whose agent was not seen.

        A framework may run the tool of each handoff, and still start only one of the agents.
        """
        handoffs = [call for call in of_turn if call.request.tool.startswith(HANDOFF_PREFIXES)]
        if len(handoffs) < 2:
            return []
        unseen = [call for call in handoffs if call.reply is None and not self._has_its_agent_started(call)]
        # An integration lists a handoff as a tool's call. A sign of another one's agent shows that it is not.
        return [call for call in unseen if call.request.kind == "handoff" or len(unseen) < len(handoffs)]

    def _has_its_agent_started(self, handoff: Call) -> bool:
        agent = _simplified(handoff.request.tool.partition("_to_")[2])
        return self._last_start_by_name.get(agent, 0) > handoff.turn.span.start

    @cached_property
    def _last_start_by_name(self) -> dict[str, int]:
        records = sorted(self._records.values(), key=lambda record: record.start)
        names = ((name, it.start) for it in records for name in (it.name, it.agent, it.traits.alias) if name)
        return {_simplified(name): start for name, start in names}


def _simplified(name: str) -> str:
    """A handoff's tool has its agent's name in lower case and with underscores, and perhaps without the word agent."""
    return re.sub(r"[\W_]|agent", "", name.lower())
