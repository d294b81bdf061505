"""Turns a verdict into metrics. Every label has a bounded set of values."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterable

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation, get_meter_provider

from .. import attributes as wire
from .._faults import log_fault
from .._model.manifest import FrozenManifest
from .._model.text import clip, split_label
from .._model.verdict import State, Verdict
from .._sdk import SCOPE

OpenRuns = Callable[[], Iterable[tuple[str | None, bool, State]]]
"""A method that gives, for each open run, its manifest's label, whether that manifest is loaded, and its state."""

OTHER = "(other)"
RUNTIME_NAMES = 50
"""How many names of manifests built at run time become labels."""
PARENT_NAMES = 100
"""How many names of the parents of `auto` runs become labels."""
TOOL_NAMES = 200
"""How many names of tools and agents that are no branch of their loaded manifest become labels."""

_PEAKS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096)
_RATIOS = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1)
_SECONDS = (0, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600)
# The first two figures are valid even where the overlap is unproven.
_HISTOGRAMS = (
    (wire.OVERLAP_LAUNCH_SKEW_METRIC, "s", _SECONDS, "Latest start minus earliest start."),
    (wire.OVERLAP_GROUP_METRIC, "s", _SECONDS, "Latest end minus earliest start."),
    (wire.OVERLAP_PEAK_METRIC, "{call}", _PEAKS, "Most calls in progress at once."),
    (wire.OVERLAP_RATIO_METRIC, "1", _RATIOS, "Time with all calls in progress, over the shortest call."),
    (wire.OVERLAP_DURATION_METRIC, "s", _SECONDS, "Time with all calls in progress."),
)


class _Labels:
    """The first names that are seen become a label's values. All later ones share one value."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._known: set[str] = set()

    def of(self, name: str) -> str:
        if len(self._known) < self._most:
            self._known.add(name)
        return clip(name, 200) if name in self._known else OTHER


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self._sources: list[weakref.WeakMethod[OpenRuns]] = []
        self._runtime_names, self._parents, self._tools = map(_Labels, (RUNTIME_NAMES, PARENT_NAMES, TOOL_NAMES))
        self._observed: set[tuple[str, str]] = set()
        self._runs = meter.create_counter(wire.RUNS_METRIC, "{run}", "Runs by completion state.")
        self._gaps = meter.create_counter(wire.BRANCH_GAPS_METRIC, "{branch}", "Branches that a run lacked.")
        self._checks = meter.create_counter(wire.OVERLAP_CHECKS_METRIC, "{check}", "Overlap groups by status.")
        meter.create_observable_up_down_counter(wire.OPEN_RUNS_METRIC, [self._collect], "{run}", "Open runs by state.")
        self._figures = [
            meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)
            for name, unit, buckets, description in _HISTOGRAMS
        ]

    def _name(self, label: str | None, loaded: bool) -> str:
        if label is None:
            return "(invalid)"
        name = split_label(label)[0]
        return name if loaded else self._runtime_names.of(name)

    def _run_labels(self, verdict: Verdict, loaded: FrozenManifest | None) -> dict[str, str]:
        labels = {wire.MANIFEST: self._name(verdict.manifest, loaded is not None)}
        if loaded is not None and loaded.is_auto and verdict.agent is not None:
            labels[wire.PARENT_NAME] = self._parents.of(verdict.agent)
        return labels

    def _branch(self, branch: str, loaded: FrozenManifest | None) -> str:
        if loaded is None:
            return OTHER
        return branch if branch in loaded.terms else self._tools.of(branch)

    def observe(self, source: OpenRuns) -> None:
        """Count the open runs that the method gives, for as long as its object lives."""
        self._sources = [*(each for each in self._sources if each() not in (None, source)), weakref.WeakMethod(source)]

    def count(self, verdict: Verdict, loaded: FrozenManifest | None, context: Context) -> None:
        """`loaded` is the verdict's manifest, unless that was built at run time. Exemplars lead to `context`."""
        labels = self._run_labels(verdict, loaded)
        states = {wire.STATE: verdict.state.value, wire.STATUS: verdict.status, wire.REASON: verdict.reason}
        self._runs.add(1, labels | states | {wire.PARENT_OUTCOME: verdict.outcome}, context)
        # What a waiting run lacks is no gap yet, and what could not be seen is not known to be one.
        if not verdict.findings or verdict.state is State.WAITING or verdict.unseen:
            return
        for gap in ("missing", "failed", "unverified", "conflicting"):
            for branch, amount in Counter(self._branch(each, loaded) for each in getattr(verdict, gap)).items():
                self._gaps.add(amount, labels | {wire.BRANCH_ID: branch, wire.GAP: gap}, context)

    def record_overlap(self, verdict: Verdict, loaded: FrozenManifest | None, context: Context) -> None:
        labels, overlap = self._run_labels(verdict, loaded), verdict.overlap
        for group in overlap.groups:
            reason = group.findings[0].code if group.findings else "within_limits"
            own = {wire.GROUP_NAME: group.name if loaded else OTHER, wire.OVERLAP_STATUS: group.status}
            self._checks.add(1, labels | own | {wire.REASON: reason}, context)
        if overlap.peak:
            values = [overlap.launch_skew_ms / 1000, overlap.group_ms / 1000]
            if not overlap.unproven:
                values += overlap.peak, overlap.ratio, overlap.duration_ms / 1000
            for histogram, value in zip(self._figures, values, strict=False):
                histogram.record(value, labels, context)

    def _collect(self, options: CallbackOptions) -> Iterable[Observation]:
        # A series that was seen falls to zero, instead of keeping its last value.
        counts = Counter(dict.fromkeys(self._observed, 0))
        try:
            for source in filter(None, (each() for each in self._sources)):
                for label, loaded, state in source():
                    counts[self._name(label, loaded), state.value] += 1
        except Exception:
            log_fault("counting open runs")
        self._observed = set(counts)
        return [Observation(count, {wire.MANIFEST: name, wire.STATE: state}) for (name, state), count in counts.items()]


_BY_METER: weakref.WeakKeyDictionary[Meter, Metrics] = weakref.WeakKeyDictionary()


def metrics_for(provider: MeterProvider | None) -> Metrics:
    """Each meter has one `Metrics`, since a meter calls only the first callback that an instrument is given."""
    meter = (provider or get_meter_provider()).get_meter(SCOPE.name)
    if meter not in _BY_METER:
        _BY_METER[meter] = Metrics(meter)
    return _BY_METER[meter]
