"""How a span ended, which its status alone does not tell."""

from collections.abc import Iterable

from opentelemetry.sdk.trace import Event

from .._core.steps import CANCELLATION, EXCEPTION, PAUSE, ended_by_events, is_pause


def kind_of(exception: BaseException) -> str:
    if any(is_pause(family.__name__) for family in type(exception).__mro__):
        return PAUSE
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
    return ended_by_events(recorded, failed)
