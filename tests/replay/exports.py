"""An OTLP/JSON trace as backends and exporters give it back. Each loses something, most often the scope."""

import json
import math
import re
from base64 import b64encode
from datetime import datetime, timedelta, timezone

from tests.support import pairs


def plain(value):
    ((kind, item),) = value.items() if value else [(None, None)]
    if kind == "arrayValue":
        return [plain(each) for each in item.get("values", [])]
    return int(item) if kind == "intValue" else item


def attributes(holder):
    return {pair["key"]: plain(pair.get("value")) for pair in holder.get("attributes", [])}


def spans_of(trace):
    """Each span, with its scope's name and its resource's attributes."""
    for part in trace["resourceSpans"]:
        for scoped in part["scopeSpans"]:
            for span in scoped["spans"]:
                yield span, scoped.get("scope", {}).get("name", ""), attributes(part.get("resource", {}))


def iso(nanos, precision="microseconds"):
    moment = datetime(1970, 1, 1, tzinfo=timezone.utc) + timedelta(microseconds=int(nanos) // 1000)
    return moment.isoformat(timespec=precision)


def status(span):
    return ["UNSET", "OK", "ERROR"][span.get("status", {}).get("code", 0)]


def events(span):
    return [{"name": event["name"], "attributes": attributes(event)} for event in span.get("events", [])]


def filed_under(trace, scope):
    parts = [
        {**part, "scopeSpans": [{**scoped, "scope": {"name": scope}} for scoped in part["scopeSpans"]]}
        for part in trace["resourceSpans"]
    ]
    return json.dumps({"resourceSpans": parts})


def grafana(trace):
    """All under the scope of the span that started first."""
    _, scope, _ = min(spans_of(trace), key=lambda found: int(found[0]["startTimeUnixNano"]))
    return filed_under(trace, scope)


def console(trace):
    kinds = ["INTERNAL", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
    return "\n".join(
        json.dumps(
            {
                "name": span["name"],
                "context": {"trace_id": f"0x{span['traceId']}", "span_id": f"0x{span['spanId']}"},
                "kind": f"SpanKind.{kinds[span.get('kind', 0)]}",
                "parent_id": f"0x{span['parentSpanId']}" if span.get("parentSpanId") else None,
                "start_time": iso(span["startTimeUnixNano"]),
                "end_time": iso(span["endTimeUnixNano"]),
                "status": {"status_code": status(span)},
                "attributes": attributes(span),
                "events": events(span),
                "resource": {"attributes": resource},
            }
        )
        for span, _, resource in spans_of(trace)
    )


def phoenix_attributes(span):
    own = {key: it for key, it in attributes(span).items() if not isinstance(it, float) or math.isfinite(it)}
    metadata = json.loads(own.pop("metadata", "{}"))
    return own | {f"metadata.{key}": value for key, value in metadata.items() if isinstance(value, str)}


def phoenix_spans(trace):
    for span, _, _ in spans_of(trace):
        own = phoenix_attributes(span)
        yield {
            "id": "U3Bhbjox",
            "name": span["name"],
            "context": {"trace_id": span["traceId"], "span_id": span["spanId"]},
            "span_kind": own.pop("openinference.span.kind", "UNKNOWN"),
            "parent_id": span.get("parentSpanId") or None,
            "start_time": iso(span["startTimeUnixNano"]),
            "end_time": iso(span["endTimeUnixNano"]),
            "status_code": status(span),
            "attributes": own,
            "events": events(span),
        }


def phoenix_otlp_spans(trace):
    def through_a_float(nanos):
        return int(int(nanos) // 1000 / 1e6 * 1e9)

    spans = [
        {
            "trace_id": span["traceId"],
            "span_id": span["spanId"],
            "parent_span_id": span.get("parentSpanId") or None,
            "name": span["name"],
            "kind": None,
            "start_time_unix_nano": through_a_float(span["startTimeUnixNano"]),
            "end_time_unix_nano": through_a_float(span["endTimeUnixNano"]),
            "attributes": pairs(phoenix_attributes(span)),
            "events": [{"name": it["name"], "attributes": it.get("attributes")} for it in span.get("events", [])],
            "status": {"code": span.get("status", {}).get("code", 0), "message": None},
        }
        for span, _, _ in spans_of(trace)
    ]
    text = json.dumps(spans)
    for kind in ("string", "bool", "int", "double", "array"):
        text = text.replace(f'"{kind}Value":', f'"{kind}_value":')
    return text


def langfuse_observations(trace, as_text=False):
    def decoded(value):
        if isinstance(value, list):
            return [decoded(each) for each in value]
        if isinstance(value, str) and value.startswith(("{", "[")):
            try:
                return json.loads(value)
            except ValueError:
                return value
        return value if isinstance(value, str) else json.dumps(value)

    for span, scope, resource in spans_of(trace):
        own = {key: decoded(value) for key, value in attributes(span).items()}
        output = own.pop("gen_ai.output.messages", None) or own.pop("gen_ai.tool.call.result", None)
        metadata = {"attributes": own, "resourceAttributes": resource, "scope": {"name": scope}}
        yield {
            "id": span["spanId"],
            "traceId": span["traceId"],
            "parentObservationId": span.get("parentSpanId") or None,
            "type": "SPAN",
            "name": span["name"],
            "startTime": iso(span["startTimeUnixNano"], "milliseconds"),
            "endTime": iso(span["endTimeUnixNano"], "milliseconds"),
            "level": "ERROR" if status(span) == "ERROR" else "DEFAULT",
            "output": json.dumps(output) if as_text and isinstance(output, dict | list) else output,
            "metadata": json.dumps(metadata) if as_text else metadata,
        }


def langfuse(trace, as_text=False):
    observations = list(langfuse_observations(trace, as_text))
    summary = {"id": observations[0]["traceId"], "input": {"batches": [1]}, "observations": observations}
    return json.dumps({"trace": summary, "observations": observations})


def langfuse_4(trace):
    """Version 4 puts the name of each group of metadata before its keys."""
    observations = list(langfuse_observations(trace))
    for each in observations:
        groups = each["metadata"].items()
        each["metadata"] = {f"{name}.{key}": value for name, group in groups for key, value in group.items()}
    return json.dumps({"data": observations, "meta": {}})


def langfuse_sdk(trace):
    """What Langfuse's Python SDK saves of a trace."""
    observations = [
        {re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", key): value for key, value in each.items()}
        for each in langfuse_observations(trace)
    ]
    for each in observations:
        each.update({key: each[key].replace("T", " ") for key in ("start_time", "end_time")})
    return json.dumps({"id": "t", "timestamp": "", "input": {"batches": [1]}, "observations": observations})


def mlflow_spans(trace, version=3):
    def encoded(id):
        return None if not id else f"0x{id}" if version == 2 else b64encode(bytes.fromhex(id)).decode()

    spans = []
    for span, _, _ in spans_of(trace):
        ids = {"trace_id": encoded(span["traceId"]), "span_id": encoded(span["spanId"])}
        parent, start, end = (
            encoded(span.get("parentSpanId")),
            int(span["startTimeUnixNano"]),
            int(span["endTimeUnixNano"]),
        )
        if version == 2:
            fields = {
                "context": ids,
                "parent_id": parent,
                "start_time": start,
                "end_time": end,
                "status_code": status(span),
            }
        else:
            fields = ids | {"parent_span_id": parent, "start_time_unix_nano": start, "end_time_unix_nano": end}
            fields["status"] = {"code": f"STATUS_CODE_{status(span)}"}
        values = attributes(span) | {"mlflow.traceRequestId": f"tr-{span['traceId']}"}
        texts = {key: json.dumps(value) for key, value in values.items()}
        spans.append({"name": span["name"], **fields, "attributes": texts, "events": events(span)})
    return spans


WITHOUT_SCOPE = {
    "fastapi": lambda trace: filed_under(trace, "opentelemetry.instrumentation.fastapi"),
    "no-scope": lambda trace: filed_under(trace, ""),
    "grafana": grafana,
    "console": console,
    "phoenix-otlp": lambda trace: f'{{"resource_spans":[{{"scope_spans":[{{"spans":{phoenix_otlp_spans(trace)}}}]}}]}}',
    "phoenix-rest": lambda trace: json.dumps({"data": list(phoenix_spans(trace)), "next_cursor": None}),
}
BACKENDS = {
    "phoenix-otlp": WITHOUT_SCOPE["phoenix-otlp"],
    "phoenix-rest": WITHOUT_SCOPE["phoenix-rest"],
    "phoenix-rest-otlp": lambda trace: f'{{"data": {phoenix_otlp_spans(trace)}, "next_cursor": null}}',
    "phoenix-lines": lambda trace: "\n".join(map(json.dumps, phoenix_spans(trace))),
    "langfuse": langfuse,
    "langfuse-as-text": lambda trace: langfuse(trace, as_text=True),
    "langfuse-rest": lambda trace: json.dumps({"data": list(langfuse_observations(trace)), "meta": {"page": 1}}),
    "langfuse-lines": lambda trace: "\n".join(map(json.dumps, langfuse_observations(trace))),
    "langfuse-4": langfuse_4,
    "langfuse-sdk": langfuse_sdk,
    "mlflow": lambda trace: json.dumps({"info": {"trace_id": "tr-1"}, "data": {"spans": mlflow_spans(trace)}}),
    "mlflow-2": lambda trace: json.dumps({"info": {"request_id": "1"}, "data": {"spans": mlflow_spans(trace, 2)}}),
    "mlflow-artifact": lambda trace: json.dumps({"spans": mlflow_spans(trace)}),
    "mlflow-api": lambda trace: f'{{"traces": [{{"trace_info": {{}}, "spans": {phoenix_otlp_spans(trace)}}}]}}',
}
