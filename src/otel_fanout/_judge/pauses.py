"""A framework's pauses for approval."""

from collections import Counter
from collections.abc import Collection

from .._model.record import SpanRecord


def awaits_approval(records: Collection[SpanRecord], since: int) -> bool:
    """Whether a span paused since then, and has not been run again."""
    paused = [record for record in records if record.paused and record.end is not None and record.start >= since]
    if not paused:
        return False
    # A framework runs a paused tool again under the same name. Each new run of it answers one pause.
    unanswered: Counter[tuple[str, str | None]] = Counter()
    names = {(record.name, record.branch) for record in paused}
    ended = {
        record.id: record for record in records if record.end is not None and (record.name, record.branch) in names
    }
    # At one moment: first the pauses that end, then the spans that start, then the pauses of no length.
    moments = [(record.start, 1, record.id, -1) for record in ended.values()]
    moments += [(record.end or 0, 2 if record.end == record.start else 0, record.id, +1) for record in paused]
    for _, _, id, change in sorted(moments):
        name = ended[id].name, ended[id].branch
        unanswered[name] = max(unanswered[name] + change, 0)
    return any(unanswered.values())
