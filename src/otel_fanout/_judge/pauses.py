"""A framework's pauses for approval."""

from collections import Counter
from collections.abc import Sequence

from .._model.record import SpanRecord


def awaits_approval(log: Sequence[SpanRecord], since: int) -> bool:
    """Whether a step paused since then, and has not been run again."""
    paused = [step for step in log if step.paused and step.end is not None and step.start >= since]
    if not paused:
        return False
    # A framework runs a paused step again under the same name. Each new run of it answers one pause.
    unanswered: Counter[tuple[str, str | None]] = Counter()
    names = {(step.name, step.branch) for step in paused}
    ended = {step.id: step for step in log if step.end is not None and (step.name, step.branch) in names}
    # At one moment: first the pauses that end, then the steps that start, then the pauses of no length.
    moments = [(step.start, 1, step.id, -1) for step in ended.values()]
    moments += [(step.end or 0, 2 if step.end == step.start else 0, step.id, +1) for step in paused]
    for _, _, id, change in sorted(moments):
        name = ended[id].name, ended[id].branch
        unanswered[name] = max(unanswered[name] + change, 0)
    return any(unanswered.values())
