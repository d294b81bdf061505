"""Decides, for a family that has just been judged, which verdicts to store and announce, and what it waits for next.

spans arrive --- settle ---> verdict --- give-up ---> spans deleted --- keep ---> verdict deleted
                                ^-- late spans correct it
"""

from collections.abc import Mapping
from functools import cached_property

from msgspec.structs import replace

from .. import attributes as wire
from .._emit import annotate
from .._ledger.verdicts import FOREVER, StoredVerdict
from .._model.span import Span
from .._model.text import to_json
from .._runs.catalog import has_manifest
from .._runs.corrections import ReportedState, is_correction
from .._runs.replay import JudgedRun
from .delivery import Announcement
from .families import LoadedFamily, SpanKey
from .judging import Judged, is_due_to_loss
from .losses import Loss
from .notes import EarlierVerdict, Notes
from .settings import Settings
from .trace_store import HeldTrace

_PATIENCE = 6
"""In a trace that never falls quiet, a run waits for spans above it this many times as long as `give_up`."""


class Review:
    def __init__(
        self,
        family: LoadedFamily,
        judged: list[Judged],
        earlier: Mapping[SpanKey, EarlierVerdict],
        now: int,
        settings: Settings,
    ) -> None:
        self._family, self._earlier, self._now, self._settings = family, earlier, now, settings
        self._settle = 0 if family.is_polled else settings.settle
        self._give_up_at = family.last_arrival + settings.give_up
        self._arrivals_of_runs: dict[SpanKey, int] = {}
        self._waits: list[int] = []
        self._in_pending_runs: set[SpanKey] = set()
        self._keep_until = self._give_up_at
        self._is_suspended = any(each.run.verdict.outcome == "suspended" for each in judged)
        self.removed: list[JudgedRun] = []
        self.stored: list[StoredVerdict] = []
        self.announcements: list[Announcement] = []
        self.late_spans = self._count_late_spans()
        for each in judged:
            self._consider(each)
        self._remove_superseded({each.key for each in judged})

    def _consider(self, judged: Judged) -> None:
        earlier, arrival = self._earlier.get(judged.key), self._arrival_of(judged)
        if earlier and arrival > earlier.notes.open_until:
            return
        if (ready_at := self._ready_at(judged, arrival)) > self._now:
            self._waits.append(ready_at)
            self._in_pending_runs.update((span.trace, span.id) for span in judged.spans)
            return
        run = judged.run
        open_until = max(arrival, (run.deadline_at or 0) if _has_expired(run) else 0) + self._settings.give_up
        if _may_resume(run):
            self._waits.append(min((run.deadline_at or 0) + 1, FOREVER))
            open_until = FOREVER
        else:
            self._keep_until = max(self._keep_until, open_until)
        notes = Notes(self._family.last_arrival, open_until, judged.outage)
        if earlier is None:
            # A span that came too late for its run would look like the remains of a crash.
            if not self.late_spans or self._family.span(judged.key):
                self._store(judged, notes, None, is_news=True)
                if self._family.is_trimmed:
                    self.removed.append(run)  # Its oldest verdicts were not read, and this run may be among them.
        elif self._may_have_changed(earlier, run, arrival):
            self._revise(judged, notes, earlier, has_new_spans=arrival > earlier.notes.seen_until)

    def _arrival_of(self, judged: Judged) -> int:
        """Return when the run's last span came, counting those of its inner runs."""
        family = self._family
        if not self._earlier and family.last_arrival + self._settle <= self._now:
            return family.last_arrival  # All is quiet, so the exact time would change nothing.
        keys = ((span.trace, span.id) for span in judged.spans)
        arrival = max((self._arrivals_of_runs.get(key) or family.arrivals[key] for key in keys), default=0)
        self._arrivals_of_runs[judged.key] = arrival
        return arrival

    def _ready_at(self, judged: Judged, arrival: int) -> int:
        """A span is exported when it ends, so a trace that is still going on has gaps that are no fault."""
        if (parent := self._family.span(judged.key)) is None:
            return self._give_up_at
        if self._may_be_inside_a_run(judged, parent) or self._has_gaps_that_may_close(judged):
            return min(self._give_up_at, arrival + _PATIENCE * self._settings.give_up)
        return arrival + self._settle

    def _may_be_inside_a_run(self, judged: Judged, parent: Span) -> bool:
        """Return True for a parent that `auto` chose, if a span above it in its own service is yet to come."""
        if not judged.is_auto or has_manifest(parent) or wire.STATE in parent.attributes:
            return False
        trace, span = self._family.traces[parent.trace], parent
        while span.parent_id is not None and not (span.remote or span.entry):
            if span.parent_id not in trace:
                return True
            span = trace[span.parent_id]
        return False

    def _has_gaps_that_may_close(self, judged: Judged) -> bool:
        verdict = judged.run.verdict
        if verdict.reason != "trace_broken" or is_due_to_loss(verdict):
            return False
        return all(span.parent_id for span in self._family.traces[judged.key[0]].values())

    def _may_have_changed(self, earlier: EarlierVerdict, run: JudgedRun, arrival: int) -> bool:
        """Without a new span or a deadline, a verdict stands, even if this receiver has other manifests."""
        latest = arrival if self._family.is_trimmed else self._family.last_arrival
        return latest > earlier.notes.seen_until or (_may_resume(earlier.run) and not _may_resume(run))

    def _revise(self, judged: Judged, notes: Notes, earlier: EarlierVerdict, *, has_new_spans: bool) -> None:
        run, before = judged.run, earlier.run.verdict
        is_news = is_correction(ReportedState.of(before), run.verdict) or _has_expired(earlier.run) != _has_expired(run)
        if before.corrected or (is_news and before.outcome != "suspended"):
            run.verdict = replace(run.verdict, corrected=True)
        if has_new_spans or to_json(run) != to_json(earlier.run):
            self.removed.append(earlier.run)
            self._store(judged, notes, earlier, is_news=is_news)

    def _store(self, judged: Judged, notes: Notes, earlier: EarlierVerdict | None, *, is_news: bool) -> None:
        run, parent = judged.run, self._family.span(judged.key)
        by_processor = parent is not None and wire.STATE in parent.attributes
        exported = earlier.notes.placeholders if earlier else ()
        placeholders: tuple[str, ...] = ()
        if is_news:
            placeholders = tuple(
                branch for branch, _, _ in annotate.never_started(run.verdict) if branch not in exported
            )
            at = run.verdict.judged_at or max(span.end or span.start for span in judged.spans)
            # A run that was ready when it was suspended has been counted as such already.
            counts = not (earlier and _has_expired(run) and run.verdict.ok)
            announcement = Announcement(run, at, parent.start if parent else at, by_processor, counts, placeholders)
            self.announcements.append(announcement)
        if exported or placeholders:
            notes = replace(notes, placeholders=exported + placeholders)
        self.stored.append(StoredVerdict(run, to_json(notes).decode(), _may_resume(run), by_processor))

    def _remove_superseded(self, current: set[SpanKey]) -> None:
        """A span may no longer be the parent of a run, as when another parent has resumed its run."""
        for key, earlier in () if self._family.is_trimmed else self._earlier.items():
            is_superseded = key not in current and key not in self._in_pending_runs and self._family.span(key)
            if is_superseded and (self._family.last_arrival > earlier.notes.seen_until or _may_resume(earlier.run)):
                self.removed.append(earlier.run)

    def _count_late_spans(self) -> int:
        """Count the spans that began during a run, and came after its verdict was closed."""
        family = self._family
        closed = [each for each in self._earlier.values() if each.notes.open_until < family.last_arrival]
        if not closed:
            return 0
        closed_at = min(each.notes.open_until for each in closed)
        ended = max(each.run.verdict.judged_at or each.run.started_at for each in closed)
        return sum(span.start <= ended and family.arrivals[span.trace, span.id] > closed_at for span in family.spans())

    @property
    def due_at(self) -> int | None:
        """When the family is to be looked at again, or None if its spans can go now."""
        if self._waits:
            return min(self._waits)
        return self._keep_until if self._keep_until > self._now else None

    @property
    def is_waiting(self) -> bool:
        return bool(self._waits)

    @cached_property
    def may_be_needed(self) -> bool:
        """Whether the family must be looked at once more before it goes, for what must be remembered or counted."""
        return bool(self.late_spans) or any(map(self.loss_if_deleted, self._family.held))

    def loss_if_deleted(self, held: HeldTrace) -> Loss | None:
        """Return what to remember of the trace if a run that is yet to come may need its spans."""
        family, trace = self._family, self._family.traces[held.id]
        if self._is_suspended:
            return Loss("given_up", FOREVER)
        lost = [loss.latest_start for id, loss in family.losses if id == held.id]
        has_gap = any(span.parent_id not in trace for span in trace.values() if span.parent_id)
        links_to_a_gap = any(family.span(link) is None for span in trace.values() for link in span.links)
        if has_gap or links_to_a_gap or lost:
            return Loss("given_up", max([*lost, *(span.start for span in trace.values())]))
        return None


def _has_expired(run: JudgedRun) -> bool:
    return (
        run.verdict.outcome == "suspended" and run.deadline_at is not None and run.verdict.judged_at > run.deadline_at
    )


def _may_resume(run: JudgedRun) -> bool:
    return run.verdict.outcome == "suspended" and run.deadline_at is not None and not _has_expired(run)
