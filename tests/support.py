"""An application with a real provider, and the ways in which its spans get into files."""

import base64
import json
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out
from otel_fanout._judge.groups import Member, judge_group
from otel_fanout._model.schema import Group
from otel_fanout.testing import check

SDK = tuple(map(int, version("opentelemetry-sdk").split(".")[:2]))
APPROVAL = {"reason": "agreed in the stand-up", "approved_by": "release-team"}


def manifest(*required, **keys):
    return Manifest(**{"name": "job", "deadline": "60s", "required": required, **keys})


def tool_attributes(name):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def judged_group(members, limits, skew):
    return judge_group(Group(name="g", **limits), [Member(*each) for each in members.items()], skew)


def finish(*ids, result="ok", attempt=None):
    """One proven attempt of each branch."""
    for id in ids:
        with branch(id, attempt):
            attest([id, result], verified=True)


class App:
    def __init__(self, manifests=None, provider=None, **options):
        self.verdicts = []
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.provider = provider or TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.processor = FanoutProcessor(
            manifests, **{"meter_provider": meters, "on_verdict": self.verdicts.append, **options}
        )
        self.provider.add_span_processor(self.processor)
        self.tracer = self.provider.get_tracer("app")

    def span(self, name, attributes=None, **options):
        return self.tracer.start_as_current_span(name, attributes=attributes, **options)

    def parent(self, given, **options):
        return self.span("parent", {"fanout.manifest": given if isinstance(given, str) else given.to_json()}, **options)

    def fan_out(self, given, run_id=None):
        return fan_out(given, run_id, tracer_provider=self.provider)

    def tool(self, name, **options):
        return self.span(f"execute_tool {name}", tool_attributes(name), **options)

    @property
    def spans(self):
        return list(self.exporter.get_finished_spans())

    def exported(self, name):
        (span,) = (span for span in self.spans if span.name == name)
        return span

    @property
    def last(self):
        return outcome(self.verdicts[-1])

    def points(self, name):
        data = self.reader.get_metrics_data()
        metrics = (
            [metric for each in data.resource_metrics for scope in each.scope_metrics for metric in scope.metrics]
            if data
            else []
        )
        return [point for metric in metrics if metric.name == name for point in metric.data.data_points]

    def counts(self, name, label):
        totals = {}
        for point in self.points(name):
            totals[point.attributes[label]] = totals.get(point.attributes[label], 0) + point.value
        return totals

    def replayed(self, manifests=None):
        return replay(self.spans, manifests)


def event_name(record):
    return getattr(record, "event_name", None) or record.attributes["event.name"]


def logs(only=("fanout.completion", "fanout.revision")):
    """A logger provider of whichever SDK is installed, and the records that it gets. `only=None` keeps every event."""
    sdk = import_module("opentelemetry.sdk.logs" if find_spec("opentelemetry.sdk.logs") else "opentelemetry.sdk._logs")
    records = []

    class Keep:
        def on_emit(self, data, *args, **options):
            if only is None or event_name(data.log_record) in only:
                records.append(data.log_record)

        emit = on_emit

        def enabled(self, **options):
            return True

    provider = sdk.LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(Keep())
    return provider, records


def outcome(verdict):
    return verdict.state, verdict.reason


def codes(verdict):
    return [finding.code for finding in verdict.findings]


def replay(spans, manifests=None):
    return [(run["state"], run["reason"]) for run in check(otlp(spans), manifests=manifests)["runs"]]


def run_of(parent, runs):
    """The one run of a JSON report that has this span as its parent."""
    (run,) = (run for run in runs if run["span_id"] == f"{parent.context.span_id:016x}")
    return run


def lines_run(job):
    """The work that a job takes in Python. Unlike its time, that is the same on every machine."""
    count = 0

    def counting(frame, event, argument):
        nonlocal count
        count += 1
        return counting

    before = sys.gettrace()
    sys.settrace(counting)
    try:
        job()
    finally:
        sys.settrace(before)
    return count


def eventually(condition, timeout=15):
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition did not come true"
        time.sleep(0.005)
    return result


@contextmanager
def no_context():
    with trace.use_span(trace.INVALID_SPAN):
        yield


def any_value(item):
    if isinstance(item, bool):
        return {"boolValue": item}
    if isinstance(item, int):
        return {"intValue": str(item)}
    if isinstance(item, float):
        return {"doubleValue": item}
    if isinstance(item, str):
        return {"stringValue": item}
    return {"arrayValue": {"values": [any_value(each) for each in item]}}


def pairs(attributes):
    return [{"key": key, "value": any_value(item)} for key, item in attributes.items()]


def raw_span(id, above, name, start, end, attributes=None, trace_id=1, **more):
    """An OTLP/JSON span. Times are nanoseconds."""
    return {
        "traceId": f"{trace_id:032x}",
        "spanId": f"{id:016x}",
        **({"parentSpanId": f"{above:016x}"} if above else {}),
        "name": name,
        "startTimeUnixNano": str(start),
        **({} if end is None else {"endTimeUnixNano": str(end)}),
        "attributes": pairs(attributes or {}),
        **more,
    }


def resource_spans(spans, scope="app", resource=None):
    return {
        "resource": {"attributes": pairs(resource or {})},
        "scopeSpans": [{"scope": {"name": scope}, "spans": spans}],
    }


def document(*spans, **options):
    return {"resourceSpans": [resource_spans(list(spans), **options)]}


def otlp(spans):
    """SDK spans as OTLP/JSON."""
    parts = []
    for span in spans:
        events = [{"name": event.name, "attributes": pairs(event.attributes)} for event in span.events]
        encoded = raw_span(
            span.context.span_id,
            span.parent and span.parent.span_id,
            span.name,
            span.start_time,
            span.end_time,
            span.attributes,
            span.context.trace_id,
            events=events,
            links=[
                {"traceId": f"{it.context.trace_id:032x}", "spanId": f"{it.context.span_id:016x}"} for it in span.links
            ],
            droppedAttributesCount=span.dropped_attributes,
            status={"code": span.status.status_code.value},
            kind=span.kind.value + 1,
        )
        parts.append(resource_spans([encoded], span.instrumentation_scope.name, span.resource.attributes))
    return {"resourceSpans": parts}


def with_base64_ids(data):
    data = json.loads(json.dumps(data))
    for span in (span for part in data["resourceSpans"] for scope in part["scopeSpans"] for span in scope["spans"]):
        for holder in (span, *span.get("links", ())):
            for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                holder[key] = base64.b64encode(bytes.fromhex(holder[key])).decode()
    return data
