"""An agent writes a list of things to do, quietly drops one of them, and claims to have sent a mail.

manifests/planner.yaml holds it to both. The spans here are those that a framework would record, and they are also saved
in planner-trace.json, for `otel-fanout explain`.

pip install 'otel-fanout[cel]'
"""

import json
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from otel_fanout import install

provider = TracerProvider()
trace.set_tracer_provider(provider)
install(Path(__file__).parents[1] / "manifests/planner.yaml", on_verdict=lambda verdict: print(verdict.feedback()))
tracer = trace.get_tracer("example")


def call_tool(name, arguments, result):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": result,
    }
    tracer.start_span(f"execute_tool {name}", attributes=attributes).end()


def answer(text):
    output = json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": text}]}])
    tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat", "gen_ai.output.messages": output}).end()


with Path("planner-trace.json").open("w", encoding="utf-8") as file:
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=file)))
    lead = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}
    with tracer.start_as_current_span("invoke_agent lead", attributes=lead):
        call_tool("write_todos", {"todos": [{"content": "Compare prices"}, {"content": "Read reviews"}]}, "Saved.")
        call_tool("task", {"description": "Compare prices"}, "Ours is the cheapest.")
        answer("All done. I have sent you the report.")
