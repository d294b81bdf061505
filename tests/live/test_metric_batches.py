"""Metrics that are recorded in batches must be those that the SDK's public calls would have given."""

import gc
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.metrics.view import (
    DropAggregation,
    ExplicitBucketHistogramAggregation,
    ExponentialBucketHistogramAggregation,
    LastValueAggregation,
    View,
)

from otel_fanout._otel.sdk import series
from tests.support import App, finish, manifest

DELTA = dict.fromkeys((Counter, Histogram), AggregationTemporality.DELTA)
MANIFESTS = [manifest("a", "b", name=name, proof="status", overlap=[{"name": "g", "min_peak": 2}]) for name in "xy"]
VIEWS = {
    "none": [],
    "fewer labels": [View(instrument_name="fanout.*", attribute_keys={"fanout.state"})],
    "the callback's instrument dropped": [View(instrument_name="fanout.open_runs", aggregation=DropAggregation())],
    "other aggregations": [
        View(instrument_name="fanout.overlap.duration", aggregation=ExponentialBucketHistogramAggregation()),
        View(instrument_name="fanout.overlap.ratio", aggregation=LastValueAggregation()),
        View(instrument_name="fanout.overlap.peak", aggregation=DropAggregation()),
        View(instrument_name="fanout.overlap.launch_skew", aggregation=ExplicitBucketHistogramAggregation([0.2])),
        View(instrument_name="fanout.overlap.launch_skew", name="copy"),
    ],
}


def run(app, rng):
    origin = 2**61
    with app.parent(rng.choice("xy"), start_time=origin, end_on_exit=False) as parent:
        for id in rng.choice(["ab", "ab", "a"]):
            start = origin + rng.randrange(10**9)
            span = app.tracer.start_span(id, attributes={"fanout.branch.id": id}, start_time=start)
            span.end(start + rng.randrange(10**9))
    parent.end(origin + 2 * 10**9)
    return parent


def points(reader):
    data = reader.get_metrics_data()
    scopes = [scope for each in data.resource_metrics for scope in each.scope_metrics] if data else []
    metrics = [metric for scope in scopes for metric in scope.metrics if scope.scope.name == "otel_fanout"]
    return [(metric.name, point) for metric in metrics for point in metric.data.data_points]


def figures(reader):
    left_out = ("exemplars", "start_time_unix_nano", "time_unix_nano", "attributes")
    return {
        (name, *sorted(point.attributes.items())): {
            # Where a view merges series, the terms of a sum come in another order.
            key: round(value, 9) if key == "sum" else value
            for key, value in vars(point).items()
            if key not in left_out
        }
        for name, point in points(reader)
    }


def total(reader):
    return sum(point.value for name, point in points(reader) if name == "fanout.runs")


def app_with(make_app, *readers, **options):
    return make_app(MANIFESTS, meter_provider=MeterProvider(list(readers), shutdown_on_exit=False, **options))


@pytest.mark.parametrize("views", VIEWS.values(), ids=VIEWS)
def test_every_collection_is_that_of_the_public_calls(make_app, monkeypatch, views):
    collections = {}
    for batched in (True, False):
        monkeypatch.setattr(series, "_SDK_IS_KNOWN", batched and series._SDK_IS_KNOWN)
        readers = InMemoryMetricReader(), InMemoryMetricReader(preferred_temporality=DELTA)
        app, rng = app_with(make_app, *readers, views=views), random.Random(1)
        collections[batched] = []
        for count in (1, 2, 5 * series.BATCH, 0, 3, 3 * series.BATCH):
            for _ in range(count):
                run(app, rng)
            collections[batched].append([figures(reader) for reader in rng.sample(readers, 2)])
    assert collections[True] == collections[False]
    assert all(collections[True][-1])


def test_each_bucket_has_an_exemplar_that_leads_to_a_run_with_that_value(make_app):
    app, rng = app_with(make_app, reader := InMemoryMetricReader()), random.Random(2)
    parents = {span.context.span_id: span for span in [run(app, rng) for _ in range(3 * series.BATCH)]}
    skews = [point for name, point in points(reader) if name == "fanout.overlap.launch_skew"]
    assert len(skews) == 2
    for point in skews:
        assert len(point.exemplars) == sum(map(bool, point.bucket_counts))
        for each in point.exemplars:
            assert each.value == parents[each.span_id].attributes["fanout.overlap.launch_skew_ms"] / 1000


def test_the_providers_exemplar_filter_is_heeded(make_app):
    app = app_with(make_app, reader := InMemoryMetricReader(), exemplar_filter=AlwaysOffExemplarFilter())
    for seed in range(10):
        run(app, random.Random(seed))
    assert {len(point.exemplars) for _, point in points(reader)} == {0}


@pytest.mark.parametrize("temporality", [{}, DELTA])
def test_no_run_is_lost_or_counted_twice_between_threads_and_collections(make_app, temporality):
    app, totals = app_with(make_app, reader := InMemoryMetricReader(preferred_temporality=temporality)), []
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(run, app, random.Random(seed)) for seed in range(1000)]
        while wait(futures, timeout=0.002).not_done:
            totals.append(total(reader))
    assert total(reader) + (sum(totals) if temporality else 0) == 1000


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_count_what_was_waiting_in_its_parent(make_app):
    app = app_with(make_app, reader := InMemoryMetricReader(preferred_temporality=DELTA))
    for _ in range(2):
        total(reader)
        with app.fan_out("x"):
            finish("a", "b")
    if not (child := os.fork()):
        os._exit(total(reader))
    assert (os.waitpid(child, 0)[1], total(reader)) == (0 if series._SDK_IS_KNOWN else 256, 1)


def test_processors_that_reach_one_meter_through_providers_of_their_own():
    class Facade(NoOpMeterProvider):
        def get_meter(self, name):
            return meters.get_meter(name)

    meters = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    for _ in range(3):
        app = App(MANIFESTS, meter_provider=Facade())
        for seed in range(10):
            run(app, random.Random(seed))
        del app
        gc.collect()
    assert total(reader) == 30


@pytest.mark.faults
def test_a_provider_whose_filter_raises_keeps_no_other_from_counting(make_app):
    class Broken(AlwaysOffExemplarFilter):
        broken = False

        def should_sample(self, *arguments):
            return 1 / (not self.broken)

    reader, filter = InMemoryMetricReader(), Broken()
    apps = app_with(make_app, InMemoryMetricReader(), exemplar_filter=filter), app_with(make_app, reader)
    for app in apps * 5:
        run(app, random.Random(0))
    filter.broken = True
    assert total(reader) == 5


def test_processors_from_before_and_after_the_global_provider_is_set_are_counted_at_exit():
    program = """
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from tests.support import App, finish, manifest

def runs(app):
    for _ in range(5):
        with app.fan_out(manifest("a")):
            finish("a")

def count(data):
    found = {each.name: each for scope in data.resource_metrics[0].scope_metrics for each in scope.metrics}
    return str(found["fanout.runs"].data.data_points[0].value)

early = App(meter_provider=None)
runs(early)
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter(formatter=count))]))
runs(early)
runs(App(meter_provider=None))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "10"
