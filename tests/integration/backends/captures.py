"""Sends the frameworks' captures to a real backend."""

import json
from collections.abc import Iterator

import requests
from jaeger_client.thrift_gen.jaeger import ttypes as jaeger
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from thrift.TSerialization import serialize

from tests.manual import ROOT
from tests.replay.exports import attributes

SERVICE = "fanout-probe"
# A healthy run, a failed call, a cancelled one and sub-agents, from each of nine set-ups.
FILES = sorted(
    file
    for variant in ("async", "raise", "cancel", "sub")
    for file in ROOT.glob(f"tests/data/captures/*-{variant}.json")
)


def _context(trace_id: str, span_id: str) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), False, TraceFlags(TraceFlags.SAMPLED))


def spans_of(document: dict) -> Iterator[ReadableSpan]:
    for part in document["resourceSpans"]:
        for scoped in part["scopeSpans"]:
            for span in scoped["spans"]:
                yield ReadableSpan(
                    span["name"],
                    _context(span["traceId"], span["spanId"]),
                    _context(span["traceId"], span["parentSpanId"]) if span.get("parentSpanId") else None,
                    Resource(attributes(part["resource"])),
                    attributes(span),
                    [Event(it["name"], attributes(it), int(it["timeUnixNano"])) for it in span.get("events", [])],
                    kind=SpanKind(span.get("kind", 1) - 1),
                    status=Status(StatusCode(span.get("status", {}).get("code", 0))),
                    start_time=int(span["startTimeUnixNano"]),
                    end_time=int(span["endTimeUnixNano"]),
                    instrumentation_scope=InstrumentationScope(scoped["scope"]["name"]),
                )


def all_spans() -> list[ReadableSpan]:
    return [span for file in FILES for span in spans_of(json.loads(file.read_bytes()))]


def send_otlp(spans: list[ReadableSpan], server: str, headers: dict[str, str] | None = None) -> None:
    exporter = OTLPSpanExporter(f"{server}/v1/traces", headers=headers, timeout=60)
    assert exporter.export(spans) is SpanExportResult.SUCCESS


def send_thrift(spans: list[ReadableSpan], collector: str) -> None:
    """Jaeger 1.31 predates OTLP, and its Zipkin port would turn every value into a string."""
    batch = jaeger.Batch(jaeger.Process(SERVICE), [_jaeger_span(span) for span in spans])
    headers = {"Content-Type": "application/x-thrift"}
    requests.post(collector, serialize(batch), headers=headers, timeout=60).raise_for_status()


def _jaeger_span(span: ReadableSpan) -> jaeger.Span:
    """As the OpenTelemetry specification maps a span to Jaeger's model."""
    tags = {**span.attributes, "otel.scope.name": span.instrumentation_scope.name, "span.kind": span.kind.name.lower()}
    if not span.status.is_unset:
        tags["otel.status_code"] = span.status.status_code.name
    if not span.status.is_ok:
        tags["error"] = True
    return jaeger.Span(
        traceIdLow=_signed(span.context.trace_id),
        traceIdHigh=_signed(span.context.trace_id >> 64),
        spanId=_signed(span.context.span_id),
        parentSpanId=_signed(span.parent.span_id) if span.parent else 0,
        operationName=span.name,
        flags=1,
        startTime=span.start_time // 1000,
        duration=span.end_time // 1000 - span.start_time // 1000,
        tags=_tags(tags),
        logs=[jaeger.Log(it.timestamp // 1000, _tags({"event": it.name, **it.attributes})) for it in span.events],
    )


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _tags(attributes: dict) -> list[jaeger.Tag]:
    return [_tag(key, value) for key, value in attributes.items()]


def _tag(key: str, value: object) -> jaeger.Tag:
    if isinstance(value, bool):
        return jaeger.Tag(key, jaeger.TagType.BOOL, vBool=value)
    if isinstance(value, int):
        return jaeger.Tag(key, jaeger.TagType.LONG, vLong=value)
    if isinstance(value, float):
        return jaeger.Tag(key, jaeger.TagType.DOUBLE, vDouble=value)
    return jaeger.Tag(key, jaeger.TagType.STRING, vStr=value if isinstance(value, str) else json.dumps(value))
