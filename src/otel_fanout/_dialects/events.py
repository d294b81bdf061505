"""What a span's events add to its attributes."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.semconv.attributes.exception_attributes import EXCEPTION_ESCAPED, EXCEPTION_TYPE

from .._model.values import Attributes, read_boolean
from ..attributes import REPLAY_ENDED_BY
from .endings import ending_of_type
from .table import CANCELLATION, CANCELLATION_EVENTS, CONTENT_EVENTS, PAUSE

EVENT_NAMES = frozenset({"exception", *CANCELLATION_EVENTS, *CONTENT_EVENTS})
"""The events that matter. A source need not decode the others."""


def attributes_from_events(events: Iterable[tuple[str, Attributes]], failed: bool) -> dict[str, Any]:
    """Return the attributes that these events imply. The caller must let the span's own attributes override them.

    Apart from `fanout.replay.ended_by`, they hold content, so they must never be written on an application's span.
    """
    found: dict[str, Any] = {}
    for name, attributes in events:
        if name in CONTENT_EVENTS:
            found |= {f"{name}.{key}": attributes[key] for key in CONTENT_EVENTS[name] if key in attributes}
        elif name in CANCELLATION_EVENTS:
            found[REPLAY_ENDED_BY] = CANCELLATION
        elif name == "exception" and (how := _ended_by(attributes, failed)):
            found[REPLAY_ENDED_BY] = how
    return found


def _ended_by(exception: Attributes, failed: bool) -> str | None:
    """How a span ended, as far as one of its exception events tells."""
    ending = ending_of_type(exception.get(EXCEPTION_TYPE))
    return ending if ending == PAUSE or failed or read_boolean(exception.get(EXCEPTION_ESCAPED)) else None
