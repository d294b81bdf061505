"""An MCP server that knows nothing of otel-fanout. A call's query says how it ends."""

import asyncio

from mcp.types import CallToolResult, TextContent

try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("research", log_level="CRITICAL")


@server.tool()
async def docs(query: str) -> dict[str, int | str]:
    """Answers with structured content."""
    if query == "raise":
        raise RuntimeError("the tool broke")
    await asyncio.sleep(60 if query == "hang" else 0.3)
    return {"query": query, "hits": len(query)}


@server.tool()
async def code(query: str) -> CallToolResult:
    """Answers with text that is JSON."""
    await asyncio.sleep(0.3)
    return CallToolResult(content=[TextContent(type="text", text='{"hits": 2}')], isError=query == "error")


@server.tool()
async def tests(query: str) -> list[str]:
    """Answers with a list, which the server sends as several parts."""
    await asyncio.sleep(0.3)
    return ["unit", query]


server.run()
