"""A call's arguments are reported twice: as the model wrote them, and again once the framework has validated them.

A model may spell one order as "0042" and as 42. The tool gets 42 both times, so both calls must have one key.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace

from .._live.api import observed
from ._guard import guarded
from ._wrapping import Args, Kwargs, Wrapper

_not_yet_validated: ContextVar[trace.Span | None] = ContextVar("otel_fanout_not_yet_validated", default=None)
"""The span of the call that the next validation in this context is for."""


def report_arguments(span: trace.Span | None, arguments: object) -> None:
    """Report the arguments of a call that has just started. `span` is None for a call without a span of its own."""
    _not_yet_validated.set(span)
    if span is not None:
        observed.set_arguments(span, arguments)


def after_validation(read: Callable[[Any, Args, Any], object]) -> Wrapper:
    """Return a wrapper for a method with which a framework validates a call's arguments.

    `read` gets the method's instance, its positional arguments and its result. It returns the validated values by name.
    """

    def wrapper(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> object:
        span = _not_yet_validated.get()
        if span is None:
            return wrapped(*args, **kwargs)
        _not_yet_validated.set(None)
        result = wrapped(*args, **kwargs)
        with guarded("reading a tool's validated arguments", span):
            observed.set_validated_arguments(span, read(instance, args, result))
        return result

    return wrapper
