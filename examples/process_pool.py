"""Branches in a ProcessPoolExecutor. They reach their run through the trace context and a shared ledger."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from opentelemetry import context, propagate, trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import Manifest, attest, branch, fan_out, install


def set_up(ledger):
    trace.set_tracer_provider(TracerProvider())
    install(ledger=ledger)


def count(shard, headers):
    token = context.attach(propagate.extract(headers))
    try:
        with branch(shard):
            attest({"shard": shard, "rows": 10}, verified=True)
    finally:
        context.detach(token)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        ledger, shards = f"sqlite:///{folder}/ledger.db", ["a", "b", "c"]
        set_up(ledger)
        pool = ProcessPoolExecutor(2, get_context("spawn"), initializer=set_up, initargs=[ledger])
        with pool, fan_out(Manifest(name="count", deadline="1m", required=shards)) as run:
            propagate.inject(headers := {})
            for task in [pool.submit(count, shard, headers) for shard in shards]:
                task.result()
        print(run.verdict())
        trace.get_tracer_provider().shutdown()
