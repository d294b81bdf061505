"""Some instrumentations end the span of a cancelled or paused call like that of a finished one.

The processor sees the truth. In a trace that was recorded without it, only the spans around the call can raise a doubt.
"""

from msgspec.structs import replace

from .._judge.ancestry import NearestAncestor
from .._model.record import SpanRecord


def doubt_calls_cut_short(parent: SpanRecord, records: list[SpanRecord], until: int) -> list[SpanRecord]:
    """Gives such a call the doubt `ending_unseen` if what it ran in did not finish, or never went back to the model."""
    calls = [record for record in records if record.traits.hides_ending and record.doubt is None]
    if not calls:
        return records
    by_id = {record.id: record for record in (parent, *records)}
    unfinished_above = NearestAncestor(
        by_id, lambda it: it.cancelled or (it is not parent and (it.failed or not it.ended_by(until)))
    )
    agent_above = NearestAncestor(by_id, lambda record: record.agent)
    last_turn: dict[int, int] = {}
    for record in records:
        if record.model and (agent := agent_above(record)) is not None:
            last_turn[agent.id] = max(last_turn.get(agent.id, 0), record.start)
    doubted = set()
    for call in calls:
        # An early span's framework is not known, and may hand on a tool's result as the agent's answer.
        agent = agent_above(call) if call.tool and not call.timing.may_be_queued else None
        is_unanswered = agent is not None and agent.id in last_turn and last_turn[agent.id] < call.start
        if is_unanswered or unfinished_above(call) is not None:
            doubted.add(call.id)
    return [replace(each, doubt="ending_unseen") if each.id in doubted else each for each in records]
