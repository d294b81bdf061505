"""Does the work that is due in the ledger: judging traces, deleting what is old, and showing that a receiver is up."""

import time
from collections.abc import Callable, Sequence

from .._faults import log_fault
from .._ledger import outbox
from .._ledger.base import LedgerError
from .._ledger.connection import Connection, Transaction
from .._ledger.processor_runs import copy_again, copy_verdicts
from .._ledger.verdicts import HOUR, MINUTE, prune_verdicts, replace_verdicts, verdicts_of
from .._runs.catalog import Catalog
from .._sources.traces import recorded_freezes
from .activity import note_last_span
from .delivery import Destination, warn_of_ledger
from .families import LoadedFamily, SpanKey
from .intake import Intake
from .judging import FamilyJudge
from .losses import Loss
from .lost_calls import FoundCalls, find_lost_calls, prune_lost_calls
from .notes import EarlierVerdict
from .outages import beat, find_outages, prune_outages
from .review import Review
from .settings import Settings
from .telemetry import Telemetry
from .trace_store import TRACES_PER_CLAIM, HeldTrace, TraceStore

_BEAT_SECONDS = 1.0
_PAUSE_AFTER_FAILURE = 1.0
_PAUSE_PER_BYTE = 500
"""How many nanoseconds per byte a trace waits to be judged again, so that a large one cannot take all the time."""
_FAULTY_TRACES_WAIT = 10 * MINUTE
_LOST_CALLS_ARE_KEPT = 24 * HOUR


