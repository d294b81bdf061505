"""A support agent with the tools of an MCP server, a scripted model and content capture off.

pip install "pydantic-ai-slim[mcp]" mcp "otel-fanout[cel]"
python agent.py            # an early refund is turned down, and the run is complete
python agent.py --no-gate  # it goes through, and the run is false_complete
"""

import sys
from pathlib import Path

from fastmcp.client.transports import StdioTransport
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent, InstrumentationSettings, ModelResponse, ModelRetry, TextPart, ToolCallPart
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import FunctionModel

from otel_fanout import allows, install

HERE = Path(__file__).resolve().parent

trace.set_tracer_provider(TracerProvider())
install(HERE.parents[1] / "manifests/refund.yaml", on_verdict=print)
Agent.instrument_all(InstrumentationSettings(include_content=False))


async def gate(ctx, call_tool, name, args):
    if not (answer := allows(name, args)):
        print("turned down:", answer.message)
        raise ModelRetry(answer.message)
    return await call_tool(name, args)


def hasty_model(messages, info):
    """It goes straight for the refund, and runs the checks only if it is turned down."""
    results = [part for message in messages for part in message.parts if part.part_kind == "tool-return"]
    done = {part.tool_name for part in results if part.outcome == "success"}
    if "notify_customer" in done:
        return ModelResponse([TextPart("Your order was refunded.")])
    if "refund" in done:
        tools = ["notify_customer"]
    elif len(messages) == 1 or "fraud_check" in done:
        tools = ["refund"]
    else:
        tools = ["look_up_order", "fraud_check"]
    print("the model calls", " and ".join(tools))
    return ModelResponse([ToolCallPart(tool, {"order": "A-17"}) for tool in tools])


server = StdioTransport(sys.executable, [str(HERE / "server.py")], keep_alive=False)
shop = MCPToolset(server, process_tool_call=None if "--no-gate" in sys.argv else gate, init_timeout=60)
agent = Agent(FunctionModel(hasty_model), name="support", toolsets=[shop])
agent.run_sync("Please refund order A-17.")
