"""What a span's events add to its attributes."""

from collections.abc import Iterable
from typing import Any

from .._model.values import Attributes, read_boolean
from ..attributes import REPLAY_ENDED_BY
from . import table as dialects
from .table import CANCELLATION, EXCEPTION, PAUSE

EVENT_NAMES = frozenset({"exception"})
"""The events that matter. A source need not decode the others."""


def attributes_from_events(events: Iterable[tuple[str, Attributes]], failed: bool) -> dict[str, Any]:
    """Takes each event's name and attributes. The span's own attributes go before those that this returns."""
    how = _ended_by([attributes for name, attributes in events if name == "exception"], failed)
    return {REPLAY_ENDED_BY: how} if how else {}


def ending_of(exception_type: object) -> str | None:
    """What an exception means, if it is one that a framework uses as control flow."""
    return dialects.CONTROL_FLOW.get(str(exception_type).rpartition(".")[2])


def _ended_by(exceptions: Iterable[Attributes], failed: bool) -> str | None:
    """How a span ended, as far as the attributes of its exception events tell."""
    ended_by = None
    for exception in exceptions:
        kind = exception.get("exception.type")
        if (ending := ending_of(kind)) == PAUSE:
            ended_by = PAUSE
        elif failed or read_boolean(exception.get("exception.escaped")):
            ended_by = ending or (CANCELLATION if str(kind).endswith("CancelledError") else EXCEPTION)
    return ended_by
