"""How a span ended, which its status alone does not tell."""

from collections.abc import Iterable

from opentelemetry.sdk.trace import Event

from .._dialects.events import attributes_from_events, ending_of
from .._dialects.table import CANCELLATION, EXCEPTION
from ..attributes import REPLAY_ENDED_BY


def kind_of(exception: BaseException) -> str:
    for family in type(exception).__mro__:
        if ending := ending_of(family.__name__):
            return ending
    return EXCEPTION if isinstance(exception, Exception) else CANCELLATION


def ended_by(exception: BaseException | None, events: Iterable[Event], failed: bool) -> str | None:
    """`exception` is the one in flight at the span's end, unless it was already at its start."""
    recorded = [event.attributes or {} for event in tuple(events) if event.name == "exception"]
    if exception is not None:
        kind = kind_of(exception)
        # Any other exception may be no business of this span's, such as the StopAsyncIteration of a healthy stream.
        name = type(exception).__name__
        if kind != EXCEPTION or any(str(each.get("exception.type")).rpartition(".")[2] == name for each in recorded):
            return kind
    return attributes_from_events([("exception", each) for each in recorded], failed).get(REPLAY_ENDED_BY)
