"""The receiver's own telemetry. A backend that is slow or down costs verdicts, which are counted, and never time."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from queue import Empty, Full, Queue
from typing import Any

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from .._emit.exporters import load_exporter, place_of, providers
from .._extras import require
from .._faults import log_fault, warn
from .._model import limits
from .._sdk import SCOPE

_BATCH = 512
_LINGER = 0.2
"""Seconds for which a batch gathers."""


class Outbox:
    """Stands in for an exporter, which it calls on a thread of its own.

    The SDK's batch processors do the same, but do not tell how much they drop.
    """

    def __init__(self, signal: str, name: str, drop: Callable[[str, int], None]) -> None:
        self.signal, self.place, self._drop = signal, place_of(signal, name), drop
        self._exporter = load_exporter(signal, name)
        # Each collection of metrics is a batch already.
        self._queue: Queue[Any] = Queue(2 if signal == "metrics" else limits.QUEUED_EXPORTS)
        threading.Thread(target=self._work, name=f"otel-fanout {signal}", daemon=True).start()

    def __getattr__(self, name: str) -> Any:
        # A metric reader asks its exporter for the temporality and the aggregation that it prefers.
        return getattr(self._exporter, name)

    def export(self, batch: Any, **options: object) -> None:
        for item in batch if isinstance(batch, Sequence) else [batch]:
            try:
                self._queue.put_nowait(item)
            except Full:
                self._lose(1)

    def force_flush(self, *arguments: object, **options: object) -> bool:
        return True

    @property
    def unsent(self) -> int:
        return self._queue.unfinished_tasks

    def _work(self) -> None:
        while True:
            batch = [self._queue.get()]
            if self.signal != "metrics":
                time.sleep(_LINGER if self._queue.qsize() < _BATCH else 0)
                with contextlib.suppress(Empty):
                    while len(batch) < _BATCH:
                        batch.append(self._queue.get_nowait())
            if not self._send(batch[0] if self.signal == "metrics" else batch):
                self._lose(len(batch))
            for _ in batch:
                self._queue.task_done()

    def _send(self, batch: Any) -> bool:
        try:
            return bool(self._exporter.export(batch).name == "SUCCESS")
        except OSError:
            return False
        except Exception:
            log_fault(f"exporting {self.signal}")
            return False

    def _lose(self, count: int) -> None:
        self._drop(self.signal, count)
        warn(f"{self.signal} for {self.place} are being dropped; see fanout_receiver_dropped_total at /metrics")


class Outlet:
    def __init__(self, exporters: Iterable[tuple[str, str]], held_bytes: Callable[[], int]) -> None:
        """`exporters` are signals, each with an exporter's name."""
        self.outboxes = [Outbox(signal, name, self._drop) for signal, name in exporters]
        self._prometheus = require("prometheus_client", "the receiver", "serve")
        scraped = require("opentelemetry.exporter.prometheus", "the receiver", "serve").PrometheusMetricReader()
        resource = Resource.create({"service.name": "otel-fanout"}).merge(OTELResourceDetector().detect())
        tracers, self.meters, loggers = providers(resource, self.outboxes, None, scraped)
        signals = {outbox.signal for outbox in self.outboxes}
        self.tracer = tracers.get_tracer(SCOPE.name) if "traces" in signals else None
        self.loggers = loggers if "logs" in signals else None

        def observe(options: CallbackOptions) -> list[Observation]:
            return [Observation(held_bytes())]

        meter = self.meters.get_meter(f"{SCOPE.name}.receiver")
        self._spans = meter.create_counter("fanout.receiver.spans", "{span}", "Spans by what became of them.")
        self._dropped = meter.create_counter("fanout.receiver.dropped", "{item}", "What a backend did not get.")
        meter.create_observable_gauge("fanout.receiver.held", [observe], "By", "Memory for spans, as --memory counts.")

    def count_spans(self, count: int, fate: str) -> None:
        if count:
            self._spans.add(count, {"fate": fate})

    def _drop(self, signal: str, count: int) -> None:
        self._dropped.add(count, {"signal": signal})

    def scrape(self) -> bytes:
        return bytes(self._prometheus.generate_latest())

    def flush(self, seconds: float) -> list[Outbox]:
        """Returns those that have not sent everything by then."""
        self.meters.force_flush()
        give_up = time.monotonic() + seconds
        while (behind := [outbox for outbox in self.outboxes if outbox.unsent]) and time.monotonic() < give_up:
            time.sleep(0.02)
        return behind
