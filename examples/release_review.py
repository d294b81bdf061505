"""An agent reports a release as ready. In the first run its model skipped the required review.

pip install pydantic-ai-slim
"""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from pydantic_ai import Agent, InstrumentationSettings
from pydantic_ai.models.test import TestModel

from otel_fanout import Manifest, attest, install

exporter = InMemorySpanExporter()  # stands in for your backend
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
install(Manifest(name="release", deadline="5m", required=["tests", "review"]), tracer_provider=provider)
Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
agent = Agent(name="releaser")


@agent.tool_plain
async def tests() -> dict:
    report = {"passed": 412, "failed": 0}
    attest(report, verified=report["failed"] == 0)
    return report


@agent.tool_plain
async def review() -> dict:
    report = {"approved": True, "comments": []}
    attest(report, verified=report["approved"])
    return report


for calls in (["tests"], ["tests", "review"]):
    model = TestModel(call_tools=calls, custom_output_text="Ready to ship.")
    with provider.get_tracer("app").start_as_current_span("release", attributes={"fanout.manifest": "release"}) as span:
        answer = agent.run_sync("Is 2.4 ready?", model=model).output
        span.set_status(StatusCode.OK)

    parent = exporter.get_finished_spans()[-1]
    print(f"The model called {' and '.join(calls)}, and said: {answer}")
    print(f"  span status = {parent.status.status_code.name}")
    for key in ("fanout.state", "fanout.branches.missing", "fanout.summary"):
        if key in parent.attributes:
            print(f"  {key} = {parent.attributes[key]}")
