"""A verdict as metrics. Every label has a bounded set of values."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation, get_meter_provider
from opentelemetry.metrics import Counter as ApiCounter
from opentelemetry.trace import NonRecordingSpan, SpanContext

from .. import attributes as wire
from .._faults import log_fault
from .._model.verdict import Details, Verdict
from .sdk import SCOPE, context_of
from .sdk.series import Series, flush_all

if TYPE_CHECKING:
    from .runs import Runs

OTHER = "(other)"
RUNTIME_NAMES = 50
"""How many names of manifests built at run time become labels."""

_PEAKS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096)
_RATIOS = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1)
_SECONDS = (0, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
# The first two hold even where the overlap is unproven.
_HISTOGRAMS = (
    (wire.OVERLAP_LAUNCH_SKEW_METRIC, "s", _SECONDS, "Latest start minus earliest start."),
    (wire.OVERLAP_GROUP_METRIC, "s", _SECONDS, "Latest end minus earliest start."),
    (wire.OVERLAP_PEAK_METRIC, "{call}", _PEAKS, "Most calls in progress at once."),
    (wire.OVERLAP_RATIO_METRIC, "1", _RATIOS, "Time with all calls in progress, over the shortest call."),
    (wire.OVERLAP_DURATION_METRIC, "s", _SECONDS, "Time with all calls in progress."),
)
_RUN_LABELS = (wire.MANIFEST, wire.STATE, wire.REASON, wire.PARENT_OUTCOME)
_CHECK_LABELS = (wire.MANIFEST, wire.GROUP_NAME, wire.OVERLAP_STATUS, wire.REASON)


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self.sources: weakref.WeakSet[Runs] = weakref.WeakSet()
        self._runtime_names: set[str] = set()
        self._observed: set[tuple[str, str]] = set()
        self._runs = meter.create_counter(wire.RUNS_METRIC, "{run}", "Runs by completion state.")
        self._gaps = meter.create_counter(wire.BRANCH_GAPS_METRIC, "{branch}", "Branches that a run lacked.")
        self._checks = meter.create_counter(wire.OVERLAP_CHECKS_METRIC, "{check}", "Overlap groups by status.")
        meter.create_observable_up_down_counter(wire.OPEN_RUNS_METRIC, [self._collect], "{run}", "Open runs by state.")
        self._figures = [
            meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)
            for name, unit, buckets, description in _HISTOGRAMS
        ]
        self._series: dict[tuple[object, ...], Series] = {}

    def _name(self, label: str | None, loaded: bool) -> str:
        if label is None:
            return "(invalid)"
        name = label.rpartition("@")[0]
        if not loaded and name not in self._runtime_names:
            if len(self._runtime_names) >= RUNTIME_NAMES:
                return OTHER
            self._runtime_names.add(name)
        return name

    def record(self, verdict: Verdict, loaded: bool, span: SpanContext, count: bool, final: bool) -> None:
        """With `count` the run is counted, and with `final` its overlap is recorded."""
        name, details, series = self._name(verdict.manifest, loaded), verdict.details, self._series
        if count:
            self._add(self._runs, _RUN_LABELS, (name, verdict.state._value_, verdict.reason, verdict.outcome), span)
            # What a waiting run lacks is no gap yet.
            if details.findings and verdict.state != "waiting":
                self._count_gaps(details, name, loaded, span)
        if not final:
            return
        overlap = details.overlap
        for group in overlap.groups:
            reason = group.findings[0].code if group.findings else "within_limits"
            self._add(self._checks, _CHECK_LABELS, (name, group.name if loaded else OTHER, group.status, reason), span)
        if overlap.peak:
            values = [overlap.launch_skew_ms / 1000, overlap.group_ms / 1000]
            if not overlap.unproven:
                values += overlap.peak, overlap.ratio, overlap.duration_ms / 1000
            key = name, len(values)
            if key not in series:
                series.setdefault(key, Series(self._figures[: len(values)], "record", {wire.MANIFEST: name}))
            series[key].record(values, span)

    def _add(self, counter: ApiCounter, keys: tuple[str, ...], labels: tuple[str, ...], span: SpanContext) -> None:
        if (series := self._series.get((counter, labels))) is None:
            new = Series([counter], "add", dict(zip(keys, labels, strict=True)))
            series = self._series.setdefault((counter, labels), new)
        series.record((1,), span)

    def _count_gaps(self, details: Details, name: str, loaded: bool, span: SpanContext) -> None:
        context = context_of(NonRecordingSpan(span))
        for gap in ("missing", "failed", "unverified", "conflicting"):
            branches = getattr(details, gap)
            for branch, amount in Counter(branches if loaded else [OTHER] * len(branches)).items():
                self._gaps.add(amount, {wire.MANIFEST: name, wire.BRANCH_ID: branch, wire.GAP: gap}, context)

    def _collect(self, options: CallbackOptions) -> Iterable[Observation]:
        flush_all()
        # A series that was seen falls to zero, instead of keeping its last value.
        counts = Counter(dict.fromkeys(self._observed, 0))
        try:
            for runs in list(self.sources):
                for label, digest, state in runs.states():
                    counts[self._name(label, runs.catalog.holds(label, digest)), state.value] += 1
        except Exception:
            log_fault("counting open runs")
        self._observed = set(counts)
        return [Observation(count, {wire.MANIFEST: name, wire.STATE: state}) for (name, state), count in counts.items()]


_BY_METER: weakref.WeakKeyDictionary[Meter, Metrics] = weakref.WeakKeyDictionary()


def metrics_for(provider: MeterProvider | None) -> Metrics:
    """One for each meter, since it heeds only the first callback of an instrument."""
    meter = (provider or get_meter_provider()).get_meter(SCOPE.name)
    if meter not in _BY_METER:
        _BY_METER[meter] = Metrics(meter)
    return _BY_METER[meter]
