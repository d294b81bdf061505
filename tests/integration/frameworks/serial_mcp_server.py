"""A traced MCP server whose tools block its loop, so that it serves one call at a time."""

import sys
import time

from mcp.server.mcpserver import MCPServer
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import install

trace.set_tracer_provider(TracerProvider())
install(ledger=sys.argv[1])
server = MCPServer("serial", log_level="ERROR")


@server.tool()
async def docs() -> None:
    time.sleep(0.3)


@server.tool()
async def code() -> None:
    time.sleep(0.3)


server.run()
