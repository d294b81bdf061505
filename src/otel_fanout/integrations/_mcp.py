"""What an MCP server answered, whichever framework asked."""

from collections.abc import Callable
from typing import Any

from ._calls import CURRENT_CALL, Args, Kwargs, ToolError


def call_server(wrapped: Callable[..., Any], client: object, args: Args, kwargs: Kwargs) -> object:
    """Wraps the method of a framework's MCP client that returns a `CallToolResult`."""
    call, work = CURRENT_CALL.get(), wrapped(*args, **kwargs)
    return call.watch(work, read_answer) if call is not None and call.is_run_by(client) else work


def read_answer(result: Any) -> object:
    """Its structured content, else its text. The fields are in camel case up to mcp 1.x."""
    if getattr(result, "is_error", None) or getattr(result, "isError", None):
        raise ToolError
    data = getattr(result, "structured_content", getattr(result, "structuredContent", None))
    if data is not None:
        # A server puts a value that is no object under this key.
        return data["result"] if isinstance(data, dict) and list(data) == ["result"] else data
    parts = [part.text if part.type == "text" else part.model_dump(mode="json") for part in result.content]
    return parts[0] if len(parts) == 1 else parts
