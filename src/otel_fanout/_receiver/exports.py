"""Destinations that export verdicts as spans or log events, with the exporters that the OTEL_* variables name."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanContext, TraceFlags

from .. import attributes as wire
from .._emit.exporters import load_exporter, place_of, providers
from .._emit.reporter import Reporter
from .._emit.verdict_spans import verdict_spans
from .._faults import warn
from .._ledger import outbox
from .._ledger.connection import Transaction
from .._model.text import to_json
from .._runs.replay import JudgedRun
from .delivery import Announcement

_decode_announcement = msgspec.json.Decoder(Announcement).decode


def parent_of(run: JudgedRun) -> SpanContext:
    return SpanContext(run.trace_id or 0, run.span_id or 0, True, TraceFlags(TraceFlags.SAMPLED))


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
        with suppress(OSError):
            if self._exporter.export(items).name == "SUCCESS":
                return True
        warn(f"{self._signal} did not reach {self._place}; they wait in the ledger and are tried again")
        return False

    def _spans_of(self, announcement: Announcement) -> list[Any]:
        run, start = announcement.run, announcement.parent_start
        verdict, *placeholders = verdict_spans(
            run.verdict, run.trace_id or 0, run.span_id or 0, start, announcement.at, self._resource
        )
        new = (it for it in placeholders if (it.attributes or {})[wire.PLACEHOLDER_BRANCH] in announcement.placeholders)
        return [verdict, *new]

    def _log_events_of(self, announcement: Announcement) -> list[Any]:
        run = announcement.run
        verdict = run.verdict if run.verdict.run_id else replace(run.verdict, run_id=f"{run.span_id:016x}")
        self._logs.clear()
        self._reporter.send(verdict, None, parent_of(run), announcement.at, count=False, final=announcement.is_final)
        return list(self._logs)
