"""docs/telemetry.md against attributes.py and against what is really emitted, in both directions."""

import asyncio
import re
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from ruamel.yaml import YAML

from otel_fanout import State, attest, attributes, branch, merged, verify
from otel_fanout._cli.demo_runs import MANIFESTS, play
from otel_fanout._otel import annotate, metrics
from otel_fanout.testing import Recorder
from tests.manual import ROOT, page, table
from tests.support import APPROVAL, App, eventually, logs, manifest

PAGE = "telemetry.md"
TYPES = {"string": str, "int": int, "float": float, "list": tuple}
KINDS = {("Sum", True): "counter", ("Sum", False): "up-down counter", ("Histogram", None): "histogram"}


def names_in(text):
    return set(re.findall(r"(?<![\w.-])fanout(?:\.[a-z_]+)+\b(?!\.\*)", text))


def keys(heading):
    return {row[0] for row in table(PAGE, heading)}


def ours(values):
    return {key for key in values if key.startswith("fanout.")}


async def blocked_loop(app):
    async def call(id):
        with branch(id):
            await asyncio.sleep(0)
            time.sleep(0.03)
            attest(id, verified=True)

    with app.fan_out(manifest("a", "b", overlap=[{"name": "g", "min_peak": 2}])):
        await asyncio.gather(call("a"), call("b"))


def rarer_runs(app):
    with app.fan_out(manifest("a", "b", "gone", optional=["c"], optional_quorum=1)) as run:
        required = ("a", {"id": "b", "authority": "each"}, "new")
        run.revise(manifest(*required, optional=["c"], optional_quorum=1, version=2, revision=APPROVAL))
        with branch("a", attempt=1):
            attest("a", observed_at=time.time_ns())
        verify("a", True)
        merged(["a"])
        unended = app.tracer.start_span("b", attributes={"fanout.branch.id": "b"})
    unended.end()
    with suppress(asyncio.CancelledError), app.fan_out(manifest("a")):
        raise asyncio.CancelledError
    with app.fan_out(manifest("a", deadline="1ms")):
        eventually(lambda: app.verdicts[-1].outcome == "open")


def run_with_a_worker(app, worker):
    """The worker's clock is a second behind, and its receipt comes after the time at which the parent ends."""
    parent = app.tracer.start_span("parent", attributes={"fanout.manifest": manifest("a").to_json()})
    above, end = parent.get_span_context(), time.time_ns()
    # Under a span id that this process has never seen, as in another one.
    remote = trace.SpanContext(above.trace_id, 1, True, above.trace_flags, above.trace_state)
    context = trace.set_span_in_context(trace.NonRecordingSpan(remote))
    span = worker.tracer.start_span("a", context, attributes={"fanout.branch.id": "a"}, start_time=end - 10**9)
    span.end(end - 10**9)
    parent.end(end)


@pytest.fixture(scope="module")
def emitted(tmp_path_factory):
    """The telemetry of runs that between them use every feature."""
    logger_provider, records = logs()
    ledger = f"sqlite:///{tmp_path_factory.mktemp('reference')}/ledger.db"
    app = App(MANIFESTS, logger_provider=logger_provider, ledger="memory")
    shared, worker = App(ledger=ledger), App(ledger=ledger)
    asyncio.run(play(app.tracer))
    asyncio.run(blocked_loop(app))
    rarer_runs(app)
    run_with_a_worker(shared, worker)
    with Recorder(app.provider).span("member", group="g"):
        pass
    (resource,) = app.reader.get_metrics_data().resource_metrics
    yield SimpleNamespace(
        spans=app.spans + shared.spans + worker.spans,
        records=records,
        metrics=[metric for scope in resource.scope_metrics for metric in scope.metrics],
    )
    for each in (app, shared, worker):
        each.processor.shutdown()


def events(emitted, name):
    return [event.attributes for span in emitted.spans for event in span.events if event.name == name]


def test_the_page_and_the_vocabulary_have_the_same_names():
    vocabulary = {value for name, value in vars(attributes).items() if name.isupper()}
    assert names_in(page(PAGE)) == vocabulary
    assert names_in(page("backends.md")) <= vocabulary


