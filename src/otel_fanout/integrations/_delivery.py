"""A result on its way from the tool to the model. Middleware can turn it into an error after the tool's span has ended.

An ended span cannot be changed. So a child of it carries the news, and counts as a part of the same call.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opentelemetry import trace

from .._dialects.endings import ending_of_exception
from .._dialects.envelopes import result_from
from .._dialects.table import EXCEPTION, OPERATION, TOOL_NAME, TOOL_OPERATION
from .._live.api import observed
from ..attributes import REPLAY_DOUBT, REPLAY_ENDED_BY
from ._guard import guarded
from ._wrapping import setting


class Delivery:
    def __init__(self, tool: str) -> None:
        self._tool = tool
        self._span: trace.Span | None = None
        """The span of the tool's last call, if that gave a good result."""

    def tool_ended(self, tool: object, span: trace.Span, *, succeeded: bool) -> None:
        """Note how a tool ended. Other tools, which this one or its middleware may call, are ignored."""
        if tool == self._tool:
            self._span = span if succeeded else None

    def delivered(self, message: object) -> None:
        """Check the message that the model finally gets, which may have an envelope."""
        if self._span is None:
            return
        with guarded("reading what a model is told of a tool's result"):
            result = result_from(message, "", with_data=False)
            if result.failed:
                self.rejected()
            elif result.looks_like_error:
                self._add_span({REPLAY_DOUBT: "error_result"})

    def rejected(self) -> None:
        self._add_span({REPLAY_ENDED_BY: EXCEPTION})

    def _add_span(self, marks: dict[str, object]) -> None:
        if self._span is not None:
            with guarded("noting that a tool's result was rejected"):
                attributes = {OPERATION: TOOL_OPERATION, TOOL_NAME: self._tool, **marks}
                observed.add_span(self._span, f"rejected result of {self._tool}", attributes)


DELIVERY: ContextVar[Delivery | None] = ContextVar("otel_fanout_delivery", default=None)


@contextmanager
def delivering(read_tool_name: Callable[[], str]) -> Iterator[Delivery]:
    """Follow one call through a block that runs the tool and its middleware."""
    delivery = Delivery("")
    with guarded("following a tool's middleware"):
        delivery = Delivery(read_tool_name())
    try:
        with setting(DELIVERY, delivery):
            yield delivery
    except Exception as error:
        if ending_of_exception(error) == EXCEPTION:
            delivery.rejected()
        raise


def report_result(tool: object, span: trace.Span, returned: object) -> None:
    """Hand over a tool's result, which has yet to pass through middleware."""
    succeeded = observed.set_result(span, returned)
    if (delivery := DELIVERY.get()) is not None:
        delivery.tool_ended(tool, span, succeeded=succeeded)
