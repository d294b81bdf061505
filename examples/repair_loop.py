"""A planner picks topics at run time, and the verdict tells the researchers' model what it has left out.

The scripted model researches one topic that fails, skips one, and makes one up.

pip install pydantic-ai-slim 'otel-fanout[cel]'
"""

import asyncio
import re
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from otel_fanout import fan_out, install

trace.set_tracer_provider(TracerProvider())
install(Path(__file__).parents[1] / "manifests/topics.yaml")
Agent.instrument_all(InstrumentationSettings(include_content=False))


def careless_model(messages, info):
    if len(messages) > 1:
        return ModelResponse([TextPart("All topics are covered.")])
    prompt = messages[0].parts[-1].content
    told_what_is_left = re.findall(r"for '(\w+)'", prompt)
    topics = told_what_is_left or ["pricing", "churn", "astrology"]
    return ModelResponse([ToolCallPart("research", {"topic": topic}) for topic in topics])


planner = Agent(TestModel(custom_output_args=["pricing", "churn", "latency"]), output_type=list[str], name="planner")
researcher = Agent(FunctionModel(careless_model), name="researcher")
outages = {"churn"}


@researcher.tool_plain
async def research(topic: str) -> dict:
    await asyncio.sleep(0.2)
    if topic in outages:
        outages.remove(topic)
        raise ModelRetry("the search service timed out")
    return {"sources": [f"https://example.com/{topic}"]}


async def main():
    async with fan_out("topics") as run:
        topics = (await planner.run("What do we need to know?")).output
        await researcher.run(f"Research each of {topics}.")
        for _ in range(3):
            if feedback := (await run.averdict()).feedback():
                print(feedback)
                await researcher.run(feedback)
    print(run.verdict())


asyncio.run(main())
