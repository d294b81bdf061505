"""One tool, called as often as the model decides: first with `authority: each`, then with the plan frozen.

pip install pydantic-ai-slim
"""

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(on_verdict=print))
trace.set_tracer_provider(provider)
Agent.instrument_all()


def plan_three(messages, info):
    return ModelResponse([ToolCallPart(info.output_tools[0].name, {"response": ["pricing", "security", "support"]})])


def search_two(messages, info):
    calls = [ToolCallPart("search", {"topic": topic}) for topic in ("pricing", "support")]
    return ModelResponse(calls if len(messages) == 1 else [TextPart("Done.")])


def look_up(topic: str) -> list[str]:
    hits = [f"wiki/{topic}"]
    attest(hits, verified=bool(hits))
    return hits


# Every call that was made must succeed with proof. That a third was planned, `each` cannot know.
calls = Manifest(name="calls", deadline="1m", required=[{"id": "search", "authority": "each", "min_calls": 2}])
with fan_out(calls):
    Agent(FunctionModel(search_two), tools=[Tool(look_up, name="search")]).run_sync("Compare the vendors.")

planner = Agent(FunctionModel(plan_three), output_type=list[str])
researcher = Agent(FunctionModel(search_two))


@researcher.tool_plain
def search(topic: str) -> list[str]:
    with branch(topic):
        return look_up(topic)


topics = planner.run_sync("What do we need to know?").output
with fan_out(Manifest(name="plan", deadline="1m", required=topics)):
    researcher.run_sync(f"Search for each of {topics}.")
