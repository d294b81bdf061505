"""CPU per span against the bare SDK, with metrics on and the verdict included."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter

from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from benchmarks.harness import across_processes, ids, processor, race, row, tool, tracer_with
from otel_fanout import Manifest, current_verdict

SPANS = 4000


class Discard(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


def batch():
    return BatchSpanProcessor(Discard(), max_queue_size=2**18)


def requests(tracer):
    """Traces of four spans, three deep."""
    attributes = {"http.request.method": "GET", "http.route": "/items"}

    def job():
        span = tracer.start_as_current_span
        for _ in range(SPANS // 4):
            with span("GET /items", attributes=attributes), span("handler"):
                with span("SELECT", attributes=attributes):
                    pass
                with span("render"):
                    pass

    return job


def runs(tracer, branches, reference="job", on_loop=False):
    tools, count = [tool(id) for id in ids(branches)], max(SPANS // (branches + 1), 1)

    def job():
        span = tracer.start_as_current_span
        for _ in range(count):
            with span("parent", attributes={"fanout.manifest": reference}):
                for name, attributes in tools:
                    with span(name, attributes=attributes):
                        pass

    async def on_a_loop():
        job()

    return (lambda: asyncio.run(on_a_loop())) if on_loop else job, count * (branches + 1)


def time_outside():
    selectors = [Manifest(name=id, deadline=60, required=["a"], parent={"agent": id}) for id in ids(20)]
    setups = [[], [processor()], [processor(selectors)], [batch()]]
    return [each / SPANS for each in race(*(requests(tracer_with(*each)) for each in setups))]


def outside():
    bare, plain, selecting, batched = across_processes(time_outside)
    row("a span outside any run", plain, bare, "bare", "1.15x")
    row("  with 20 parent selectors loaded", selecting, bare, "bare", "1.15x")
    row("  BatchSpanProcessor", batched, bare, "bare")


def beside_open_runs(count=10_000):
    """A lone agent span could be a call that lost its context. Each open run has a manifest of its own, with a key."""
    idle, quiet, busy = (tracer_with(processor()) for _ in range(3))
    parents = []
    for number, tracer in enumerate([quiet, *[busy] * count]):
        manifest = Manifest(name="job", deadline="1h", required=[{"id": "t", "key": "args.k", "items": [number]}])
        parents.append(tracer.start_span("parent", attributes={"fanout.manifest": manifest.to_json()}))
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "other"}

    def lone_spans(tracer):
        return lambda: [tracer.start_span("unrelated", attributes=attributes).end() for _ in range(200)]

    none, one, many = (each / 200 for each in race(*map(lone_spans, (idle, quiet, busy)), rounds=7))
    row(f"a span outside any run beside {count:,} open runs", many, none, "beside none", "1x")
    row("  against the same span beside one open run", many, one, "beside one", "1x")
    for parent in parents:
        parent.end()


def time_inside(branches, on_loop):
    manifest, states = Manifest(name="job", deadline="1h", required=ids(branches)), Counter()
    ours = tracer_with(processor(manifest, on_verdict=lambda verdict: states.update([verdict.reason])))
    runs(ours, branches, on_loop=on_loop)[0]()
    assert states.keys() == {"covered"}, states
    tracers = tracer_with(), tracer_with(processor(manifest)), tracer_with(batch())
    jobs = [runs(tracer, branches, on_loop=on_loop) for tracer in tracers]
    return [each / jobs[0][1] for each in race(*(job for job, _ in jobs), rounds=1 if branches > 10**4 else 9)]


def inside(branches, target, on_loop=False):
    bare, judged, batched = across_processes(time_inside, branches, on_loop)
    row(f"runs of {branches:,} branches{', on an asyncio loop' if on_loop else ''}", judged, bare, "bare", target)
    if branches == 100 and not on_loop:
        row("  BatchSpanProcessor", batched, bare, "bare")


def gates():
    for branches in (3, 100, 10_000):
        tracer = tracer_with(processor(Manifest(name="job", deadline="1h", required=ids(branches))))
        times = []
        for _ in range(max(SPANS // branches // 4, 7)):
            with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}):
                for name, attributes in map(tool, ids(branches)):
                    tracer.start_span(name, attributes=attributes).end()
                start = time.process_time()
                assert current_verdict().ok
                gated = time.process_time()
            times.append((gated - start, time.process_time() - gated))
        gate, final = map(statistics.median, zip(*times, strict=True))
        row(f"a gate on {branches:,} branches", gate, final, "the parent's end", "1x")


def inline():
    for branches in (3, 100, 10_000):
        manifest = Manifest(name="job", deadline="1h", required=ids(branches))
        jobs = [
            runs(tracer_with(processor(manifest)), branches, reference) for reference in ("job", manifest.to_json())
        ]
        loaded, given = (each / jobs[0][1] for each in race(*(job for job, _ in jobs), rounds=7))
        row(f"an inline manifest of {branches:,} branches", given, loaded, "loaded")


def heartbeat():
    tracer = tracer_with(processor(Manifest(name="job", deadline="1h", required=["a"])))

    async def long_run():
        with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}):
            for _ in range(5):
                with tracer.start_as_current_span("a"):
                    await asyncio.sleep(1)

    start = time.process_time()
    asyncio.run(long_run())
    print(f"  a 5 s run on a loop, a span each second: {(time.process_time() - start) / 5:.2%} of a core  target 1%")


def importing():
    program = (
        "import time; a = time.perf_counter(); import opentelemetry.sdk.trace; b = time.perf_counter()\n"
        "from otel_fanout import *; print(b - a, time.perf_counter() - b)"
    )
    # The first run compiles every module, as pip would have.
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        outputs = [subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(12)]
    sdk, ours = map(statistics.median, zip(*(map(float, each.split()) for each in outputs[1:]), strict=True))
    row("importing every public name, after the SDK", ours, sdk, "importing the SDK")


def main():
    outside()
    beside_open_runs()
    inside(3, "4x")
    for branches, target in ((100, "1.7x"), (10_000, "1.7x"), (100_000, "")):
        inside(branches, target)
    inside(3, "4x", on_loop=True)
    inside(100, "1.7x", on_loop=True)
    gates()
    inline()
    heartbeat()
    importing()
