"""LangGraph's `ToolNode`, which also runs the tools of LangChain's agents. Middleware runs outside a tool's span."""

from collections.abc import Callable
from typing import Any

from wrapt import wrap_function_wrapper

from ._delivery import delivering
from ._wrapping import Args, Kwargs


def attach() -> None:
    wrap_function_wrapper("langgraph.prebuilt.tool_node", "ToolNode._run_one", _run_call)
    wrap_function_wrapper("langgraph.prebuilt.tool_node", "ToolNode._arun_one", _arun_call)


def _run_call(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with delivering(lambda: args[0]["name"]) as delivery:
        message = wrapped(*args, **kwargs)
    delivery.delivered(message)
    return message


async def _arun_call(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with delivering(lambda: args[0]["name"]) as delivery:
        message = await wrapped(*args, **kwargs)
    delivery.delivered(message)
    return message
