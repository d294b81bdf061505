"""Plans: a run whose planner lists many items, each of which is then called."""

import json
import sys

from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.harness import processor, race, row, tracer_with
from otel_fanout import Manifest, current_verdict
from otel_fanout.testing import check
from tests.support import otlp

RESEARCH = {"id": "research", "key": "args.topic"}
PLANNED = RESEARCH | {"items": {"from": "plan", "value": "result.todos.map(t, t.content)"}}


def manifest(research):
    return Manifest(name="job", deadline="1h", proof="status", required=["plan", research])


def call(tracer, tool, arguments, result):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": json.dumps(result),
    }
    tracer.start_span(f"execute_tool {tool}", attributes=attributes).end()


def run(tracer, topics, done):
    with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}):
        call(tracer, "plan", {}, {"todos": [{"content": topic, "status": "pending"} for topic in topics]})
        for topic in topics[:done]:
            call(tracer, "research", {"topic": topic}, "found")
        return current_verdict()


def live(given, topics, done):
    tracer, expected = tracer_with(processor(given)), "ready_to_finalize" if done == len(topics) else "waiting"

    def job():
        assert run(tracer, topics, done).state == expected

    return job


def from_a_file(given, topics):
    exporter = InMemorySpanExporter()
    run(tracer_with(SimpleSpanProcessor(exporter)), topics, len(topics))
    trace = otlp(exporter.get_finished_spans())

    def job():
        assert check(trace, manifests=given)["status"] == "pass"

    return job


def main(size=10_000):
    large = [f"Look into topic number {number}" for number in range(size)]
    small, planned = large[: size // 10], manifest(PLANNED)
    jobs = {
        "live, with a gate": lambda topics: live(planned, topics, len(topics)),
        "live, half of them skipped": lambda topics: live(planned, topics, len(topics) // 2),
        "check": lambda topics: from_a_file(planned, topics),
    }
    for name, job in jobs.items():
        ours, tenth = race(job(large), job(small), rounds=3)
        row(f"{size:,} items, {name}", ours, tenth * 10, "ten plans of a tenth the size", "1.5x")
    ours, fixed = race(live(planned, large, size), live(manifest(RESEARCH | {"items": large}), large, size), rounds=3)
    row(f"{size:,} items, live", ours, fixed, "the same items in the manifest")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
