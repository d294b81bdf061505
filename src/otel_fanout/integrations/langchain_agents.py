"""The agents of `create_agent`: whether their model gave the last answer, and which tools only carry that answer."""

from collections.abc import Callable
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain.agents.structured_output import AutoStrategy, ToolStrategy
from wrapt import wrap_function_wrapper

from .._dialects.table import EXCEPTION
from .._live.api import observed
from .._live.api.current import current_span
from ._agents import UNANSWERED, report_agent_ending
from ._guard import guarded
from ._wrapping import Args, Kwargs
from .langchain import LISTENERS, OUTPUT_TOOLS, span_of

_agent_of: WeakKeyDictionary[UUID, UUID] = WeakKeyDictionary()
"""Maps the run id of an agent's model node to the run id of the agent."""
_last_turn: WeakKeyDictionary[UUID, str | None] = WeakKeyDictionary()
"""Maps an agent's run id to how its latest model turn has gone so far."""


def attach() -> None:
    # Middleware would show the request too, but cannot be added to an agent that is built already.
    wrap_function_wrapper("langchain.agents.middleware.types", "ModelRequest.__init__", _new_request)
    LISTENERS.append(_follow_turns)


def _follow_turns(name: str, event: Kwargs) -> None:
    """Middleware such as `ModelRetryMiddleware` can answer for a model that failed, or that it never called."""
    run_id, parent_id = event["run_id"], event.get("parent_run_id")
    if name == "on_chain_start" and event.get("name") == "model":
        if parent_id and (event.get("metadata") or {}).get("ls_integration") == "langchain_create_agent":
            _agent_of[run_id], _last_turn[parent_id] = parent_id, UNANSWERED
    elif name in ("on_llm_end", "on_llm_error") and parent_id and parent_id in _agent_of:
        _last_turn[_agent_of[parent_id]] = EXCEPTION if name == "on_llm_error" else None
    elif name == "on_chain_end" and run_id in _last_turn and (span := span_of(run_id)) is not None:
        report_agent_ending(span, _last_turn[run_id])


def _new_request(wrapped: Callable[..., Any], request: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    with guarded("reading a LangChain agent's response format"):
        if observed.wants_requests(current_span()):
            strategy = request.response_format
            if isinstance(strategy, AutoStrategy):
                strategy = ToolStrategy(strategy.schema)
            specs = strategy.schema_specs if isinstance(strategy, ToolStrategy) else ()
            OUTPUT_TOOLS.set(frozenset(spec.name for spec in specs))
