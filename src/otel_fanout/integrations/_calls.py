"""One call of a tool, followed from the start of its span to the code that does the work."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

from opentelemetry import trace

from .._dialects.endings import ending_of_exception
from .._dialects.table import BYPASS, CANCELLATION
from .._live.api import observed
from ._arguments import report_arguments
from ._guard import guarded
from ._wrapping import Args, Kwargs

T = TypeVar("T")


class ToolCall:
    """Until the tool is seen to run, its span says that something else answered in its place."""

    def __init__(self, span: trace.Span, call_id: str | None, arguments: object) -> None:
        self.span, self.id = span, call_id
        self.providers: list[object] = []
        """The objects, such as toolsets or MCP servers, one of which runs the tool."""
        self._watches = 0
        report_arguments(span, arguments)
        observed.set_ending(span, BYPASS)

    def is_run_by(self, provider: object) -> bool:
        return any(each is provider for each in self.providers)

    async def watch(self, work: Awaitable[T]) -> T:
        """Await the tool's work, and report how it ended and what it returned.

        Where watches nest, an outer one cannot undo what an inner one saw, because it may have swallowed an error.
        """
        self._watches = mine = self._watches + 1
        self._end(CANCELLATION)
        try:
            result = await work
        except BaseException as error:
            self._end(ending_of_exception(error) or CANCELLATION)
            raise
        if self._watches == mine:
            self._end(None)
            with guarded("reading a tool's result", self.span):
                observed.set_result(self.span, result)
        return result

    def _end(self, how: str | None) -> None:
        with guarded("noting how a tool ended", self.span):
            observed.set_ending(self.span, how)


CURRENT_CALL: ContextVar[ToolCall | None] = ContextVar("otel_fanout_tool_call", default=None)


def call_mcp_server(wrapped: Callable[..., Any], client: object, args: Args, kwargs: Kwargs) -> object:
    """Wraps the method of a framework's MCP client that returns a `CallToolResult`."""
    call, work = CURRENT_CALL.get(), wrapped(*args, **kwargs)
    return call.watch(work) if call is not None and call.is_run_by(client) else work
