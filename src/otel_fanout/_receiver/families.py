"""Puts the stored batches of a family of traces together again."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from .._ledger.verdicts import FOREVER
from .._model.span import Span
from .._runs.evaluation import OUTCOMES, merge_outcomes
from .._sources.traces import Trace, TraceError, one_of
from .batches import POLLED, Batch, decode_batch
from .fingerprints import FINGERPRINTS, WITHHELD_NAME
from .logged import add_logged
from .losses import Loss
from .trace_store import Family

SpanKey = tuple[int, int]
"""A trace id and a span id."""


class LoadedFamily:
    def __init__(self, family: Family) -> None:
        self.held = family.traces
        self.size = sum(held.size for held in family.traces)
        self.traces: dict[int, Trace] = {held.id: {} for held in family.traces}
        self.losses: list[tuple[int, Loss]] = []
        """What is still lost, with the id of its trace."""
        self.senders: set[str] = set()
        self.last_arrival = 0
        """When the last batch came, by the ledger's clock."""
        self._batches: list[tuple[int, Batch]] = []
        for held in family.traces:
            batches = [(received_at, _decoded(body)) for received_at, body in sorted(held.batches)]
            held.batches.clear()  # This frees their memory for the judge.
            self._add(held.id, batches)
            self._batches += batches
            # The note on a trace that was given up is no arrival.
            if batches and (self.traces[held.id] or not held.finished):
                self.last_arrival = max(self.last_arrival, batches[-1][0])
        if not family.is_whole:
            self.losses.append((family.traces[0].id, Loss("too_large", self.last_arrival)))

    def _add(self, id: int, batches: list[tuple[int, Batch]]) -> None:
        trace = self.traces[id]
        for _, batch in batches:
            if batch.sender:
                self.senders.add(batch.sender)
            for span in batch.spans:
                if (known := trace.setdefault(span.id, span)) is not span:
                    try:
                        trace[span.id] = _one_of(known, span)
                    except TraceError:
                        self.losses.append((id, Loss("conflict", FOREVER)))
        add_logged(trace, [stand_in for _, batch in batches for stand_in in batch.logs])
        for loss in (loss for _, batch in batches for loss in batch.losses):
            was_sent_again = loss.span_ids and all(each in trace for each in loss.span_ids)
            if not was_sent_again:
                self.losses.append((id, loss))

    @property
    def is_polled(self) -> bool:
        return self.senders == {POLLED}

    @cached_property
    def is_trimmed(self) -> bool:
        """Whether its oldest spans were dropped for its size."""
        return any(loss.cause == "too_large" for _, loss in self.losses)

    @property
    def first_arrival(self) -> int:
        return min((received_at for received_at, batch in self._batches if batch.spans), default=0)

    def spans(self) -> Iterator[Span]:
        for trace in self.traces.values():
            yield from trace.values()

    def span(self, key: SpanKey) -> Span | None:
        return self.traces.get(key[0], {}).get(key[1])

    @cached_property
    def arrivals(self) -> dict[SpanKey, int]:
        """When each span came. A copy that was sent again is no news, but a log event of the span is."""
        arrivals: dict[SpanKey, int] = {}
        for received_at, batch in self._batches:
            for span in batch.spans:
                if (key := (span.trace, span.id)) not in arrivals or span is self.span(key):
                    arrivals[key] = received_at
        for received_at, batch in self._batches:
            for stand_in in batch.logs:
                key = stand_in.trace, stand_in.id
                arrivals[key] = max(arrivals.get(key, 0), received_at)
        return arrivals


def _decoded(body: str) -> Batch:
    try:
        return decode_batch(body)
    except (ValueError, RecursionError):
        return Batch(losses=[Loss("unreadable", FOREVER)])


def _one_of(known: Span, again: Span) -> Span:
    """Two copies of a span may differ in what was kept of them, if other manifests were known when each came."""
    if (known.start, known.end) != (again.start, again.end):
        return one_of(known, again)
    shared: dict[str, Any] = {FINGERPRINTS: sorted({*known.attributes[FINGERPRINTS], *again.attributes[FINGERPRINTS]})}
    if outcomes := merge_outcomes(known.attributes.get(OUTCOMES), again.attributes.get(OUTCOMES)):
        shared[OUTCOMES] = outcomes
    if known.name == WITHHELD_NAME:
        known.name = again.name
    name = known.name if again.name == WITHHELD_NAME else again.name
    known.attributes |= shared
    return one_of(known, replace(again, name=name, attributes=again.attributes | shared))
