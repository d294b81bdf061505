"""A FastAPI endpoint that streams each result as it comes.

pip install fastapi uvicorn
uvicorn --app-dir examples fastapi_stream:app
curl --no-buffer 'http://127.0.0.1:8000/search?query=retries'
"""

import asyncio

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import Manifest, attest, branch, fan_out, install

trace.set_tracer_provider(TracerProvider())
install(Manifest(name="search", deadline="30s", required=["docs", "code"]), on_verdict=print)

app = FastAPI()
SECONDS = {"docs": 0.1, "code": 1}


async def look_up(source, query):
    with branch(source):
        hits = await asyncio.sleep(SECONDS[source], [f"{source}/{query}"])
        attest(hits, verified=len(hits) > 0)
        return hits


@app.get("/search")
async def search(query: str):
    async def lines():
        async with fan_out("search"):
            tasks = [asyncio.create_task(look_up(source, query)) for source in ("docs", "code")]
            for task in asyncio.as_completed(tasks):
                yield f"{await task}\n"

    return StreamingResponse(lines())
