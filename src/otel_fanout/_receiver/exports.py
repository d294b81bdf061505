"""Destinations that export verdicts as spans or log events, with the exporters that the OTEL_* variables name."""

from collections.abc import Sequence
from typing import Any

import msgspec
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource

from .._emit.exporters import load_exporter, place_of, providers, try_export
from .._emit.reporter import Reporter
from .._emit.verdict_spans import parent_of, verdict_spans, with_run_id
from .._faults import warn
from .._ledger import outbox
from .._ledger.connection import Transaction
from .._model.text import to_json
from .delivery import Announcement

_decode_announcement = msgspec.json.Decoder(Announcement).decode


class _Collected(list[Any]):
    """Stands in for an exporter, so that what the SDK makes can be sent in one batch whose result is known."""

    def __init__(self, signal: str) -> None:
        self.signal = signal

    def export(self, batch: Sequence[Any]) -> None:
        self.extend(batch)


class Export:
    batch_size = 256

    def __init__(self, signal: str, name: str, resource: Resource) -> None:
        self.kind, self._signal, self._place = f"{signal}:{name}", signal, place_of(signal, name)
        self._exporter, self._resource = load_exporter(signal, name), resource
        self._logs = _Collected("logs")
        self._reporter = Reporter(NoOpMeterProvider(), providers(resource, [self._logs], None)[2], [])

    def enqueue(self, transaction: Transaction, announcements: Sequence[Announcement]) -> None:
        outbox.enqueue(transaction, self.kind, [to_json(it).decode() for it in announcements if not it.by_processor])

    def send(self, bodies: list[str]) -> bool:
        items_of = self._spans_of if self._signal == "traces" else self._log_events_of
        items = [item for body in bodies for item in items_of(_decode_announcement(body))]
        if try_export(self._exporter, items):
            return True
        warn(f"{self._signal} did not reach {self._place}; they wait in the ledger and are tried again")
        return False

    def _spans_of(self, announcement: Announcement) -> list[Any]:
        run, start, end, new = announcement.run, announcement.parent_start, announcement.at, announcement.placeholders
        return verdict_spans(run.verdict, parent_of(run), start, end, self._resource, lambda branch: branch in new)

    def _log_events_of(self, announcement: Announcement) -> list[Any]:
        parent = parent_of(announcement.run)
        verdict = with_run_id(announcement.run.verdict, parent)
        self._logs.clear()
        self._reporter.send(verdict, None, parent, announcement.at, count=False, final=announcement.is_final)
        return list(self._logs)
