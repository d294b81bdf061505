"""The application's process. It sets up tracing, and plays each run first without the processor and then with it."""

import asyncio
import logging
import os
from importlib import import_module
from logging.handlers import BufferingHandler
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.logs import set_logger_provider
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_fanout import Manifest, install

from .model import Model

PACKAGES = {"official": "opentelemetry.instrumentation.genai", "openinference": "openinference.instrumentation"}


class Recording(NamedTuple):
    """What one run exported, as OTLP protobuf, and the verdicts that the processor gave."""

    spans: bytes
    logs: bytes
    trace_ids: set
    verdicts: list


def manifests_of(runs):
    return {run.manifest["name"]: run.manifest for run in runs if run.manifest}


def record(instrumentation, libraries, settings, runs):
    """Return two recordings of each run: one without the processor and one with it."""
    for name in [name for name in os.environ if name.startswith(("OTEL_", "OPENINFERENCE_"))]:
        del os.environ[name]
    os.environ.update(settings, LANGSMITH_TRACING="false", NO_PROXY="127.0.0.1")
    spans, logs, verdicts, model = InMemorySpanExporter(), InMemoryLogRecordExporter(), [], Model()
    tracer_provider, logger_provider = TracerProvider(), LoggerProvider()
    tracer_provider.add_span_processor(SimpleSpanProcessor(spans))
    logger_provider.add_log_record_processor(SimpleLogRecordProcessor(logs))
    trace.set_tracer_provider(tracer_provider)
    set_logger_provider(logger_provider)
    for library in libraries:
        package = import_module(f"{PACKAGES[instrumentation]}.{library.lower()}")
        getattr(package, f"{library}Instrumentor")().instrument()
    own_log = BufferingHandler(capacity=10**6)
    logging.getLogger("otel_fanout").addHandler(own_log)

    async def play(run):
        for collected in (spans, logs, verdicts):
            collected.clear()
        await run.run(model, trace.get_tracer("app"))
        finished = spans.get_finished_spans()
        return Recording(
            encode_spans(finished).SerializeToString(),
            encode_logs(logs.get_finished_logs()).SerializeToString(),
            {f"{span.context.trace_id:032x}" for span in finished},
            list(map(_as_in_a_report, verdicts)),
        )

    async def play_twice():
        without = [await play(run) for run in runs]
        manifests = [Manifest(**manifest) for manifest in manifests_of(runs).values()]
        install([Manifest.auto(), *manifests], on_verdict=verdicts.append)
        return dict(zip(runs, zip(without, [await play(run) for run in runs], strict=True), strict=True))

    recordings = asyncio.run(play_twice())
    assert not [entry.getMessage() for entry in own_log.buffer if entry.levelno >= logging.ERROR]
    return recordings


def _as_in_a_report(verdict):
    findings = [{"code": it.code, "span_id": it.span_id and f"{it.span_id:016x}"} for it in verdict.findings]
    words = {"state": verdict.state.value, "reason": verdict.reason, "summary": verdict.summary}
    return words | {"status": verdict.status, "findings": findings}