class Scheduler:
    """Only the worker thread may call it."""

    def __init__(
        self,
        connection: Connection,
        catalog: Catalog,
        settings: Settings,
        intake: Intake,
        telemetry: Telemetry,
        destinations: Sequence[Destination],
        on_news: Callable[[], None],
    ) -> None:
        self._connection, self._catalog, self._settings = connection, catalog, settings
        self._intake, self._telemetry, self._destinations, self._on_news = intake, telemetry, destinations, on_news
        self._next_beat = self._resume_at = 0.0
        self._needs_maintenance = True
        self._claim_size = TRACES_PER_CLAIM

    def take_turn(self, seconds: float) -> bool:
        """Work for about this long. Return True if more is due."""
        if time.monotonic() < self._resume_at:
            return False
        until = time.monotonic() + seconds
        try:
            while self._step():
                if time.monotonic() >= until:
                    return True
            return False
        except LedgerError as error:
            warn_of_ledger(error)
        except Exception:
            log_fault("judging runs")
        self._resume_at = time.monotonic() + _PAUSE_AFTER_FAILURE
        return False

    def _step(self) -> bool:
        # The beat and the refusals come first, so that no run is judged before its losses are on record.
        if time.monotonic() >= self._next_beat:
            self.beat()
        if not self._intake.record_refusals():
            return False
        has_judged = self._judge_around_faults()
        self._needs_maintenance = self._needs_maintenance and self._do_maintenance()
        return has_judged or self._needs_maintenance

    def beat(self) -> None:
        """Raises LedgerError."""
        self._connection.set_clock()
        with self._connection.transaction() as transaction:
            beat(transaction)
            note_last_span(transaction, self._intake.last_span_at)
            self._intake.redactor.catch_up(transaction)
            # The beat's row is locked, so no two processes do these at once.
            prune_outages(transaction, transaction.now - max(self._settings.keep, _LOST_CALLS_ARE_KEPT))
            prune_lost_calls(transaction, transaction.now - max(self._settings.give_up, _LOST_CALLS_ARE_KEPT))
            dropped = outbox.expire(transaction, transaction.now - self._settings.keep)
        self._telemetry.count_dropped(dropped)
        self._next_beat, self._needs_maintenance = time.monotonic() + _BEAT_SECONDS, True

    def _do_maintenance(self) -> bool:
        """Return True if more may be left."""
        with self._connection.transaction() as transaction:
            has_copied = copy_verdicts(transaction)
        # A verdict must outlast its spans, or they would be judged and announced anew.
        age = max(self._settings.keep, self._settings.give_up + self._settings.settle)
        with self._connection.transaction() as transaction:
            return bool(prune_verdicts(transaction, transaction.now - age)) or has_copied

    def _judge_around_faults(self) -> bool:
        """If a trace makes this code fail, claims shrink until it is alone, and it is then put off."""
        try:
            has_judged = self._judge_due()
        except LedgerError:
            raise
        except Exception:
            log_fault("storing verdicts")
            if self._claim_size == 1:
                with self._connection.transaction() as transaction:
                    TraceStore(transaction).postpone_first(_FAULTY_TRACES_WAIT)
            self._claim_size = max(self._claim_size // 4, 1)
            return True
        self._claim_size = min(2 * self._claim_size, TRACES_PER_CLAIM)
        return has_judged

    def _judge_due(self) -> bool:
        """Judge some of the traces that are due, in one transaction. Return False if there was none."""
        with self._connection.transaction() as transaction:
            store = TraceStore(transaction)
            if (claimed := store.claim(self._claim_size)) is None:
                return False
            reviews = self._review(transaction, [LoadedFamily(family) for family in claimed])
            self._reschedule(store, reviews, transaction.now)
            stored = [each for review in reviews.values() for each in review.stored]
            announcements = [each for review in reviews.values() for each in review.announcements]
            replace_verdicts(transaction, [run for review in reviews.values() for run in review.removed], stored)
            for destination in self._destinations if announcements else ():
                destination.enqueue(transaction, announcements)
            copy_again(transaction, [each.run.verdict.run_id for each in stored if each.by_processor])
        self._needs_maintenance |= any(each.by_processor for each in stored)
        self._telemetry.count_spans(sum(it.late_spans for it in reviews.values() if it.due_at is None), "late")
        if announcements:
            self._telemetry.count_verdicts(announcements)
            self._on_news()
        return True

    def _review(self, transaction: Transaction, families: list[LoadedFamily]) -> dict[LoadedFamily, Review]:
        earlier = _earlier_verdicts(transaction, families)
        outages, lost_calls = [], FoundCalls()
        if spans := [span for family in families for span in family.spans()]:
            since, until = min([span.start for span in spans]), max([span.end or span.start for span in spans])
            senders = {sender for family in families for sender in family.senders}
            outages = find_outages(transaction, senders, min([since, *recorded_freezes(spans)]))
            lost_calls = find_lost_calls(transaction, {span.process for span in spans}, since, until)
        judge = FamilyJudge(self._catalog, transaction.now, self._settings.give_up, earlier, outages, lost_calls)
        return {
            family: Review(family, judged, earlier[family], transaction.now, self._settings)
            for family, judged in judge.runs_by_family().items()
        }

    def _reschedule(self, store: TraceStore, reviews: dict[LoadedFamily, Review], now: int) -> None:
        kept: list[HeldTrace] = []
        deleted: list[HeldTrace] = []
        given_up: dict[HeldTrace, Loss] = {}
        for family, review in reviews.items():
            for held in family.held:
                if held.finished and not family.traces[held.id]:
                    # Only the note that it was given up is left of it.
                    deleted += [held] if held.due_at <= now else []
                elif (due_at := review.due_at) is not None:
                    held.due_at = max(due_at, now + _PAUSE_PER_BYTE * family.size)
                    held.finished = not review.is_waiting and not review.may_be_needed
                    kept.append(held)
                elif loss := review.loss_if_deleted(held):
                    held.due_at, held.finished, held.size = now + self._settings.keep, True, 0
                    kept.append(held)
                    given_up[held] = loss
                else:
                    deleted.append(held)
        store.give_up(given_up)
        store.reschedule(kept)
        store.delete(deleted)


def _earlier_verdicts(
    transaction: Transaction, families: list[LoadedFamily]
) -> dict[LoadedFamily, dict[SpanKey, EarlierVerdict]]:
    found = verdicts_of(transaction, [trace for it in families if not it.is_trimmed for trace in it.traces])
    # A trace that never ends has ever more verdicts, of which only the latest still have their spans.
    for family in (each for each in families if each.is_trimmed):
        found += verdicts_of(transaction, family.traces, family.first_arrival)
    earlier: dict[LoadedFamily, dict[SpanKey, EarlierVerdict]] = {family: {} for family in families}
    by_trace = {trace: earlier[family] for family in families for trace in family.traces}
    for stored in (each for each in found if each.notes):
        trace, span = stored.run.trace_id or 0, stored.run.span_id or 0
        by_trace[trace][trace, span] = EarlierVerdict.of(stored)
    return earlier
