"""Turns a case into real SDK spans with explicit timestamps. The format is in cases.yaml."""

import hashlib
import itertools
import json
import time
from fractions import Fraction
from pathlib import Path

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, StatusCode, set_span_in_context
from ruamel.yaml import YAML

ATTRIBUTE_OF = {
    "branch": "fanout.branch.id",
    "check": "fanout.check.branch",
    "attempt": "fanout.attempt.id",
    "verified": "fanout.outcome.verified",
    "outcome": "fanout.parent.outcome",
    "refused": "fanout.attempt.refused",
    "call": "gen_ai.tool.call.id",
}
_processes = itertools.count()


def nanos(origin, ms):
    return origin + int(Fraction(str(ms)) * 1_000_000)


def hashed(word):
    return "sha256:" + hashlib.sha256(word.encode()).hexdigest()


def describe(node, origin):
    """Return a case node's span name and attributes."""
    name = node.get("span", "step")
    attributes = {key: node[short] for short, key in ATTRIBUTE_OF.items() if short in node}
    for kind, operation in (("tool", "execute_tool"), ("agent", "invoke_agent")):
        if kind in node:
            name = f"{operation} {node[kind]}"
            attributes |= {"gen_ai.operation.name": operation, f"gen_ai.{kind}.name": node[kind]}
    for short, key in (("args", "gen_ai.tool.call.arguments"), ("result", "gen_ai.tool.call.result")):
        if short in node:
            attributes[key] = node[short] if isinstance(node[short], str) else json.dumps(node[short])
    if "chat" in node:
        name, finish = "chat model", node.get("finish", "tool_call" if node["chat"] else "stop")
        calls = {id: call if isinstance(call, list) else [call, {}] for id, call in node["chat"].items()}
        parts = [{"type": "tool_call", "id": id, "name": tool, "arguments": args} for id, (tool, args) in calls.items()]
        text = [{"type": "text", "content": node.get("says", "...")}]
        message = {"role": "assistant", "parts": parts or text, "finish_reason": finish}
        attributes |= {"gen_ai.operation.name": "chat", "gen_ai.response.finish_reasons": [finish]}
        attributes["gen_ai.output.messages"] = json.dumps([message])
    if "replies" in node or "prompt" in node:
        messages = [{"role": "user", "parts": [{"type": "text", "content": node.get("prompt", "...")}]}]
        for id, reply in node.get("replies", {}).items():
            messages.append({"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": reply}]})
        attributes["gen_ai.input.messages"] = json.dumps(messages)
    if "digest" in node:
        attributes["fanout.evidence.digest"] = hashed(node["digest"])
    if "merged" in node:
        attributes["fanout.merged.digests"] = [hashed(word) for word in node["merged"]]
    if "observed" in node:
        attributes["fanout.evidence.observed_at"] = nanos(origin, node["observed"])
    if "manifest" in node:
        manifest = node["manifest"]
        if not isinstance(manifest, str):
            manifest = json.dumps({"name": "case", "deadline": "60s", **manifest})
        attributes["fanout.manifest"] = manifest
    return name, attributes | node.get("attributes", {})


def record(case, *processors):
    """Run a case's spans in time order. Return (the parent, all spans), as exported."""
    exporter = InMemorySpanExporter()
    # Each case stands for a process of its own, so that its lost calls put no other case in doubt.
    resource = Resource.create({"service.instance.id": str(next(_processes))})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for processor in processors:
        provider.add_span_processor(processor)
    tracer, origin = provider.get_tracer("conformance"), time.time_ns()

    root = {"span": "parent", "at": [0, 1000], "manifest": case["manifest"], "spans": case.get("spans", [])}
    root |= case.get("parent", {})
    steps, live = [], {}

    def plan(node, above, depth):
        steps.append((node["at"][0], 0, depth, len(steps), node, above))
        steps.append((node["at"][1], 1, -depth, len(steps), node, above))
        for child in node.get("spans", []):
            plan(child, node, depth + 1)

    plan(root, None, 0)
    for ms, is_end, _, _, node, above in sorted(steps, key=lambda step: step[:4]):
        name, attributes = describe(node, origin)
        if not is_end:
            links = [Link(live[id(above)].get_span_context())] if node.get("linked") else []
            context = set_span_in_context(live[id(above)]) if above and not (links or node.get("lost")) else None
            early = None if node.get("late") else attributes
            live[id(node)] = tracer.start_span(
                name, context, attributes=early, links=links, start_time=nanos(origin, ms)
            )
            continue
        span = live[id(node)]
        if node.get("late"):
            span.set_attributes(attributes)
        if node.get("error"):
            span.set_status(StatusCode.ERROR)
        span.end(nanos(origin, ms))
    spans = exporter.get_finished_spans()
    provider.shutdown()
    return next(span for span in spans if span.context == live[id(root)].get_span_context()), spans


def load_cases():
    files = sorted(Path(__file__).parent.glob("*.yaml"))
    # Through JSON, so that a YAML alias becomes a span of its own.
    return [case for file in files for case in json.loads(json.dumps(YAML(typ="safe").load(file)["cases"]))]
