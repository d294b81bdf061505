"""Some instrumentations end the span of a cancelled or paused call like that of a finished one.

The processor sees the truth, unless the span is made only after the work. For such a span, and in a trace that was
recorded without the processor, only the spans around the call can raise a doubt.
"""

from collections.abc import Collection

from msgspec.structs import replace

from .._judge.ancestry import NearestAncestor
from .._model.instrumentations import traces_tools
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.text import MS

_QUICKEST_MODEL_CALL = 2 * MS


def with_unseen_endings(snapshot: Snapshot, parent: SpanRecord | None, until: int) -> Snapshot:
    """The snapshot of a run that a processor has watched, with the doubts about spans that were made after the work."""
    doubted = doubt_calls_cut_short(parent, snapshot.records.values(), until, were_watched=True)
    return replace(snapshot, records={**snapshot.records, **doubted}) if doubted else snapshot


def doubt_calls_cut_short(
    parent: SpanRecord | None, records: Collection[SpanRecord], until: int, *, were_watched: bool
) -> dict[int, SpanRecord]:
    """Return the calls that get the doubt `ending_unseen`, by their ids.

    A call gets it if what it ran in did not finish, or never went back to the model.
    """
    calls = [
        it for it in records if it.traits.hides_ending and not it.doubt and (it.timing.backdated or not were_watched)
    ]
    if not calls:
        return {}
    by_id = {record.id: record for record in (parent, *records) if record is not None}
    unfinished_above = NearestAncestor(
        by_id, lambda it: it.cancelled or (it is not parent and (it.failed or not it.ended_by(until)))
    )
    agent_above = NearestAncestor(by_id, lambda record: record.agent)
    last_turn: dict[int, int] = {}
    for record in records:
        if record.model and (agent := agent_above(record)) is not None:
            last_turn[agent.id] = max(last_turn.get(agent.id, 0), record.start)
    doubted = {}
    for call in calls:
        agent = agent_above(call) if call.tool else None
        is_unanswered = agent is not None and _is_unanswered(call, agent, last_turn.get(agent.id))
        if is_unanswered or unfinished_above(call) is not None:
            doubted[call.id] = replace(call, doubt="ending_unseen")
    return doubted


def _is_unanswered(tool: SpanRecord, agent: SpanRecord, last_turn: int | None) -> bool:
    """Whether the agent seems not to have taken a result of the tool to its model. The tool's span has no result."""
    may_be_handwritten = tool.timing.may_be_queued and not traces_tools(tool.traits.instrumentation)
    if may_be_handwritten and (tool.arguments is None or last_turn is None):
        # An application's own loop need neither record a result nor go back to the model.
        return False
    if last_turn is not None:
        return last_turn < tool.start
    # Some instrumentations give a model's calls no spans. One that records arguments would also record a result.
    if tool.arguments is not None:
        return True
    # The spans of a framework's callbacks end in quick succession in a healthy run too.
    return not tool.timing.may_be_queued and (agent.end or 0) - (tool.end or 0) < _QUICKEST_MODEL_CALL
