"""Small parts from which the integrations build their wrappers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._live.api import observed
from ._guard import guarded

T = TypeVar("T")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Wrapper = Callable[[Callable[..., Any], Any, Args, Kwargs], object]
"""wrapt calls a wrapper with the wrapped function, its instance, and the arguments of the call."""

_wrapped: set[tuple[type, str]] = set()


def wrap_once(owner: type, method: str, wrapper: Wrapper) -> None:
    """Wrap a method of a class that is known only once a tool is called."""
    if (owner, method) not in _wrapped:
        wrap_function_wrapper(owner, method, wrapper)
        _wrapped.add((owner, method))


def before(read: Callable[..., None], doing: str, find_span: Callable[..., trace.Span] | None = None) -> Wrapper:
    """Return a wrapper that first passes the arguments to `read`, if the call concerns a span of a run.

    That span is the current one, unless `find_span` picks it from the arguments.
    """

    def wrapper(wrapped: Callable[..., Any], _: object, args: Args, kwargs: Kwargs) -> object:
        span = find_span(*args, **kwargs) if find_span else trace.get_current_span()
        with guarded(doing, span):
            if observed.in_run(span):
                read(*args, **kwargs)
        return wrapped(*args, **kwargs)

    return wrapper


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable this value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        # The garbage collector closes an abandoned coroutine in some other context, which has nothing to reset.
        with suppress(ValueError):
            variable.reset(token)
