"""How a span ended, which its status alone does not tell."""

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

from opentelemetry.sdk.trace import Event

from .._core.dialects import BYPASS, CANCELLATION, DIALECTS, EXCEPTION, PLAIN, Clue
from .._core.steps import Step, ended_by_events, ending_of
from .._core.text import SECOND
from .tree import Node, peek

_FRAMES = 20
"""How far up the stack the code that starts or ends a span is sought."""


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
    return ended_by_events(recorded, failed)


def ended_unseen(step: Step, clues: Iterable[Clue], seen: object) -> str | None:
    """An ending that the instrumentation leaves off the span. `seen` is the one known so far.

    It only reads, and only the frames that are ending this span. Where a framework has changed, it finds nothing.
    """
    role = "tool" if step.tool else "agent" if step.agent else None
    for clue in clues:
        frame = _frame_of(clue.function) if clue.role == role and clue.despite == seen else None
        if frame and _holds(frame, clue, step):
            return clue.means
    return None


class _Watched:
    """Passes a framework's call of its tool on unchanged, and notes whether it returned a result."""

    def __init__(self, call: Callable[..., Any], finds_error: Callable[[object], object] | None) -> None:
        self._call, self._finds_error = call, finds_error
        self.ended_by: str | None = BYPASS

    def __call__(self, *args: object, **kwargs: object) -> object:
        self.ended_by = EXCEPTION
        result = self._call(*args, **kwargs)
        return self._awaited(result) if inspect.iscoroutine(result) else self._returned(result)

    async def _awaited(self, work: Awaitable[object]) -> object:
        return self._returned(await work)

    def _returned(self, result: object) -> object:
        self.ended_by = None
        with suppress(Exception):  # the application's value may have any shape
            if self._finds_error and self._finds_error(result):
                self.ended_by = EXCEPTION
        return result


def watch_tool_call(node: Node, scope: str) -> None:
    """A span is starting. Only its own call of a tool is affected; where a framework has changed, not even that."""
    where = DIALECTS.get(scope, PLAIN).tool_call
    if where is None or (step := peek(node, frozenset())) is None or not step.tool:
        return
    if (frame := _frame_of(where.function)) is None:
        return
    finds_error = None
    with suppress(AttributeError, KeyError):  # not every kind of tool has one
        finds_error = _follow(frame, where.finds_error) if where.finds_error else None
    closure = frame.f_locals.get(where.closure)
    if inspect.isfunction(closure) and closure.__closure__ and where.variable in closure.__code__.co_freevars:
        cell = closure.__closure__[closure.__code__.co_freevars.index(where.variable)]
        if inspect.isfunction(cell.cell_contents):
            cell.cell_contents = _Watched(cell.cell_contents, finds_error)


def _frame_of(function: str) -> FrameType | None:
    package, _, name = function.partition(":")
    frame: FrameType | None = sys._getframe(2)
    for _ in range(_FRAMES):
        if frame is None or (
            frame.f_code.co_name == name and frame.f_globals.get("__name__", "").partition(".")[0] == package
        ):
            return frame
        frame = frame.f_back
    return None


def _holds(frame: FrameType, clue: Clue, step: Step) -> bool:
    try:
        found = _follow(frame, clue.path)
        if not (found if clue.value is None else isinstance(found, str) and re.fullmatch(clue.value, found)):
            return False
        return clue.after is None or bool((step.end or 0) - step.start >= _follow(frame, clue.after) * SECOND)
    except Exception:
        # The path leads through the application's own values, which may have any shape.
        return False


def _follow(frame: FrameType, path: str) -> Any:
    variable, *names = path.split(".")
    found = frame.f_locals[variable]
    for name in names:
        found = found[-1] if name == "last" else found[name] if type(found) is dict else getattr(found, name)
    return found
