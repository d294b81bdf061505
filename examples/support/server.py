"""The shop's MCP server. It knows nothing of otel-fanout."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="ERROR")


@server.tool()
def look_up_order(order: str) -> dict[str, object]:
    """Find an order."""
    return {"order": order, "paid": True, "total": 42}


@server.tool()
def fraud_check(order: str) -> dict[str, object]:
    """Rate an order's risk of fraud."""
    return {"risk": "low"}


@server.tool()
def refund(order: str) -> dict[str, object]:
    """Pay an order back."""
    return {"refunded": True}


@server.tool()
def notify_customer(order: str) -> dict[str, object]:
    """Tell the customer what was done."""
    return {"sent": True}


@server.tool()
def delete_account(customer: str) -> dict[str, object]:
    """Delete a customer's account."""
    return {"deleted": True}


server.run()
