"""Some frameworks hand work to a thread without the trace context, which would leave that work outside its run."""

from collections.abc import Callable
from typing import Any

from opentelemetry import context
from wrapt import FunctionWrapper

from ._wrapping import Args, Kwargs


def in_current_context(function: Callable[..., Any]) -> object:
    """Return the function so that it runs in the present trace context, on any number of threads at once."""
    carried = context.get_current()

    def wrapper(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
        token = context.attach(carried)
        try:
            return wrapped(*args, **kwargs)
        finally:
            context.detach(token)

    return FunctionWrapper(function, wrapper)
