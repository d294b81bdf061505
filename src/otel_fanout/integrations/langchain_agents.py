"""Which tools of a `create_agent` agent only carry its structured answer, and so are not owed a span."""

from collections.abc import Callable
from typing import Any

from langchain.agents.structured_output import AutoStrategy, ToolStrategy
from wrapt import wrap_function_wrapper

from .._otel import observed
from .._otel.current import current_span
from ._calls import Args, Kwargs
from ._guard import guarded
from .langchain import OUTPUT_TOOLS


def attach() -> None:
    # Middleware would show the request too, but cannot be added to an agent that is built already.
    wrap_function_wrapper("langchain.agents.middleware.types", "ModelRequest.__init__", _new_request)


def _new_request(wrapped: Callable[..., Any], request: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    with guarded("reading a LangChain agent's response format"):
        if observed.wants_requests(current_span()):
            strategy = request.response_format
            if isinstance(strategy, AutoStrategy):
                strategy = ToolStrategy(strategy.schema)
            specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else ()
            OUTPUT_TOOLS.set(frozenset(spec.name for spec in specs))
