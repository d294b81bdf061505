"""Decides when a trace is judged, what it waits for after that, and when it is forgotten."""

import heapq
import time
from collections.abc import Iterator
from functools import partial

import msgspec

from .._dialects.reading import read_record
from .._model.span import Span
from .._runs.catalog import Catalog
from .._runs.replay import JudgedRun
from .._sources.traces import Traces
from .announcer import Announcer
from .holding import Held, Holding, Wait
from .judging import Judge
from .losses import CONFLICT, FOREVER, GIVEN_UP, LOSSES, OUT_OF_MEMORY, Key, Loss, Losses
from .outlet import Outlet

_SPANS_AT_ONCE = 2000
"""Requests are served between two such batches."""


class Settings(msgspec.Struct, frozen=True):
    settle: int
    give_up: int
    """Both are nanoseconds."""
    memory: int
    """Bytes."""


class Keeper:
    def __init__(
        self, catalog: Catalog, settings: Settings, holding: Holding, announcer: Announcer, outlet: Outlet
    ) -> None:
        self.catalog, self.settings, self.holding = catalog, settings, holding
        self._announcer, self._outlet = announcer, outlet
        self.losses = Losses(time.time_ns())
        self._judge = Judge(catalog, self.losses)
        self._deadlines: list[tuple[int, int]] = []
        """A heap of deadlines and trace ids. It may have traces that have since been resumed."""
        self._wanted_room = 0

    def make_room(self, size: int) -> bool:
        """If it fails, the next sweep evicts waiting traces, so that a client's retry can succeed."""
        while self.holding.size + size > self.settings.memory:
            if (held := self.holding.oldest(Wait.LATE_SPANS)) is None:
                self._wanted_room = max(self._wanted_room, size, self.settings.memory // 8)
                return False
            self._forget(held, time.time_ns())
        return True

    def hold(self, traces: Traces, sizes: dict[int, int]) -> None:
        now = time.time_ns()
        for id, spans in traces.by_id.items():
            if not self.holding.add(id, spans, sizes[id], now + self.settings.settle):
                self.lose([id], Loss(FOREVER, CONFLICT))

    def lose(self, keys: list[Key], loss: Loss) -> None:
        """Spans with these keys were not taken in. A verdict that was given without them is corrected."""
        now = time.time_ns()
        self.losses.add(keys, loss, now)
        for held in list(self.holding.having(keys)):
            if held.wait is not Wait.QUIET:
                self.holding.move(held, Wait.QUIET, now + self.settings.settle)

    def sweep(self) -> Iterator[None]:
        """Does all that is due, and yields after each short piece of work."""
        now = time.time_ns()
        while batch := self._due(Wait.QUIET, now) or self._expired(now):
            self._review(batch, now)
            self._forget_finished(now)
            yield
        while batch := self._due(Wait.PARENT, now):
            self._review(batch, now, last=True)
            for held in batch:
                self._forget(held, now)
            yield
        self._forget_finished(now)
        while self._wanted_room and self._evict(now):
            yield

    def _forget_finished(self, now: int) -> None:
        holding, room = self.holding, self.settings.memory // 8
        while (held := holding.oldest(Wait.LATE_SPANS)) and (held.due <= now or holding.sizes[held.wait] > room):
            self._forget(held, now)

    def close(self) -> None:
        """Report all that is held as it stands."""
        for wait in (Wait.QUIET, Wait.PARENT):
            while batch := self._due(wait, FOREVER):
                for held in batch:
                    self.holding.move(held, Wait.LATE_SPANS, 0)
                self._review(batch, time.time_ns(), last=True)

    def _due(self, wait: Wait, now: int) -> list[Held]:
        batch: list[Held] = []
        spans = 0
        for held in self.holding.queues[wait].values():
            if held.due > now or spans > _SPANS_AT_ONCE:
                break
            batch.append(held)
            spans += len(held.spans)
        return batch

    def _expired(self, now: int) -> list[Held]:
        while self._deadlines and self._deadlines[0][0] < now:
            deadline, id = heapq.heappop(self._deadlines)
            if (held := self.holding.queues[Wait.RESUMPTION].get(id)) and held.due == deadline:
                return [held]
        return []

    def _review(self, batch: list[Held], now: int, *, last: bool = False) -> None:
        """Judge the traces, report what is new, and unless it is the `last` time, set what each waits for."""
        families: list[list[Held]] = []
        seen: set[Held] = set()
        for held in batch:
            if held not in seen:
                families.append(self.holding.family_of(held))
                seen.update(families[-1])
        runs = self._judge.runs_by_trace(families, now)
        for family in families:
            quiet = [held for held in family if held.wait is not Wait.QUIET or held.due <= now]
            withheld = False
            for held in quiet:
                own = runs.get(held.id, [])
                ready = own if last else [run for run in own if not self._is_premature(run, held)]
                withheld |= len(ready) < len(own)
                if own or held.reported:
                    self._announcer.announce(held, ready, own)
            if not last:
                self._requeue(quiet, [run for held in family for run in runs.get(held.id, ())], withheld, now)

    def _is_premature(self, run: JudgedRun, held: Held) -> bool:
        """A span is exported when it ends, so a trace that is still going on has gaps that are no fault."""
        if run.span_id not in held.spans:
            return True
        if run.verdict.reason != "trace_broken" or run.verdict.findings[0] in LOSSES:
            return False
        return all(span.parent_id for span in held.spans.values())

    def _requeue(self, family: list[Held], runs: list[JudgedRun], withheld: bool, now: int) -> None:
        deadlines = [at for run in runs if run.verdict.outcome == "suspended" and (at := run.deadline_at or 0) >= now]
        for held in family:
            if deadlines:
                self._await_resumption(held, min(deadlines))
            elif withheld or (not runs and _awaits_a_parent(held)):
                self.holding.move(held, Wait.PARENT, now + self.settings.give_up)
            elif runs or held.ties or _below_gaps(held):
                self.holding.move(held, Wait.LATE_SPANS, now + self.settings.give_up)
            else:
                self.holding.remove(held)

    def _await_resumption(self, held: Held, deadline: int) -> None:
        self.holding.move(held, Wait.RESUMPTION, deadline)
        heapq.heappush(self._deadlines, (deadline, held.id))
        suspended = self.holding.queues[Wait.RESUMPTION]
        if len(self._deadlines) > 2 * len(suspended) + 1000:
            self._deadlines = sorted((each.due, each.id) for each in suspended.values())

    def _evict(self, now: int) -> bool:
        """Whether it evicted a trace."""
        if self.make_room(self._wanted_room):
            self._wanted_room = 0
            return False
        if (held := self.holding.oldest(Wait.PARENT) or self.holding.oldest(Wait.RESUMPTION)) is None:
            return False
        if held.wait is Wait.RESUMPTION:
            self.losses.add([held.id], Loss(FOREVER, OUT_OF_MEMORY), now)
        self._outlet.count_spans(len(held.spans), "evicted")
        self._review([held], now, last=True)
        self._forget(held, now)
        return True

    def _forget(self, first: Held, now: int) -> None:
        """With those of its family that wait for the same. A run that needs their spans later is uncertain."""
        if first.id not in self.holding.traces:
            return
        finding = GIVEN_UP if first.due <= now else OUT_OF_MEMORY
        remember = partial(self.losses.add, now=now, needed=first.wait is not Wait.LATE_SPANS)
        for held in self.holding.family_of(first):
            if held.wait is not first.wait:
                remember([held.id], Loss(now, finding))
                continue
            self.holding.remove(held)
            linked = [key for key in held.ties if isinstance(key, int)]
            remember([held.id, *linked], Loss(max(span.start for span in held.spans.values()), finding))
            # The id of a run that is over may be used again.
            if held.ties and any(each.outcome == "suspended" for each in held.reported.values()):
                remember(held.ties.difference(linked), Loss(FOREVER, finding))


def _below_gaps(held: Held) -> list[Span]:
    return [span for span in held.spans.values() if span.parent_id and span.parent_id not in held.spans]


def _awaits_a_parent(held: Held) -> bool:
    """For a trace without a run: whether it has calls that a parent which is yet to come may ask about."""
    if not held.ties and all(span.remote for span in _below_gaps(held)):
        return False
    records = map(read_record, held.spans.values())
    return any(not record.is_plain or record.model or record.has_evidence for record in records)
