"""Load: two million spans through `otel-fanout serve`, with a short --keep, while other runs stay open."""

import resource
import time
from itertools import islice
from pathlib import Path

from benchmarks.receiver import BLOCK, TRACES, post_all, requests, scaled, serving
from tests.receiver.serving import Trace, inline
from tests.support import eventually

BLOCKS, OPEN_RUNS = 10 * scaled(80), scaled(50_000)


def suspend_runs(server):
    job = inline("a", "b", name="suspended")
    for first in range(0, OPEN_RUNS, 250):
        traces = [Trace() for _ in range(min(250, OPEN_RUNS - first))]
        server.send(*(span for it in traces for span in (it.tool("a"), it.parent(job, it.hex, "suspended"))))


def main():
    bodies, memory, sizes = requests(BLOCKS, 512, one_run_in=8), [], []
    with serving("--keep", "5s") as server:
        start, file = time.perf_counter(), Path(server.ledger.removeprefix("sqlite:///"))
        suspend_runs(server)
        for _ in range(10):
            post_all(server.address, islice(bodies, BLOCKS // 10 * BLOCK // 512))
            assert server.ask("GET", "/api/runs").status == 200
            pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
            memory.append(f"{pages * resource.getpagesize() / 2**20:.0f}")
            sizes.append(f"{file.stat().st_size / 2**20:.0f}")
        eventually(lambda: server.stored("traces") == OPEN_RUNS or time.sleep(0.5), timeout=600)
        runs = BLOCKS * TRACES // 8
        expected = {"complete": runs * 3 // 4, "false_complete": runs // 4, "waiting": OPEN_RUNS}
        assert {state: server.metric("fanout_runs_total", fanout_state=state) for state in expected} == expected
        assert server.metric("fanout_open_runs") == OPEN_RUNS
        print(f"  {BLOCKS * BLOCK:,} spans and {runs:,} verdicts, all right, in {time.perf_counter() - start:.0f} s")
        print(f"  with {OPEN_RUNS:,} suspended runs; peak memory {server.peak_mib():.0f} MiB; target 300")
        print(f"  resident MiB after each tenth: {', '.join(memory)}")
        print(f"  the ledger's MiB after each tenth: {', '.join(sizes)}")
