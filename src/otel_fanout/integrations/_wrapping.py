"""Small parts from which the integrations build their wrappers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from opentelemetry import trace

from .._live.api import observed
from ._calls import Args, Kwargs, Wrapper
from ._guard import guarded

T = TypeVar("T")


def before(read: Callable[..., None], doing: str) -> Wrapper:
    """A wrapper that first passes the arguments to `read`, if the current span is in a run."""

    def wrapper(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
        with guarded(doing, span := trace.get_current_span()):
            if observed.in_run(span):
                read(*args, **kwargs)
        return wrapped(*args, **kwargs)

    return wrapper


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        # The garbage collector closes an abandoned coroutine in some other context, which has nothing to reset.
        with suppress(ValueError):
            variable.reset(token)
