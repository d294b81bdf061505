"""Receipts through each ledger, beside one bare writer that inserts and commits a row at a time.

Commits are synchronous on both sides. PostgreSQL is measured where its server programs are installed.
"""

import contextvars
import sqlite3
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from benchmarks.harness import ids, processor, race, row, show, tool, tracer_with
from otel_fanout import Manifest
from otel_fanout._ledger.store import Store, row_of
from otel_fanout._model.history import run_key
from otel_fanout._model.record import Evidence, SpanRecord
from tests.integration.ledgers.servers import Postgres, postgres_programs

RECEIPTS = 1600
MANIFEST = Manifest(name="job", deadline="1h", required=ids(RECEIPTS))
TOOLS = [tool(id) for id in ids(RECEIPTS)]
BODY = row_of(
    "", SpanRecord(2**63, 2**63, TOOLS[0][0], 2**60, 2**60, evidence=Evidence(TOOLS[0][1]["fanout.evidence.digest"]))
)[2]


def bare_writer(url):
    if url.startswith("sqlite"):
        connection, mark = sqlite3.connect(url[10:], isolation_level=None), "?"
        connection.execute("PRAGMA synchronous = FULL")
    else:
        import psycopg

        connection, mark = psycopg.connect(url, autocommit=True), "%s"
    connection.execute("CREATE TABLE bare (body TEXT)")
    cursor, tracer = connection.cursor(), tracer_with()

    def job():
        for _ in range(RECEIPTS):
            cursor.execute(f"INSERT INTO bare VALUES ({mark})", (BODY,))

    def with_spans():
        for name, attributes in TOOLS:
            tracer.start_span(name, attributes=attributes).end()
            cursor.execute(f"INSERT INTO bare VALUES ({mark})", (BODY,))

    return connection, [job, with_spans]


def writers(tracer, count, latencies):
    def write(tools):
        for name, attributes in tools:
            start = time.perf_counter()
            tracer.start_span(name, attributes=attributes).end()
            latencies.append(time.perf_counter() - start)

    def job():
        with (
            tracer.start_as_current_span("parent", attributes={"fanout.manifest": "job"}),
            ThreadPoolExecutor(count) as pool,
        ):
            for number in range(count):
                pool.submit(contextvars.copy_context().run, write, TOOLS[number::count])

    return job


def rates(name, url):
    states = set()
    ours = processor(MANIFEST, ledger=url, on_verdict=lambda verdict: states.add(verdict.state))
    plain, one, eight = [], [], []
    jobs = [writers(tracer_with(), 1, plain), writers(tracer_with(ours), 1, one), writers(tracer_with(ours), 8, eight)]
    with ExitStack() as stack:
        if url != "memory":
            connection, baselines = bare_writer(url)
            stack.enter_context(closing(connection))
            jobs += baselines
        _, *times = (RECEIPTS / each for each in race(*jobs, rounds=7, clock=time.perf_counter))
    ours.shutdown()
    assert states == {"complete"}, states
    for count, rate, latencies, target in ((1, times[0], one, "0.7x"), (8, times[1], eight, "2x")):
        added = statistics.median(latencies) - statistics.median(plain)
        against = f", {rate / times[2]:.2f}x the bare writer's {times[2]:,.0f}/s  target {target}" if times[2:] else ""
        print(
            f"  {name:10} {count} writing: adds {show(added):>8} a span, {rate:7,.0f} receipts/s{against}", flush=True
        )
    if times[2:]:
        print(f"    the bare writer, if it also makes a bare span for each row: {times[3] / times[2]:.2f}x")


def growth(name, url):
    """Runs of three branches, from the freeze to the final verdict."""
    ours = processor(Manifest(name="small", deadline="1h", required=ids(3)), ledger=url)
    tracer, store, stored, times = tracer_with(ours), Store(url), 0, []

    def job():
        for _ in range(20):
            with tracer.start_as_current_span("parent", attributes={"fanout.manifest": "small"}):
                for name, attributes in TOOLS[:3]:
                    tracer.start_span(name, attributes=attributes).end()

    for size in (1000, 1_000_000):
        with store.session():
            while stored < size:
                store.write([(run_key(str((stored + number) // 10)), None, BODY) for number in range(1000)], [], False)
                stored += 1000
            store._select("PRAGMA wal_checkpoint(TRUNCATE)" if name == "SQLite" else "CHECKPOINT")
        times += race(job, rounds=9, clock=time.perf_counter)
    store.close()
    ours.shutdown()
    row(f"{name}: a run beside 1,000,000 stored receipts", times[1] / 20, times[0] / 20, "beside 1,000", "1x")


def main():
    rates("memory", "memory")
    with tempfile.TemporaryDirectory() as folder:
        rates("SQLite", f"sqlite:///{folder}/rates.db")
        growth("SQLite", f"sqlite:///{folder}/growth.db")
    if postgres_programs() is None:
        print("  PostgreSQL is not installed, and was not measured")
        return
    with Postgres() as server:
        rates("PostgreSQL", server.new_database())
        growth("PostgreSQL", server.new_database())
