"""The receiver's metrics: those of its verdicts, and its own. Each process counts what it did itself."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat

from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from .. import _sdk as sdk
from .._emit.exporters import load_exporter
from .._emit.metrics import metrics_for
from .._emit.verdict_spans import parent_of
from .._extras import require
from .._ledger import outbox
from .._ledger.base import LedgerError
from .._ledger.verdicts import VerdictStore
from .._model.text import SECOND
from .._model.verdict import State
from .._runs.catalog import Catalog
from .delivery import Announcement


class Telemetry:
    def __init__(self, exporters: Iterable[str], resource: Resource, catalog: Catalog, verdicts: VerdictStore) -> None:
        """`exporters` are the names of those that push metrics."""
        self._catalog, self._verdicts = catalog, verdicts
        self._prometheus = require("prometheus_client", "the receiver", "serve")
        scraped = require("opentelemetry.exporter.prometheus", "the receiver", "serve").PrometheusMetricReader()
        self._pushed = [PeriodicExportingMetricReader(load_exporter("metrics", name)) for name in exporters]
        self._provider = MeterProvider([*self._pushed, scraped], resource, shutdown_on_exit=False)
        self._metrics = metrics_for(self._provider)
        self._metrics.observe(self._open_runs)
        meter = self._provider.get_meter(f"{sdk.SCOPE.name}.receiver")
        self._spans = meter.create_counter("fanout.receiver.spans", "{span}", "Spans by what became of them.")
        self._dropped = meter.create_counter(
            "fanout.receiver.dropped", "{message}", "Messages that a destination did not take within --keep."
        )
        meter.create_observable_gauge("fanout.receiver.lag", [self._lag], "s", "How long due work has been waiting.")

    def count_spans(self, count: int, fate: str) -> None:
        if count:
            self._spans.add(count, {"fate": fate})

    def count_dropped(self, kinds: Iterable[str]) -> None:
        for kind in kinds:
            self._dropped.add(1, {"signal": kind.partition(":")[0]})

    def count_verdicts(self, announcements: Iterable[Announcement]) -> None:
        for announcement in (each for each in announcements if not each.by_processor):
            verdict, context = announcement.run.verdict, sdk.context_of(parent_of(announcement.run))
            loaded = self._catalog.loaded(verdict.manifest, verdict.manifest_digest)
            if announcement.counts:
                self._metrics.count(verdict, loaded, context)
            if announcement.is_final:
                self._metrics.record_overlap(verdict, loaded, context)

    def scrape(self) -> bytes:
        return bytes(self._prometheus.generate_latest())

    def flush(self) -> None:
        """It may wait as long as an exporter does."""
        for reader in self._pushed:
            reader.force_flush()

    def _open_runs(self) -> Iterator[tuple[str | None, bool, State]]:
        loaded = {manifest.label for manifest in self._catalog.manifests}
        with suppress(LedgerError):
            for label, state, count in self._verdicts.open_runs():
                yield from repeat((label, label in loaded, State(state)), count)

    def _lag(self, options: CallbackOptions) -> Iterator[Observation]:
        connection = self._verdicts.connection
        oldest = {"judging": "SELECT min(due_at) FROM fanout_traces", "outbox": outbox.WAITING_SINCE}
        with suppress(LedgerError):
            for queue, sql in oldest.items():
                since = connection.select(sql)[0][0]
                yield Observation(max(connection.now() - since, 0) / SECOND if since else 0, {"queue": queue})
