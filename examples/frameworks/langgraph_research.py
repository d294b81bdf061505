"""A LangGraph agent, with a scripted model. The argument names the instrumentation.

otel (the default):  pip install langchain opentelemetry-instrumentation-genai-langchain
openinference:       pip install langchain openinference-instrumentation-langchain
traceloop:           pip install langchain opentelemetry-instrumentation-langchain
"""

import asyncio
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, attest, fan_out

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(manifests=Path(__file__).with_name("research.yaml"), on_verdict=print))
trace.set_tracer_provider(provider)

if "openinference" in sys.argv:
    from openinference.instrumentation.langchain import LangChainInstrumentor
elif "traceloop" in sys.argv:
    from opentelemetry.instrumentation.langchain import LangchainInstrumentor as LangChainInstrumentor
else:
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor
LangChainInstrumentor().instrument()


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


class Scripted(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


calls = [{"name": name, "args": {"query": "retries"}, "id": name} for name in ("docs", "code")]
model = Scripted(responses=[AIMessage("", tool_calls=calls), AIMessage("Done.")])
agent = create_agent(model, [docs, code], name="researcher")


async def main():
    with fan_out("research"):
        await agent.ainvoke({"messages": [("user", "How do retries work?")]})


asyncio.run(main())