def test_the_attributes_on_spans_are_those_listed(emitted):
    sections = ("Attributes read", "The verdict", "Placeholder spans", "Attributes for replay")
    assert {key for span in emitted.spans for key in ours(span.attributes)} == set().union(*map(keys, sections))


def test_the_verdict_has_the_listed_attributes_and_types_on_span_event_and_log(emitted):
    listed = {(key, TYPES[kind]) for key, kind, _ in table(PAGE, "The verdict")}
    logged = [record.attributes for record in emitted.records if "fanout.state" in record.attributes]
    on_parents = [span.attributes for span in emitted.spans if "fanout.state" in span.attributes]
    others = keys("Attributes read") - keys("The verdict") | keys("Attributes for replay")
    for place in (on_parents, events(emitted, "fanout.completion"), logged):
        assert {(key, type(each[key])) for each in place for key in ours(each) - others} == listed


def test_the_events_are_those_listed_with_their_attributes(emitted):
    listed = {name: names_in(cell) for name, _, cell in table(PAGE, "Events")}
    assert ours({event.name for span in emitted.spans for event in span.events}) == listed.keys()
    listed["fanout.overlap"] |= {key for key in keys("The verdict") if key.startswith("fanout.overlap.")}
    for name in ("fanout.overlap", "fanout.revision"):
        assert set().union(*events(emitted, name)) == listed[name]
    logged = {getattr(each, "event_name", None) or each.attributes["event.name"] for each in emitted.records}
    assert logged == {"fanout.completion", "fanout.revision"}


def test_placeholders_are_named_and_labelled_as_described(emitted):
    placeholders = [span for span in emitted.spans if span.name.startswith("missing: ")]
    assert {key for span in placeholders for key in span.attributes} == keys("Placeholder spans")


def test_the_metrics_are_those_listed_with_their_kinds_units_and_labels(emitted):
    found = {
        (
            metric.name,
            KINDS[type(metric.data).__name__, getattr(metric.data, "is_monotonic", None)],
            metric.unit,
            frozenset(point.attributes),
        )
        for metric in emitted.metrics
        for point in metric.data.data_points
    }
    assert found == {(*row[:3], frozenset(names_in(row[3]))) for row in table(PAGE, "Metrics")}


def test_the_labels_and_their_fixed_values_are_those_listed(emitted):
    points = [point.attributes for metric in emitted.metrics for point in metric.data.data_points]
    listed = {label: set(re.findall(r"`(\w+)`", values)) for label, values in table(PAGE, "Label values")}
    assert set().union(*points) == listed.keys()
    for label in ("fanout.parent.outcome", "fanout.gap", "fanout.overlap.status"):
        assert {point[label] for point in points if label in point} == listed[label]


def test_the_stated_states_and_bounds_are_the_codes():
    values = {row[0]: row[-1] for heading in ("The verdict", "Attributes for replay") for row in table(PAGE, heading)}
    assert set(re.findall(r"`(\w+)`", values["fanout.state"])) == {state.value for state in State}
    assert f"at most {annotate.LISTED} ids" in values["fanout.branches.missing"]
    assert f"at most {annotate.RUNNING_RECORDED})" in values["fanout.replay.running"]
    assert f"the first {metrics.RUNTIME_NAMES} names, then `{metrics.OTHER}`" in page(PAGE)


def test_the_collector_example_keeps_every_state_but_complete(emitted):
    configuration = YAML(typ="safe").load(ROOT / "examples/collector/tail-sampling.yaml")
    policies = configuration["processors"]["tail_sampling"]["policies"]
    kept = {rule["key"]: set(rule["values"]) for policy in policies if (rule := policy.get("string_attribute"))}
    seen = {key: {span.attributes[key] for span in emitted.spans if key in span.attributes} for key in kept}
    assert {key: seen[key] ^ kept[key] for key in kept} == {
        "fanout.state": {"complete"},
        "fanout.overlap.status": {"pass"},
    }
