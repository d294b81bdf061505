"""A framework's pauses for approval."""

from collections import Counter
from collections.abc import Collection
from operator import attrgetter

from .._model.record import SpanRecord

# Some instrumentations give the spans of all tools one name.
_names_of = attrgetter("name", "tool", "branch")


def awaits_approval(records: Collection[SpanRecord], since: int) -> bool:
    """Whether a span paused since then, and has not been run again."""
    paused = [record for record in records if record.paused and record.end is not None and record.start >= since]
    if not paused:
        return False
    # A framework runs a paused tool again under the same name. Each new run of it answers one pause.
    unanswered: Counter[object] = Counter()
    names = set(map(_names_of, paused))
    ended = {record.id: record for record in records if record.end is not None and _names_of(record) in names}
    # At one moment: first the pauses that end, then the spans that start, then the pauses of no length.
    moments = [(record.start, 1, record.id, -1) for record in ended.values()]
    moments += [(record.end or 0, 2 if record.end == record.start else 0, record.id, +1) for record in paused]
    for _, _, id, change in sorted(moments):
        name = _names_of(ended[id])
        unanswered[name] = max(unanswered[name] + change, 0)
    return any(unanswered.values())
