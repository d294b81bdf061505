"""One call of a tool, followed from the start of its span to the code that does the work."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from opentelemetry import trace
from wrapt import wrap_function_wrapper

from .._dialects.table import BYPASS, CANCELLATION, CONTROL_FLOW, EXCEPTION
from .._live.api import observed
from ._guard import guarded

T = TypeVar("T")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Wrapper = Callable[[Callable[..., Any], Any, Args, Kwargs], object]
"""As wrapt calls it: with the wrapped function, its instance, and the arguments of the call."""


class ToolError(Exception):
    """Raised by a reader of results, for a result that its protocol marks as an error."""


class ToolCall:
    """Until the tool is seen to run, its span says that something else answered in its place."""

    def __init__(self, span: trace.Span, call_id: str | None, arguments: object) -> None:
        self.span, self.id = span, call_id
        self.providers: list[object] = []
        """The objects, such as toolsets or MCP servers, one of which runs the tool."""
        self._watches = 0
        observed.set_arguments(span, arguments)
        observed.set_ending(span, BYPASS)

    def is_run_by(self, provider: object) -> bool:
        return any(each is provider for each in self.providers)

    async def watch(self, work: Awaitable[T], read: Callable[[T], object]) -> T:
        """Await the tool's work, and report how it ended and what `read` makes of its result.

        Where watches nest, an outer one cannot undo what an inner one saw: it may have swallowed an error.
        """
        self._watches = mine = self._watches + 1
        self._end(CANCELLATION)
        try:
            result = await work
        except BaseException as error:
            self._end(_ending_of(error))
            raise
        if self._watches == mine:
            self._end(None)
            report_result(self.span, result, read)
        return result

    def _end(self, how: str | None) -> None:
        with guarded("noting how a tool ended", self.span):
            observed.set_ending(self.span, how)


CURRENT_CALL: ContextVar[ToolCall | None] = ContextVar("otel_fanout_tool_call", default=None)
_wrapped: set[tuple[type, str]] = set()


def report_result(span: trace.Span, result: T, read: Callable[[T], object]) -> None:
    """`read` takes the framework's envelope off the result."""
    with guarded("reading a tool's result", span):
        try:
            observed.set_result(span, read(result))
        except ToolError:
            observed.set_ending(span, EXCEPTION)


def scope_of(span: trace.Span) -> str | None:
    """The name of the instrumentation that made a span."""
    scope = getattr(span, "instrumentation_scope", None)
    return None if scope is None else str(scope.name)


def wrap_once(owner: type, method: str, wrapper: Wrapper) -> None:
    """Wrap a method of a class that is known only once a tool is called."""
    if (owner, method) not in _wrapped:
        wrap_function_wrapper(owner, method, wrapper)
        _wrapped.add((owner, method))


def _ending_of(error: BaseException) -> str:
    if not isinstance(error, Exception):
        return CANCELLATION
    names = (family.__name__ for family in type(error).__mro__)
    return next((CONTROL_FLOW[name] for name in names if name in CONTROL_FLOW), EXCEPTION)
