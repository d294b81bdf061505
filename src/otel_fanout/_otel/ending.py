"""How a span ended, which its status alone does not tell."""

from collections.abc import Iterable

from opentelemetry.sdk.trace import Event

from .._dialects.events import attributes_from_events, ending_of
from .._dialects.table import CANCELLATION, EXCEPTION, HANDOFF, PAUSE
from ..attributes import REPLAY_ENDED_BY


def kind_of(exception: BaseException) -> str:
    for family in type(exception).__mro__:
        if ending := ending_of(family.__name__):
            return ending
    return EXCEPTION if isinstance(exception, Exception) else CANCELLATION


def ended_by(exception: BaseException | None, events: Iterable[Event], failed: bool, told: object = None) -> str | None:
    """`exception` is the one in flight at the span's end, unless it was already at its start.

    `told` is the ending that an integration gave. A framework closes the generator of a step that paused or handed off.
    """
    if isinstance(exception, GeneratorExit) and told in (PAUSE, HANDOFF):
        return str(told)
    recorded = [event.attributes or {} for event in tuple(events) if event.name == "exception"]
    if exception is not None:
        kind = kind_of(exception)
        # Any other exception may be no business of this span's, such as the StopAsyncIteration of a healthy stream.
        name = type(exception).__name__
        if kind != EXCEPTION or any(str(each.get("exception.type")).rpartition(".")[2] == name for each in recorded):
            return kind
    return attributes_from_events([("exception", each) for each in recorded], failed).get(REPLAY_ENDED_BY)
