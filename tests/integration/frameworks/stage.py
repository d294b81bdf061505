"""One provider for the process, as in an application, and the steps that all scenarios share."""

import asyncio
from contextlib import contextmanager

from google.protobuf.json_format import MessageToDict
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_fanout import FanoutProcessor, Manifest
from otel_fanout.testing import check

from .bodies import Bodies
from .script import Script

THREE = ["docs", "code", "tests"]
AT_ONCE = [{"name": "all", "min_peak": 3}]


def manifest(required=THREE, **keys):
    return Manifest(**{"name": "research", "deadline": "2m", "required": required, **keys})


SELECTED = manifest(name="selected", parent={"agent": "selected"}, overlap=AT_ONCE)
WHOLE_JOB = manifest(["docs"], name="whole_job", parent={"tool": "whole_job"})


class Stage:
    def __init__(self, adapter):
        self.adapter, self.exporter, self.verdicts, self.bodies = adapter, InMemorySpanExporter(), [], Bodies()
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        provider.add_span_processor(FanoutProcessor([SELECTED, WHOLE_JOB], on_verdict=self.verdicts.append))
        trace.set_tracer_provider(provider)

    def clear(self):
        self.exporter.clear()
        self.verdicts.clear()
        self.bodies = Bodies()

    def tools(self, kind="quick", **options):
        return [self.bodies.tool(name, kind, **options) for name in THREE]

    def lead(self, tools, *turns, name="lead", **options):
        return self.adapter.Lead(Script(name, tools, list(turns), **options))

    @contextmanager
    def parent(self, manifest=None, run_id=None):
        """The user's own span."""
        attributes = {"fanout.manifest": manifest and manifest.to_json(), "fanout.run.id": run_id}
        given = {key: value for key, value in attributes.items() if value}
        with trace.get_tracer("app").start_as_current_span("run", attributes=given) as span:
            yield span

    async def under(self, manifest, work, run_id=None):
        with self.parent(manifest, run_id):
            await work()

    def play(self, manifest, work):
        """The verdict on `await work()` under the user's span."""
        asyncio.run(self.under(manifest, work))
        return self.verdict()

    def verdict(self):
        """The one verdict since the last, once the exported parent span and a replay are seen to agree with it."""
        [verdict] = self.verdicts
        self.verdicts.clear()
        spans = self.exporter.get_finished_spans()
        parent = [span for span in spans if "fanout.state" in span.attributes][-1]
        assert outcome(verdict) == (parent.attributes["fanout.state"], parent.attributes["fanout.reason"])
        report = check(MessageToDict(encode_spans(spans)), manifests=[SELECTED, WHOLE_JOB])
        [replayed] = [run for run in report["runs"] if run["span_id"] == f"{parent.context.span_id:016x}"]
        assert (replayed["state"], replayed["reason"]) == outcome(verdict), replayed
        assert replayed["overlap"]["status"] == verdict.overlap.status, replayed
        return verdict


def outcome(verdict):
    return verdict.state.value, verdict.reason
