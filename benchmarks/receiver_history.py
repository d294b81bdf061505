"""`otel-fanout serve` with 1,000,000 stored runs, against one with 1,000."""

import json
import random
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial

from msgspec.structs import replace

from benchmarks.harness import race, row
from benchmarks.receiver import TRACES, await_verdicts, cpu_seconds, post_all, requests, scaled, serving
from otel_fanout._ledger.connection import Connection
from otel_fanout._ledger.verdicts import RunFilter, StoredVerdict, VerdictStore, replace_verdicts

FEW, MANY = 1000, scaled(1_000_000)
SPREAD = 29 * 86_400 * 10**9


def sample_runs():
    """Real verdicts, of which one in 32 fails."""
    with serving() as server:
        post_all(server.address, requests(1, 512))
        await_verdicts(server, TRACES)
        with closing(Connection(server.ledger, "command")) as connection:
            return VerdictStore(connection).page(RunFilter(), TRACES).runs


def fill(url, samples, count):
    """Stores copies of the samples, from ten services and spread over a month."""
    chance, first = random.Random(1), time.time_ns() - SPREAD

    def copy(number):
        place = {"trace_id": chance.getrandbits(128), "started_at": first + SPREAD * number // count}
        return StoredVerdict(replace(samples[number % len(samples)], service=f"service {number // 50 % 10}", **place))

    with closing(Connection(url, "receiver")) as connection:
        for start in range(0, count, 50_000):
            with connection.transaction() as transaction:
                replace_verdicts(transaction, [], [*map(copy, range(start, min(start + 50_000, count)))])


def first_page(server, query):
    assert json.loads(server.ask("GET", f"/api/runs{query}").body)["runs"]


def live_page(server, query):
    assert server.ask("GET", f"/{query}").status == 200


def intake(server, blocks):
    """The CPU time for taking in, judging and deleting the spans."""
    bodies, before = list(requests(blocks, 512)), cpu_seconds(server.process)
    runs = server.metric("fanout_runs_total") + blocks * TRACES
    post_all(server.address, bodies)
    await_verdicts(server, runs)
    return cpu_seconds(server.process) - before


def main():
    samples, servers = sample_runs(), []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        for name, count in (("few", FEW), ("many", MANY)):
            fill(url := f"sqlite:///{folder}/{name}.db", samples, count)
            servers.append(stack.enter_context(serving(OTEL_FANOUT_LEDGER=url)))
        for query in ("", "?status=fail&limit=20", "?branch=tool_5&service=service+3&limit=1"):
            few, many = race(*(partial(first_page, it, query) for it in servers), rounds=9, clock=time.perf_counter)
            row(f"/api/runs{query}", many, few, f"with {FEW:,}", "1x" * (not query))
        for query in ("", "?since=24h", "?since=7d&service=service+3&status=fail&branch=tool_5", "?agent=nobody"):
            few, many = race(*(partial(live_page, it, query) for it in servers), rounds=5, clock=time.perf_counter)
            row(f"the page /{query}", many, few, f"with {FEW:,}", "1 s")
        times = [[intake(server, 6) for server in servers] for _ in range(3)]
        few, many = map(statistics.median, zip(*times, strict=True))
        row("15,360 spans taken in and judged, CPU time", many, few, f"with {FEW:,}", "1x")
        print(f"  peak memory with {MANY:,} runs: {servers[1].peak_mib():.0f} MiB; target 300")
