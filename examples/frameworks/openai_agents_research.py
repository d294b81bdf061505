"""The OpenAI Agents SDK, with a scripted model. The argument names the instrumentation.

otel (the default):  pip install openai-agents opentelemetry-instrumentation-genai-openai-agents
openinference:       pip install openai-agents openinference-instrumentation-openai-agents
"""

import asyncio
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool, set_trace_processors
from agents.testing import ScriptedModel, assistant_message, function_call
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, attest, fan_out

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(manifests=Path(__file__).with_name("research.yaml"), on_verdict=print))
trace.set_tracer_provider(provider)

if "openinference" in sys.argv:
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
else:
    from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor
set_trace_processors([])  # no upload to OpenAI
OpenAIAgentsInstrumentor().instrument()


@function_tool
async def docs(query: str) -> list[str]:
    """Search the docs."""
    hits = await asyncio.sleep(0.5, [f"docs/{query}"])
    attest(hits, verified=bool(hits))
    return hits


@function_tool
async def code(query: str) -> list[str]:
    """Search the code."""
    hits = await asyncio.sleep(0.5, [f"code/{query}"])
    attest(hits, verified=bool(hits))
    return hits


calls = [function_call(name, {"query": "retries"}, call_id=name) for name in ("docs", "code")]
agent = Agent(name="researcher", model=ScriptedModel([calls, [assistant_message("Done.")]]), tools=[docs, code])


async def main():
    with fan_out("research"):
        await Runner.run(agent, "How do retries work?")


asyncio.run(main())
