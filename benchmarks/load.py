"""Load: a million runs from threads and asyncio together, and a hundred thousand open at once."""

import asyncio
import gc
import resource
import sys
import threading
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from opentelemetry.trace import set_span_in_context

from benchmarks.harness import ids, processor, tool, tracer_with
from otel_fanout import Manifest

RUNS, OPEN = 1_000_000, 100_000
MANIFEST = Manifest(name="job", deadline="1h", required=ids(3))
TOOLS = [tool(id) for id in ids(3)]
# By the run's number, modulo 20: what goes wrong, and the reason that this must give.
FATES = {
    0: ("skipped", "required_missing"),
    1: ("cancelled", "required_failed"),
    2: ("branch abandoned", "required_missing"),
    3: ("parent abandoned", "parent_failed"),
}
HEALTHY = "healthy", "covered"


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def parent(tracer, number, fate):
    attributes = {"fanout.manifest": "job", "fanout.run.id": str(number)}
    return tracer.start_as_current_span("parent", attributes=attributes, end_on_exit=fate != "parent abandoned")


def on_a_thread(tracer, number):
    fate, _ = FATES.get(number % 20, HEALTHY)
    with parent(tracer, number, fate):
        for place, (name, attributes) in enumerate(TOOLS[fate == "skipped" :]):
            ends = place or fate != "branch abandoned"
            with (
                suppress(asyncio.CancelledError),
                tracer.start_as_current_span(name, attributes=attributes, end_on_exit=ends),
            ):
                if fate == "cancelled" and not place:
                    raise asyncio.CancelledError


async def on_a_loop(tracer, number):
    async def call(name, attributes, odd):
        with tracer.start_as_current_span(
            name, attributes=attributes, end_on_exit=not odd or fate != "branch abandoned"
        ):
            if odd and fate == "cancelled":
                asyncio.current_task().cancel()
            await asyncio.sleep(0)

    fate, _ = FATES.get(number % 20, HEALTHY)
    with parent(tracer, number, fate):
        calls = [call(*each, not place) for place, each in enumerate(TOOLS[fate == "skipped" :])]
        await asyncio.gather(*calls, return_exceptions=True)


def million():
    results, lock, memory = Counter(), threading.Lock(), []

    def check(verdict):
        with lock:
            results[verdict.reason == FATES.get(int(verdict.run_id) % 20, HEALTHY)[1]] += 1

    tracer = tracer_with(processor(MANIFEST, on_verdict=check))

    async def loop(numbers):
        for first in range(0, len(numbers), 50):
            await asyncio.gather(*(on_a_loop(tracer, number) for number in numbers[first : first + 50]))

    def work(numbers, on_loop):
        if on_loop:
            asyncio.run(loop(numbers))
        for number in () if on_loop else numbers:
            on_a_thread(tracer, number)

    start, share = time.perf_counter(), RUNS // 40
    with ThreadPoolExecutor(4) as pool:
        for first in range(0, RUNS, 4 * share):
            shares = [range(first + worker * share, first + (worker + 1) * share) for worker in range(4)]
            list(pool.map(work, shares, (True, False, True, False)))
            gc.collect()
            time.sleep(0.5)
            memory.append(f"{resident_mib():.0f} ({sys.getallocatedblocks() // 1000})")
    print(f"  {results[True]:,} verdicts right, {results[False]:,} wrong, in {time.perf_counter() - start:.0f} s")
    print(f"  resident MiB (thousands of allocated blocks) after each tenth: {', '.join(memory)}")
    assert results == {True: RUNS}


def open_at_once():
    def held(tracer, tools_end):
        gc.collect()
        tracemalloc.start()
        parents = [tracer.start_span("parent", attributes={"fanout.manifest": "job"}) for _ in range(OPEN)]
        tools = [
            tracer.start_span(name, set_span_in_context(span), attributes=attributes)
            for span in parents
            for name, attributes in TOOLS
        ]
        while tools_end and tools:
            tools.pop().end()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        for span in tools + parents:
            span.end()
        return size / OPEN

    for tools_end in (False, True):
        states = Counter()
        ours = tracer_with(processor(MANIFEST, on_verdict=lambda it, states=states: states.update([it.reason])))
        added = held(ours, tools_end) - held(tracer_with(), tools_end)
        label = "have ended" if tools_end else "are running"
        print(f"  {OPEN:,} open runs whose three branches {label} add {added / 1024:.1f} KB each  target 4 KB")
        assert states == {"covered": OPEN}


def main():
    million()
    open_at_once()
