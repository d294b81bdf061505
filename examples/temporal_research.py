"""A Temporal workflow whose activities run in a worker process. The client that waits for it opens the run.

pip install temporalio
temporal server start-dev &
export OTEL_FANOUT_LEDGER=sqlite:///runs.db
python examples/temporal_research.py worker &
python examples/temporal_research.py docs code  # complete
python examples/temporal_research.py docs       # false_complete
"""

import asyncio
import os
import sys
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from temporalio.client import Client
    from temporalio.contrib.opentelemetry import TracingInterceptor
    from temporalio.worker import Worker

    from otel_fanout import Manifest, attest, fan_out, install


@activity.defn
async def docs() -> list[str]:
    hits = await asyncio.sleep(0.2, ["docs/retries"])
    attest(hits, verified=len(hits) > 0)
    return hits


@activity.defn
async def code() -> list[str]:
    hits = await asyncio.sleep(0.2, ["code/retries"])
    attest(hits, verified=len(hits) > 0)
    return hits


@workflow.defn
class Research:
    @workflow.run
    async def run(self, sources: list[str]) -> list[list[str]]:
        timeout = timedelta(seconds=30)
        calls = [workflow.execute_activity(source, start_to_close_timeout=timeout) for source in sources]
        return await asyncio.gather(*calls)


async def research(client, sources):
    activities = [{"id": name, "span": f"RunActivity:{name}"} for name in ("docs", "code")]
    manifest = Manifest(name="research", deadline="5m", required=activities, authority="last_attempt")
    async with fan_out(manifest) as run:
        await client.execute_workflow(Research.run, sources, id=str(uuid4()), task_queue="research")
    print(run.verdict())


async def main(arguments):
    trace.set_tracer_provider(TracerProvider())
    install()  # in the client and in the workers
    address = os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233")
    client = await Client.connect(address, interceptors=[TracingInterceptor()])
    if arguments == ["worker"]:
        await Worker(client, task_queue="research", workflows=[Research], activities=[docs, code]).run()
    else:
        await research(client, arguments)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
