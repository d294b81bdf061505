"""The traces that the receiver holds, what each waits for, and the memory that they take."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from enum import Enum, auto

import msgspec

from .. import attributes as wire
from .._model.history import run_key
from .._model.span import Span
from .._model.verdict import Outcome, State
from .._runs.evaluation import OUTCOMES, merge_outcomes
from .._sources.traces import Trace, TraceError, one_of
from .losses import Key

_encode = msgspec.json.Encoder().encode
TRACE_BYTES = 1000


class Wait(Enum):
    """What a trace waits for. New spans always put it back to QUIET."""

    QUIET = auto()
    """For `--settle` to pass without a span. It is then judged."""
    PARENT = auto()
    """For a span above those that it has, until `--give-up`. It is then judged for the last time."""
    RESUMPTION = auto()
    """For its suspended run to go on, until that run's deadline. It is then judged."""
    LATE_SPANS = auto()
    """For nothing that is known of. It is kept for corrections until `--give-up`, while there is room."""


class Reported(msgspec.Struct, gc=False):
    """What was last said of a run."""

    state: State
    outcome: Outcome
    manifest: str | None
    manifest_digest: str | None
    exported: bool
    """False if a processor has judged it."""
    corrected: bool
    expired: bool
    placeholders: tuple[str, ...]


class Held(msgspec.Struct, eq=False):
    id: int
    spans: Trace = {}
    size: int = 0
    ties: set[Key] = set()
    """The run ids that its spans have, and the traces that its roots link to."""
    reported: dict[int, Reported] = {}
    """By the id of the run's parent."""
    wait: Wait = Wait.QUIET
    due: int = 0


def size_of(span: Span) -> int:
    """Roughly the bytes that it takes in memory."""
    text = len(span.name) + len(span.scope) + len(span.host or "")
    return 500 + text + 300 * len(span.links) + 60 * len(span.attributes) + 2 * len(_encode(span.attributes))


def ties_of(span: Span) -> list[Key]:
    ties: list[Key] = [trace for trace, _ in span.links]
    # A processor gives every run an id, but marks those that can be resumed.
    attributes = span.attributes
    if attributes.get(wire.RUN_ID) not in (None, "") and (
        wire.STATE not in attributes or wire.REPLAY_FROZEN_AT in attributes
    ):
        ties.append(run_key(str(attributes[wire.RUN_ID])))
    return ties


class Holding:
    def __init__(self) -> None:
        self.traces: dict[int, Held] = {}
        self.queues: dict[Wait, OrderedDict[int, Held]] = {wait: OrderedDict() for wait in Wait}
        """Each has the trace that has waited longest first."""
        self.sizes = dict.fromkeys(Wait, 0)
        self._tied: dict[Key, set[int]] = {}

    @property
    def size(self) -> int:
        return sum(self.sizes.values())

    def add(self, id: int, spans: Trace, size: int, due: int) -> bool:
        """False if a span contradicts one that is held."""
        agrees = True
        if (held := self.traces.get(id)) is None:
            held = self.traces[id] = Held(id, spans, size + TRACE_BYTES)
        else:
            self._dequeue(held)
            held.size += size
            for span in spans.values():
                if (known := held.spans.setdefault(span.id, span)) is not span:
                    held.size -= size_of(known)
                    try:
                        held.spans[span.id] = _one_of(known, span)
                    except TraceError:
                        agrees = False
        for span in spans.values():
            if span.links or wire.RUN_ID in span.attributes:
                for key in ties_of(span):
                    held.ties.add(key)
                    self._tied.setdefault(key, set()).add(id)
        self._enqueue(held, Wait.QUIET, due)
        return agrees

    def move(self, held: Held, wait: Wait, due: int) -> None:
        self._dequeue(held)
        self._enqueue(held, wait, due)

    def remove(self, held: Held) -> None:
        self._dequeue(held)
        del self.traces[held.id]
        for key in held.ties:
            self._tied[key].discard(held.id)
            if not self._tied[key]:
                del self._tied[key]

    def oldest(self, wait: Wait) -> Held | None:
        return next(iter(self.queues[wait].values()), None)

    def having(self, keys: Iterable[Key]) -> Iterator[Held]:
        """The traces that have one of the keys as their id or as a tie."""
        for key in keys:
            yield from (self.traces[id] for id in self._tied.get(key, ()))
            if isinstance(key, int) and key in self.traces:
                yield self.traces[key]

    def family_of(self, first: Held) -> list[Held]:
        """The traces that must be judged together, since links or run ids tie them."""
        if not first.ties and first.id not in self._tied:
            return [first]
        family: dict[Held, None] = {}
        seen: set[Key] = set()
        pending = [first]
        while pending:
            if (held := pending.pop()) not in family:
                family[held] = None
                keys = {held.id, *held.ties} - seen
                seen |= keys
                pending += self.having(keys)
        return list(family)

    def _enqueue(self, held: Held, wait: Wait, due: int) -> None:
        held.wait, held.due = wait, due
        self.queues[wait][held.id] = held
        self.sizes[wait] += held.size

    def _dequeue(self, held: Held) -> None:
        del self.queues[held.wait][held.id]
        self.sizes[held.wait] -= held.size


def _one_of(known: Span, again: Span) -> Span:
    """Two copies of one span may differ in what the receiver added to them since it read each."""
    if known.start == again.start and known.end == again.end:
        if OUTCOMES in known.attributes and OUTCOMES in again.attributes:
            known.attributes[OUTCOMES] = merge_outcomes(known.attributes[OUTCOMES], again.attributes.pop(OUTCOMES))
        known.attributes, again.attributes = again.attributes | known.attributes, known.attributes | again.attributes
    return one_of(known, again)
