"""docs/telemetry.md against attributes.py and against what is really emitted, in both directions."""

import asyncio
import re
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from ruamel.yaml import YAML

from otel_fanout import Manifest, State, allows, attest, attributes, branch, merged, verify
from otel_fanout._cli.demo_runs import MANIFESTS, play
from otel_fanout._dialects import shapes
from otel_fanout._dialects import table as dialects
from otel_fanout._emit import annotate, conventions, metrics
from otel_fanout._live.api import observed
from otel_fanout._live.state.replay_attributes import RUNNING_RECORDED
from otel_fanout._live.tracking.joining import SUPERSTEPS
from otel_fanout.testing import Recorder
from tests.manual import ROOT, page, table
from tests.support import APPROVAL, SDK, App, event_name, eventually, logs, manifest

PAGE = "telemetry.md"
TYPES = {"string": str, "int": int, "float": float, "list": tuple, "bool": bool}
KINDS = {("Sum", True): "counter", ("Sum", False): "up-down counter", ("Histogram", None): "histogram"}
LOGGED = {"fanout.run.corrected"}
"""Only in log events: a correction comes after its parent has gone."""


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


def runs_with_rules(app):
    refund = {"id": "refund", "key": "args.order", "expect": "result.paid", "after": ["check"]}
    content = {"gen_ai.tool.call.arguments": '{"order": 7}', "gen_ai.tool.call.result": '{"paid": true}'}
    with app.fan_out(manifest("check", refund, proof="status", join={"span": "answer"}, requested_calls=True)) as run:
        with app.span("chat") as model:
            observed.set_requests(model, [])
        with branch("refund"):
            allows("refund", {"order": 7})
        with app.tool("check") as span:
            observed.set_arguments(span, {"order": 7})
            observed.set_result(span, {"error": "down"})
        in_a_graph = SUPERSTEPS.set(("1/task",))
        with app.tool("refund") as span:
            span.set_attributes(content)
        SUPERSTEPS.reset(in_a_graph)
        merged(by_branch={"refund": {"paid": True}})
        run.fail("no stock")


def runs_that_follow_their_model(app):
    with app.fan_out(Manifest.auto()), app.span("chat") as model:
        observed.set_requests(model, [])
    planned = {"id": "task", "min_calls": {"from": "plan", "value": "args.count"}, "authority": "each"}
    with app.fan_out(manifest("plan", planned, proof="status")), app.tool("plan") as span:
        span.set_attribute("gen_ai.tool.call.arguments", '{"count": 1}')


def corrected_run(app):
    with app.fan_out(manifest("a")):
        late = app.tracer.start_span("a", attributes={"fanout.branch.id": "a"})
        over = time.time_ns()
        tool = {"openinference.span.kind": "TOOL"}
        app.tracer.start_span("backdated", attributes=tool, start_time=over - 10**9).end(over)
    late.end(over)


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
    logger_provider, records = logs(only=None)
    ledger = f"sqlite:///{tmp_path_factory.mktemp('reference')}/ledger.db"
    app = App([*MANIFESTS, Manifest.auto()], logger_provider=logger_provider, ledger="memory")
    shared, worker = App(ledger=ledger), App(ledger=ledger)
    asyncio.run(play(app.tracer))
    asyncio.run(blocked_loop(app))
    rarer_runs(app)
    runs_with_rules(app)
    runs_that_follow_their_model(app)
    corrected_run(app)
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
    assert {key for span in emitted.spans for key in ours(span.attributes)} == set().union(
        *map(keys, sections)
    ) - LOGGED


def test_the_verdict_has_the_listed_attributes_and_types_on_span_event_and_log(emitted):
    listed = {(key, TYPES[kind]) for key, kind, _ in table(PAGE, "The verdict")}
    logged = [record.attributes for record in emitted.records if "fanout.state" in record.attributes]
    on_parents = [span.attributes for span in emitted.spans if "fanout.state" in span.attributes]
    others = keys("Attributes read") - keys("The verdict") | keys("Attributes for replay")
    on_spans = {(key, kind) for key, kind in listed if key not in LOGGED}
    for place, expected in ((on_parents, on_spans), (events(emitted, "fanout.completion"), on_spans), (logged, listed)):
        assert {(key, type(each[key])) for each in place for key in ours(each) - others} == expected


