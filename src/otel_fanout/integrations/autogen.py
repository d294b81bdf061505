"""AutoGen. It runs a synchronous tool on a thread without the trace context, where `attest` would find no span."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._live.api import observed
from ._guard import guarded
from ._threads import in_current_context
from ._wrapping import Args, Kwargs


def attach() -> None:
    wrap_function_wrapper("autogen_core.tools", "FunctionTool.run", _run)


def _run(wrapped: Any, tool: Any, args: Args, kwargs: Kwargs) -> object:
    run: Callable[..., object] = wrapped
    with guarded("carrying the trace context to an AutoGen tool's thread"):
        if observed.in_run(trace.get_current_span()) and not inspect.iscoroutinefunction(tool._func):
            # Other calls of the tool may be under way, so this one gets a copy of it.
            own = copy.copy(tool)
            own._func = in_current_context(tool._func)
            run = partial(wrapped.__func__, own)
    return run(*args, **kwargs)
