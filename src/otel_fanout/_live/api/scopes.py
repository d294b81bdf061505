"""`branch`: a span that is one attempt, as a context manager or a decorator."""

from __future__ import annotations

import contextvars
import functools
import inspect
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from types import TracebackType
from typing import Any, Generic, TypeVar, cast

from opentelemetry import context, trace
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from opentelemetry.trace import StatusCode

from ... import _sdk as sdk
from ... import attributes as wire
from ..._dialects.endings import ending_of_exception
from ..._dialects.table import PAUSE
from ..._faults import log_fault
from .. import vendors
from ..state.futures import FutureEnding
from ..tracking.tree import node_of
from .current import start_span, write

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def close(span: trace.Span, exception: BaseException | None, end_time: int | None = None) -> None:
    """End one of the helpers' own spans."""
    try:
        mark_failure(span, exception)
        span.end(end_time)
    except Exception:
        log_fault("ending a span")


def mark_failure(span: trace.Span, exception: BaseException | None) -> None:
    """Record how an exception ended the span. Only its type is kept, never its message."""
    if (how := ending_of_exception(exception)) == PAUSE:
        write(span, {wire.REPLAY_ENDED_BY: PAUSE})
    elif how is not None:
        write(span, {ERROR_TYPE: type(exception).__qualname__})
        span.set_status(StatusCode.ERROR)


class Scope(Generic[T]):
    """Makes a span current for a `with` or `async with` block, and ends it afterwards."""

    def __init__(self) -> None:
        self._entered: dict[int, tuple[trace.Span, Any, Any]] = {}
        """Several tasks or threads may be inside one scope at once, each with a span of its own."""

    def _open(self) -> tuple[trace.Span, T]:
        raise NotImplementedError

    def _end_time(self) -> int | None:
        return None

    def _make_current(self, span: trace.Span) -> None:
        if not span.is_recording():  # Such a span may be one object that all callers share.
            span = trace.NonRecordingSpan(span.get_span_context())
        mlflow_token = vendors.mlflow and vendors.mlflow.attach(span)
        self._entered[id(span)] = span, context.attach(trace.set_span_in_context(span)), mlflow_token

    def _leave(self) -> trace.Span:
        """Restore the context, and return the block's span.

        A generator may be closed from another context. Its span is then taken to be the latest that was entered.
        """
        current = id(trace.get_current_span())
        span, token, mlflow_token = (
            self._entered.pop(current) if current in self._entered else self._entered.popitem()[1]
        )
        context.detach(token)
        if vendors.mlflow:
            vendors.mlflow.detach(mlflow_token)
        return span

    def __enter__(self) -> T:
        span, result = self._open()
        self._make_current(span)
        return result

    def __exit__(self, kind: object, exception: BaseException | None, traceback: TracebackType | None) -> None:
        close(self._leave(), exception, self._end_time())

    async def __aenter__(self) -> T:
        return self.__enter__()

    async def __aexit__(self, kind: object, exception: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, exception, traceback)


class Branch(Scope[trace.Span]):
    def __init__(self, id: str, attempt: str | int | None, parent: Callable[[], trace.Span] | None = None) -> None:
        super().__init__()
        self._id, self._attempt, self._parent = str(id), attempt, parent

    def _open(self) -> tuple[trace.Span, trace.Span]:
        attributes: sdk.AttributeDict = {wire.BRANCH_ID: self._id, wire.REPLAY_THREAD: threading.get_native_id()}
        if self._attempt is not None:
            attributes[wire.ATTEMPT_ID] = str(self._attempt)
        span = start_span(f"branch {self._id}", attributes, self._parent() if self._parent else None)
        return span, span

    def __call__(self, function: F) -> F:
        """Each call of the function is one attempt, which lasts until its work is done."""
        wrapper: Callable[..., Any]
        # Frameworks tell how to call a function by its kind, so the wrapper must be of the same kind.
        if inspect.iscoroutinefunction(function):

            async def wrapper(*args: Any, **kwargs: Any) -> Any:
                return await self._call(function, args, kwargs)

        elif inspect.isasyncgenfunction(function):
            wrapper = _relay(lambda *args, **kwargs: (function(*args, **kwargs), self._open()[0]))

        elif inspect.isgeneratorfunction(function):

            def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
                return (yield from self._call(function, args, kwargs))

        else:

            def wrapper(*args: Any, **kwargs: Any) -> Any:
                return self._call(function, args, kwargs)

        return cast(F, functools.wraps(function)(wrapper))

    def _call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function within a span. If it returns a future or a generator, the span lasts as long as that."""
        span = self._open()[0]
        try:
            with _current(span):
                result = function(*args, **kwargs)
        except BaseException as error:
            close(span, error)
            raise
        if hasattr(type(result), "add_done_callback"):
            _end_with(result, span)
        elif inspect.isawaitable(result):
            return _awaited(span, result)
        elif inspect.isgenerator(result):
            return _iterated(span, result)
        elif inspect.isasyncgen(result):
            return _relay(lambda: (result, span))()
        else:
            close(span, None)
        return result


def _end_with(future: Any, span: trace.Span) -> None:
    ending, node = FutureEnding(future, functools.partial(close, span)), node_of(span)
    # An asyncio future runs its callbacks on the loop's next turn, for which nothing on that loop can wait.
    if isinstance(future, Future) and node is not None and node.run is not None and node.open_span is not None:
        node.run.spans.futures[node.id] = ending
    future.add_done_callback(ending)


def _relay(
    begin: Callable[..., tuple[AsyncGenerator[Any, Any], trace.Span]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    """Return an async generator function that runs another within a span. Python has no `yield from` for these."""

    async def relay(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        items, span = begin(*args, **kwargs)
        step: Callable[[Any], Awaitable[Any]] = items.asend
        value = None
        with _ending(span):
            while True:
                try:
                    with _current(span):
                        item = await step(value)
                except StopAsyncIteration:
                    return
                try:
                    step, value = items.asend, (yield item)
                except GeneratorExit:
                    await items.aclose()
                    raise
                except BaseException as error:
                    step, value = items.athrow, error

    return relay


def _iterated(span: trace.Span, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    with _ending(span):
        return (yield from _GeneratorInSpan(span, items))


@contextmanager
def _ending(span: trace.Span) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        close(span, error)
        raise
    close(span, None)


def _current(span: trace.Span) -> AbstractContextManager[object]:
    current = trace.use_span(span, record_exception=False, set_status_on_exception=False)
    return vendors.mlflow.around(span, current) if vendors.mlflow else current


async def _awaited(span: trace.Span, work: Awaitable[T]) -> T:
    with _ending(span), _current(span):
        return await work


class _GeneratorInSpan:
    """A generator whose span is current while it runs, and not while its consumer does."""

    def __init__(self, span: trace.Span, generator: Generator[Any, Any, Any]) -> None:
        self._span, self._generator = span, generator

    def __iter__(self) -> _GeneratorInSpan:
        return self

    def __next__(self) -> Any:
        return self.send(None)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def step(*args: object) -> Any:
            with _current(self._span):
                return getattr(self._generator, name)(*args)

        # The collector closes generators, and crashes Python 3.11 if that changes a context which is being changed.
        return functools.partial(contextvars.copy_context().run, step) if name == "close" else step


def branch(id: str, attempt: str | int | None = None) -> Branch:
    """A span that is one attempt of the branch `id`: a context manager, and a decorator for any kind of function.

    Args:
        id: A branch of the enclosing run's manifest.
        attempt: Names the attempt, such as a task's id. Default: the span's id.
    """
    return Branch(id, attempt)
