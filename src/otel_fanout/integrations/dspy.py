"""DSPy. `dspy.Parallel`, `Module.batch` and `dspy.Evaluate` run their work on threads without the trace context."""

from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._live.api import observed
from ._guard import guarded
from ._threads import in_current_context
from ._wrapping import Args, Kwargs


def attach() -> None:
    wrap_function_wrapper("dspy.utils.parallelizer", "ParallelExecutor.execute", _execute)


def _execute(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
    with guarded("carrying the trace context to DSPy's threads"):
        if observed.in_run(trace.get_current_span()) and args:
            args = in_current_context(args[0]), *args[1:]
    return wrapped(*args, **kwargs)
