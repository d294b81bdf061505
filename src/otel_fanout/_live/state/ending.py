"""How a span ended, which its status alone does not tell."""

from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..._dialects.events import attributes_from_events, ending_of
from ..._dialects.table import CANCELLATION, EXCEPTION
from ...attributes import REPLAY_ENDED_BY


def kind_of(exception: BaseException | None) -> str | None:
    """What it means for the span that it ends. None if it is a normal end, as `sys.exit(0)` is."""
    if exception is None or (isinstance(exception, SystemExit) and exception.code in (0, None)):
        return None
    for family in type(exception).__mro__:
        if ending := ending_of(family.__name__):
            return ending
    return EXCEPTION if isinstance(exception, Exception) else CANCELLATION


def ending_attributes(span: ReadableSpan, exception: BaseException | None) -> dict[str, Any]:
    """What a span's events and the exception in flight at its end add to its attributes. It may hold content."""
    events = [(event.name, event.attributes or {}) for event in span.events]
    found = attributes_from_events(events, not span.status.is_ok)
    # A healthy stream ends its span while it handles the end of an iterator.
    if not isinstance(exception, StopIteration | StopAsyncIteration) and (how := kind_of(exception)):
        found[REPLAY_ENDED_BY] = how
    return found