def test_the_events_are_those_listed_with_their_attributes(emitted):
    listed = {name: names_in(cell) for name, _, cell in table(PAGE, "Events")}
    assert {event_name(record) for record in emitted.records} == listed.keys()
    assert ours({event.name for span in emitted.spans for event in span.events}) == ours(listed)
    listed["fanout.overlap"] |= {key for key in keys("The verdict") if key.startswith("fanout.overlap.")}
    for name in ("fanout.overlap", "fanout.revision"):
        assert set().union(*events(emitted, name)) == listed[name]


def test_an_evaluation_has_the_listed_attributes(emitted):
    found = [record.attributes for record in emitted.records if event_name(record) == "gen_ai.evaluation.result"]
    assert set().union(*found) - {"event.name"} == keys("The evaluation event")


@pytest.mark.skipif(SDK < (1, 45), reason="older releases of the conventions lack some of these")
def test_the_names_of_the_genai_conventions_are_those_of_their_package():
    from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as names

    operations = names.GenAiOperationNameValues
    pairs = [
        (conventions.EVALUATION_NAME, names.GEN_AI_EVALUATION_NAME),
        (conventions.EVALUATION_LABEL, names.GEN_AI_EVALUATION_SCORE_LABEL),
        (conventions.EVALUATION_SCORE, names.GEN_AI_EVALUATION_SCORE_VALUE),
        (conventions.EVALUATION_EXPLANATION, names.GEN_AI_EVALUATION_EXPLANATION),
        (dialects.OPERATION, names.GEN_AI_OPERATION_NAME),
        (dialects.TOOL_NAME, names.GEN_AI_TOOL_NAME),
        (dialects.TOOL_TYPE, names.GEN_AI_TOOL_TYPE),
        (dialects.CALL_ID, names.GEN_AI_TOOL_CALL_ID),
        (dialects.AGENT_NAME, names.GEN_AI_AGENT_NAME),
        (dialects.FINISH_KEYS[0], names.GEN_AI_RESPONSE_FINISH_REASONS),
        (shapes.ARGUMENTS, names.GEN_AI_TOOL_CALL_ARGUMENTS),
        (shapes.RESULT, names.GEN_AI_TOOL_CALL_RESULT),
        (dialects.TOOL_OPERATION, operations.EXECUTE_TOOL.value),
        (dialects.AGENT_OPERATION, operations.INVOKE_AGENT.value),
        (dialects.WORKFLOW_OPERATION, operations.INVOKE_WORKFLOW.value),
    ]
    assert [pair for pair in pairs if pair[0] != pair[1]] == []


@pytest.mark.skipif(SDK < (1, 45), reason="older releases of the conventions lack some of these")
def test_the_names_for_mcp_and_hosts_are_those_of_the_conventions():
    from opentelemetry.semconv._incubating.attributes import mcp_attributes
    from opentelemetry.semconv.resource import ResourceAttributes

    assert dialects.PROTOCOL_METHOD == mcp_attributes.MCP_METHOD_NAME
    assert mcp_attributes.McpMethodNameValues.TOOLS_CALL.value == dialects.PROTOCOL_CALL
    assert set(dialects.HOST_KEYS) <= set(vars(ResourceAttributes).values())


def test_placeholders_are_named_and_labelled_as_described(emitted):
    placeholders = [span for span in emitted.spans if span.name.startswith("missing: ")]
    assert {key for span in placeholders for key in span.attributes} == keys("Placeholder spans")


def test_the_metrics_are_those_listed_with_their_kinds_units_and_labels(emitted):
    found = {
        (
            metric.name,
            KINDS[type(metric.data).__name__, getattr(metric.data, "is_monotonic", None)],
            metric.unit,
            frozenset(point.attributes) - {"fanout.parent.name"},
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
    assert f"at most {RUNNING_RECORDED})" in values["fanout.replay.running"]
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
