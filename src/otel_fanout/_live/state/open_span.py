"""A span of a run from its start to its end: what is remembered of it, and how it is read."""

import time
import weakref
from typing import Any

from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.trace import SpanKind, StatusCode

from ... import _sdk as sdk
from ..._dialects.reading import LABEL_KEYS
from ..._dialects.table import BYPASS, CANCELLATION, EXCEPTION, HANDOFF, PAUSE
from ..._model.span import Span
from ..._model.text import MS
from ...attributes import REPLAY_ENDED_BY
from ..loops import Heartbeat
from .ending import ending_attributes

_ERROR, _CLIENT = StatusCode.ERROR, SpanKind.CLIENT
_CALLBACK_DELAY = 20 * MS
"""A framework's callback may start a span this long after the time that it gives the span."""


class OpenSpan:
    """`id` and `parent_id` are the ids that its record will have. `attributes` is the span's own dict of them."""

    __slots__ = (
        "_backup",
        "_cancellations",
        "_strong_reference",
        "_task",
        "admitted_at",
        "attributes",
        "content",
        "counts_from",
        "heartbeat",
        "id",
        "is_allowed",
        "is_parent",
        "parent_id",
        "span",
        "stalled",
    )

    def __init__(
        self, span: SdkSpan, id: int, parent_id: int | None, attributes: sdk.AttributeDict, keep_alive: bool = False
    ) -> None:
        """With `keep_alive`, a span that the application drops without ending it counts as one that still runs."""
        self.id, self.parent_id, self.attributes = id, parent_id, attributes
        self.span, self._strong_reference = weakref.ref(span), span if keep_alive else None
        self._backup = attributes.copy() if sdk.evicts_attributes else attributes
        """An SDK that evicts the oldest attributes of a full span would take the span's identity with them."""
        self.admitted_at = time.time_ns()
        self.heartbeat: Heartbeat | None = None
        self.stalled = 0
        """The total stalled time of its event loop when it started."""
        self.content: sdk.AttributeDict | None = None
        """The arguments and the result that an integration has handed over. They are never written on the span."""
        self.is_parent = False
        """Whether it is also the parent of a run of its own."""
        self.is_allowed = False
        """Whether `allows` has said yes inside it."""
        self.counts_from: int | None = None
        """The time that its record gets in place of its start, if it raced a late freeze."""
        self._task: Any = None
        self._cancellations = 0

    def was_backdated(self, start: int, end: int) -> bool:
        """Some instrumentations make a span only once its work is over, and give it the times of that work."""
        return self.admitted_at > (start + end) // 2 + _CALLBACK_DELAY

    def become_parent(self) -> None:
        self.is_parent = True
        self._backup.update(self.attributes)

    def let_go(self) -> None:
        self._strong_reference = self._task = None

    def write(self, attributes: sdk.AttributeDict) -> None:
        if (span := self.span()) is not None:
            sdk.write(span, attributes)
            self._backup.update(attributes)

    def erase(self, key: str) -> None:
        self._backup.pop(key, None)
        self.attributes.pop(key, None)

    def get(self, key: str) -> Any:
        return self.attributes.get(key, self._backup.get(key))

    def hand_over(self, key: str, value: object) -> None:
        self.content = {**(self.content or {}), key: value}

    def watch_task(self, task: Any) -> None:
        """Code in the span may swallow a cancellation of its asyncio task. From Python 3.11, the task counts those."""
        if hasattr(task, "cancelling"):
            self._task, self._cancellations = task, task.cancelling()

    def note_result(self) -> None:
        """Note that the work has reached a result, so that no earlier cancellation counts as having cut it short."""
        self.watch_task(self._task)

    def as_running(self) -> Span | None:
        span = self.span()
        return self._as_span(span, None, self._backup | self.attributes | (self.content or {})) if span else None

    def as_ended(self, span: SdkSpan, end: int, exception: BaseException | None) -> Span:
        """Read the span, and write on it what a trace file would lack. `exception` is the one that is in flight."""
        attributes = own = self.attributes
        if self._backup is not own and not self._backup.keys() <= own.keys():
            attributes = self._backup | own
            own.update((key, attributes[key]) for key in self._backup if key in LABEL_KEYS or key.startswith("fanout."))
        # A framework closes the generator of a step that paused or handed off, as an integration has said.
        if isinstance(exception, GeneratorExit) and attributes.get(REPLAY_ENDED_BY) in (PAUSE, HANDOFF):
            exception = None
        added = ending_attributes(span, exception) if exception is not None or sdk.has_events(span) else {}
        if self._task is not None and self._task.cancelling() > self._cancellations and not self.is_parent:
            added.setdefault(REPLAY_ENDED_BY, CANCELLATION)
        # A hook that answers an error as a skipped call does not undo it.
        if (attributes.get(REPLAY_ENDED_BY), added.get(REPLAY_ENDED_BY)) == (EXCEPTION, BYPASS):
            del added[REPLAY_ENDED_BY]
        if REPLAY_ENDED_BY in added:
            own[REPLAY_ENDED_BY] = attributes[REPLAY_ENDED_BY] = added[REPLAY_ENDED_BY]
        if added or self.content:
            attributes = added | attributes | (self.content or {})
        return self._as_span(span, int(end), attributes)

    def _as_span(self, span: SdkSpan, end: int | None, attributes: sdk.AttributeDict) -> Span:
        name, scope, start, status, kind, dropped = sdk.describe(span)
        failed = end is not None and status is _ERROR
        # The SDK takes a name and times of any type.
        start = self.counts_from or int(start)
        read = Span(0, self.id, self.parent_id, str(name), scope.name if scope else "", start, end, failed, attributes)
        read.client, read.dropped = kind is _CLIENT, dropped > 0
        return read


def scope_of(span: object) -> str:
    """Return the name of the instrumentation that made the span, or an empty string."""
    scope = getattr(span, "instrumentation_scope", None)
    return scope.name if scope is not None else ""
