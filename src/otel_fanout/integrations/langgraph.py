"""LangGraph's pauses, through a `GraphCallbackHandler`, and the superstep that each node runs in."""

from collections.abc import Callable
from typing import Any

from langgraph.callbacks import GraphCallbackHandler
from wrapt import wrap_function_wrapper

from .._dialects.table import PAUSE
from .._live.api import observed
from .._live.api.current import current_span
from ..attributes import REPLAY_ENDED_BY
from ._guard import guarded
from ._wrapping import Args, Kwargs, setting
from .langchain import span_of

_STAND_IN = "langgraph interrupt"
"""The span for a graph that has none. As with any step, a later one of the same name ends the pause."""


def attach() -> None:
    # LangGraph takes such handlers only from the configuration of each call, which it reads here.
    for kind in ("sync", "async"):
        wrap_function_wrapper("langgraph.pregel.main", f"get_{kind}_graph_callback_manager_for_config", _add_handler)
    # No hook runs around a node.
    wrap_function_wrapper("langgraph.pregel._runner", "run_with_retry", _run_task)
    wrap_function_wrapper("langgraph.pregel._runner", "arun_with_retry", _arun_task)


def _run_task(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with setting(observed.SUPERSTEPS, _supersteps(args)):
        return wrapped(*args, **kwargs)


async def _arun_task(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with setting(observed.SUPERSTEPS, _supersteps(args)):
        return await wrapped(*args, **kwargs)


def _supersteps(args: Args) -> tuple[str, ...]:
    """Return the supersteps that the code runs in, followed by that of the task which is about to run."""
    with guarded("reading a LangGraph task"):
        task = args[0]
        # The path of a `@task` ends in True. Its caller awaits its result, so it counts as a part of the caller.
        if task.path[-1] is not True:
            # A superstep is known by the checkpoint that its graph starts it from.
            config = task.config["configurable"]
            checkpoint = config["checkpoint_map"][config["checkpoint_ns"].rpartition("|")[0]]
            return (*observed.SUPERSTEPS.get(), f"{checkpoint}/{task.id}")
    return observed.SUPERSTEPS.get()


def _add_handler(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    manager = wrapped(*args, **kwargs)
    with guarded("adding a LangGraph callback handler"):
        if span_of(manager.run_id) is not None or observed.in_run(current_span()):
            manager.add_handler(_Pauses(), inherit=False)
    return manager


class _Pauses(GraphCallbackHandler):  # type: ignore[misc]
    run_inline = True

    def on_interrupt(self, event: Any) -> None:
        with guarded("noting a LangGraph interrupt"):
            if (span := span_of(event.run_id)) is not None:
                observed.set_ending(span, PAUSE)
            else:
                observed.add_span(current_span(), _STAND_IN, {REPLAY_ENDED_BY: PAUSE})

    def on_resume(self, event: Any) -> None:
        with guarded("noting that a LangGraph run goes on"):
            if span_of(event.run_id) is None:
                observed.add_span(current_span(), _STAND_IN, {})
