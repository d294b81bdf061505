"""Google ADK, with a scripted model. It traces to the global provider unasked.

pip install google-adk
"""

import asyncio
from pathlib import Path

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, attest, fan_out

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(manifests=Path(__file__).with_name("research.yaml"), on_verdict=print))
trace.set_tracer_provider(provider)


async def docs(query: str) -> list[str]:
    """Search the docs."""
    hits = await asyncio.sleep(0.5, [f"docs/{query}"])
    attest(hits, verified=bool(hits))
    return hits


async def code(query: str) -> list[str]:
    """Search the code."""
    hits = await asyncio.sleep(0.5, [f"code/{query}"])
    attest(hits, verified=bool(hits))
    return hits


class Scripted(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        calls = [Part.from_function_call(name=name, args={"query": "retries"}) for name in ("docs", "code")]
        parts = calls if len(llm_request.contents) == 1 else [Part(text="Done.")]
        yield LlmResponse(content=Content(role="model", parts=parts))


runner = InMemoryRunner(LlmAgent(name="researcher", model=Scripted(model="scripted"), tools=[docs, code]))


async def main():
    with fan_out("research"):
        await runner.run_debug("How do retries work?", quiet=True)


asyncio.run(main())
