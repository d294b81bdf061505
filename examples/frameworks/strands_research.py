"""Strands Agents, with a scripted model. It traces to the global provider unasked.

pip install strands-agents
"""

import asyncio
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from strands import Agent, tool
from strands.models import Model

from otel_fanout import FanoutProcessor, attest, fan_out

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(manifests=Path(__file__).with_name("research.yaml"), on_verdict=print))
trace.set_tracer_provider(provider)


@tool
async def docs(query: str) -> list[str]:
    """Search the docs."""
    hits = await asyncio.sleep(0.5, [f"docs/{query}"])
    attest(hits, verified=bool(hits))
    return hits


@tool
async def code(query: str) -> list[str]:
    """Search the code."""
    hits = await asyncio.sleep(0.5, [f"code/{query}"])
    attest(hits, verified=bool(hits))
    return hits


class Scripted(Model):
    update_config = structured_output = None

    def get_config(self):
        return {}

    async def stream(self, messages, *args, **kwargs):
        names = ["docs", "code"] if len(messages) == 1 else []
        yield {"messageStart": {"role": "assistant"}}
        for name in names:
            yield {"contentBlockStart": {"start": {"toolUse": {"name": name, "toolUseId": name}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"query": "retries"}'}}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if names else "end_turn"}}


agent = Agent(Scripted(), name="researcher", tools=[docs, code], callback_handler=None)


async def main():
    with fan_out("research"):
        await agent.invoke_async("How do retries work?")


asyncio.run(main())
