"""Load: five million spans through `otel-fanout serve`, one trace in eight a run."""

import resource
import time
from itertools import islice
from pathlib import Path

from benchmarks.receiver import BLOCK, TRACES, await_verdicts, post_all, requests, serving

BLOCKS = 1960


def main():
    bodies, memory = requests(BLOCKS, 512, one_run_in=8), []
    with serving() as server:
        start = time.perf_counter()
        for _ in range(10):
            post_all(server.address, islice(bodies, BLOCKS // 10 * BLOCK // 512))
            pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
            memory.append(f"{pages * resource.getpagesize() / 2**20:.0f}")
        await_verdicts(server, runs := BLOCKS * TRACES // 8)
        states = {
            state: server.metric("fanout_runs_total", fanout_state=state) for state in ("complete", "false_complete")
        }
        assert states == {"complete": runs * 3 // 4, "false_complete": runs // 4}
        print(f"  {BLOCKS * BLOCK:,} spans and {runs:,} verdicts, all right, in {time.perf_counter() - start:.0f} s")
        print(f"  resident MiB after each tenth: {', '.join(memory)}")
