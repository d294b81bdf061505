"""What an MCP server answered, whichever framework asked."""

from collections.abc import Callable
from typing import Any

from ._blocks import unwrap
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
    return unwrap([block.model_dump(mode="json") for block in result.content], data)
