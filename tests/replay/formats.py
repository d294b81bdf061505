"""SDK spans in each format that users have."""

import gzip
import json
import sys
from importlib import import_module

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.replay.exports import BACKENDS
from tests.support import otlp, with_base64_ids

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def as_json(data, **options):
    return json.dumps(data, **options).encode()


def lines(spans):
    return b"".join(as_json(otlp([span])) + b"\n" for span in spans)


def protobuf(spans):
    return encode_spans(spans).SerializeToString()


def framed(messages):
    return b"".join(len(message).to_bytes(4, "big") + message for message in messages)


def tempo(spans):
    text = json.dumps(with_base64_ids(otlp(spans)))
    for old, new in (
        ("resourceSpans", "batches"),
        ("scopeSpans", "instrumentationLibrarySpans"),
        ('"scope"', '"instrumentationLibrary"'),
        ('"code": 2', '"code": "STATUS_CODE_ERROR"'),
    ):
        text = text.replace(old, new)
    return text.encode()


def numbers_and_capitals(spans):
    data = otlp(spans)
    for part in data["resourceSpans"]:
        (span,) = part["scopeSpans"][0]["spans"]
        span.update({key: int(span[key]) for key in ("startTimeUnixNano", "endTimeUnixNano")}, unknown={"x": [1]})
        span.update({key: span.get(key, "").upper() for key in ("traceId", "spanId", "parentSpanId")})
    return as_json(data)


def jaeger(spans, text_only=False):
    def tags(attributes):
        def value(item):
            return json.dumps(item) if isinstance(item, tuple) or (text_only and not isinstance(item, str)) else item

        return [{"key": key, "value": value(item)} for key, item in attributes.items()]

    def encode(span):
        trace = f"{span.context.trace_id:x}"
        parents = (
            [{"refType": "CHILD_OF", "traceID": trace, "spanID": f"{span.parent.span_id:x}"}] if span.parent else []
        )
        links = [
            {"refType": "FOLLOWS_FROM", "traceID": f"{it.context.trace_id:x}", "spanID": f"{it.context.span_id:x}"}
            for it in span.links
        ]
        return {
            "traceID": trace,
            "spanID": f"{span.context.span_id:x}",
            "operationName": span.name,
            "references": [*(links or [{"refType": "FOLLOWS_FROM", "traceID": "ab", "spanID": "ff"}]), *parents],
            "startTime": span.start_time // 1000,
            "duration": (span.end_time - span.start_time) // 1000,
            "tags": tags({**span.attributes, **({} if span.status.is_ok else {"error": True})}),
            "logs": [{"fields": tags({"event": event.name, **event.attributes})} for event in span.events],
            "processID": "p1",
        }

    return {"spans": [encode(span) for span in spans], "processes": {"p1": {"serviceName": "app", "tags": []}}}


def console(spans, between=""):
    return "".join(f"{between}{span.to_json()}\n" for span in spans).encode()


FORMATS = {
    "otlp": lambda spans: as_json(otlp(spans)),
    "otlp-indented": lambda spans: b"\n" + as_json(otlp(spans), indent=2),
    "otlp-lines": lines,
    "otlp-lines-crlf": lambda spans: lines(spans).replace(b"\n", b"\r\n\r\n"),
    "otlp-indented-documents": lambda spans: b"\n".join(as_json(otlp([span]), indent=1) for span in spans),
    "otlp-array": lambda spans: as_json([otlp([span]) for span in spans]),
    "otlp-twice": lambda spans: lines(spans) * 2,
    "otlp-bom": lambda spans: lines(spans).decode().encode("utf-8-sig"),
    "otlp-utf-16": lambda spans: lines(spans).decode().encode("utf-16"),
    "otlp-numbers": numbers_and_capitals,
    "java": lambda spans: b"\n".join(as_json(part) for part in otlp(spans)["resourceSpans"]),
    "tempo": tempo,
    "tempo-v2": lambda spans: as_json({"trace": otlp(spans)}),
    "protobuf": protobuf,
    "protobuf-framed": lambda spans: framed(protobuf([span]) for span in spans),
    "protobuf-framed-zstd": lambda spans: framed(zstd.compress(protobuf([span])) for span in spans),
    "otlp-framed-zstd": lambda spans: framed(zstd.compress(lines([span])) for span in spans),
    "protobuf-zst": lambda spans: zstd.compress(framed(protobuf([span]) for span in spans)),
    "otlp-zst-frames": lambda spans: b"".join(zstd.compress(lines([span])) for span in spans),
    "otlp-gzip": lambda spans: b"".join(gzip.compress(lines([span])) for span in spans),
    "jaeger": lambda spans: as_json({"data": [jaeger(spans)], "errors": None}),
    "jaeger-bare-from-zipkin": lambda spans: as_json(jaeger(spans, text_only=True)),
    "console": console,
    "console-without-0x": lambda spans: b"[%b]" % console(spans, between=",").replace(b'"0x', b'"')[1:],
    "console-amid-prints": lambda spans: console(spans, between="INFO {'progress': 1} [ok]\n"),
    **{name: lambda spans, export=export: export(otlp(spans)).encode() for name, export in BACKENDS.items()},
}
