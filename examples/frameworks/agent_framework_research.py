"""Microsoft Agent Framework, with a scripted model.

pip install agent-framework-core
"""

import asyncio
from pathlib import Path

from agent_framework import Agent, BaseChatClient, ChatResponse, Content, FunctionInvocationLayer, Message
from agent_framework.observability import enable_instrumentation
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, attest, fan_out

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(manifests=Path(__file__).with_name("research.yaml"), on_verdict=print))
trace.set_tracer_provider(provider)
enable_instrumentation()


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


class Scripted(FunctionInvocationLayer, BaseChatClient):
    async def _inner_get_response(self, *, messages, **options):
        calls = [Content.from_function_call(name, name, arguments={"query": "retries"}) for name in ("docs", "code")]
        return ChatResponse(messages=[Message("assistant", calls if len(messages) == 1 else ["Done."])])


agent = Agent(Scripted(), name="researcher", tools=[docs, code])


async def main():
    with fan_out("research"):
        await agent.run("How do retries work?")


asyncio.run(main())
