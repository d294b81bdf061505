"""How a span ended, which its status alone does not tell."""

from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from ..._dialects.endings import ending_of_exception
from ..._dialects.events import attributes_from_events
from ...attributes import REPLAY_ENDED_BY


def ending_attributes(span: ReadableSpan, exception: BaseException | None) -> dict[str, Any]:
    """Return the attributes that a span's events and the exception in flight add to its own. They may hold content."""
    events = [(event.name, event.attributes or {}) for event in span.events]
    found = attributes_from_events(events, not span.status.is_ok)
    # A healthy stream ends its span while it handles the end of an iterator.
    if not isinstance(exception, StopIteration | StopAsyncIteration) and (how := ending_of_exception(exception)):
        found[REPLAY_ENDED_BY] = how
    return found
