"""The traces that the spans of the input add up to."""

from binascii import a2b_base64, unhexlify
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._dialects.events import attributes_from_events
from .._dialects.logs import attributes_by_span
from .._model import limits
from .._model.span import LogEvent, Span
from .._model.text import quote
from .._model.values import Attributes, attribute_text, read_integer, read_list
from ..attributes import REPLAY_FROZEN_AT
from .paging import Page, partial_traces


class TraceError(ValueError):
    """Input that cannot be checked. The message names the file, the place and the cause."""


Reject = Callable[[int | None, TraceError], None]
"""A reader calls this for a span that it cannot read, with the span's trace id if that is readable, and goes on."""


def note_events(span: Span, events: Iterable[tuple[str, Attributes]]) -> None:
    for key, value in attributes_from_events(events, span.failed).items():
        span.attributes.setdefault(key, value)


class Partial(NamedTuple):
    """A source's word that it lacks some spans of a trace."""

    trace: int
    reason: str


Item = Span | LogEvent | Partial | Page
"""What a source yields."""
Trace = dict[int, Span]


class Traces:
    """Collects items in any order. `finish` then applies what some of them say about others."""

    def __init__(self) -> None:
        self.by_id: dict[int, Trace] = {}
        self.files: dict[int, str] = {}
        """The file in which each trace began."""
        self.partial: dict[int, str] = {}
        """For each trace of which the source says that spans are lacking, the reason that it gives."""
        self.count = 0
        self._events: list[LogEvent] = []
        self._pages: list[Page] = []
        self._without_resource: set[int] = set()

    def add(self, items: Iterable[Item], file: str) -> None:
        for item in items:
            if isinstance(item, Span):
                self._add_span(item, file)
            elif isinstance(item, LogEvent):
                self._events.append(item)
            elif isinstance(item, Partial):
                self.partial.setdefault(item.trace, item.reason)
            else:
                self._pages.append(item)

    def finish(self) -> "Traces":
        """Call this once, after the last item has been added."""
        for (trace, id), attributes in attributes_by_span(self._events).items():
            if span := self.by_id.get(trace, {}).get(id):
                span.attributes = attributes | span.attributes
                span.has_logs |= bool(attributes)
        for trace in self._without_resource:
            _infer_clock([span for span in self.by_id[trace].values() if span.resource_lost])
        self.partial = partial_traces(self._pages) | self.partial
        self._events.clear()
        return self

    def _add_span(self, span: Span, file: str) -> None:
        check_span(span)
        if span.resource_lost:
            self._without_resource.add(span.trace)
        if (trace := self.by_id.get(span.trace)) is None:
            self.by_id[span.trace], self.files[span.trace] = {span.id: span}, file
        elif span.id in trace:
            trace[span.id] = one_of(trace[span.id], span)
            return
        else:
            trace[span.id] = span
        self.count += 1
        if self.count > limits.LOADED_SPANS:
            raise too_many_spans()


def check_span(span: Span) -> None:
    """Raise TraceError unless the span's ids and times can be used."""
    start, end = span.start, span.end
    if not (span.id and span.trace and 0 <= start <= (start if end is None else end) < 2**63):
        raise TraceError(f"{span}: {_fault(span)}")


def recorded_freezes(spans: Iterable[Span]) -> list[int]:
    """Return when the runs among the spans began, where a processor says so. A resumed run began before its spans."""
    freezes = (read_integer(span.attributes[REPLAY_FROZEN_AT]) for span in spans if REPLAY_FROZEN_AT in span.attributes)
    return [freeze for freeze in freezes if freeze and freeze > 0]


def invalid_protobuf() -> TraceError:
    return TraceError("not a valid OTLP protobuf message; it may be cut short")


def too_many_spans() -> TraceError:
    return TraceError(f"more spans than the limit of {limits.LOADED_SPANS:,} that are held at once; give fewer")


def _infer_clock(spans: list[Span]) -> None:
    """The clock of a trace is coarse if all of its spans start on a whole millisecond."""
    is_coarse = all(span.start % 1_000_000 == 0 for span in spans)
    for span in spans:
        span.coarse = is_coarse


def _fault(span: Span) -> str:
    if not (span.id and span.trace):
        return "an id is all zeros"
    if span.end is not None and span.end < span.start:
        return f"it ends ({span.end}) before it starts ({span.start})"
    return "its times are no Unix times"


def one_of(known: Span, again: Span) -> Span:
    """Choose between two spans with one id. A span that was exported twice counts once."""
    if known.start == again.start and (known.end is None) != (again.end is None):
        return again if known.end is None else known
    # They are also compared as text, since NaN is not equal to itself.
    if known == again or repr(known) == repr(again):
        return known
    for exact, rounded in sorted([(known, again), (again, known)], key=lambda pair: not pair[0].scope):
        if _is_rounded_copy(rounded, exact):
            return exact
    raise TraceError(f"{again}: a different span has the same id; export the trace again")


def _is_rounded_copy(copy: Span, exact: Span) -> bool:
    """Jaeger and the console keep microseconds, and add attributes of their own."""
    if copy.end is None or exact.end is None or copy.start % 1000 or copy.end % 1000:
        return False
    if max(abs(copy.start - exact.start), abs(copy.end - exact.end)) >= 2000:
        return False
    return _essence(copy) == _essence(exact)


def _essence(span: Span) -> object:
    added = ("otel.", "internal.", "span.kind", "error", "exception.")
    own = {key: read_list(value) for key, value in span.attributes.items() if not key.startswith(added)}
    return (
        span.parent_id,
        span.name,
        span.failed,
        {key: list(map(attribute_text, values)) for key, values in own.items()},
    )


def read_links(links: Iterable[tuple[str, str]]) -> tuple[tuple[int, int], ...]:
    """Take the trace id and the span id of each link. A link may lack them, and carry only attributes."""
    return tuple(
        (read_id(trace, 16, "a link's trace id"), read_id(span, 8, "a link's span id"))
        for trace, span in links
        if trace and span
    )


def read_id(text: str, size: int, field: str) -> int:
    """Read an id of `size` bytes, which is written as hex in any case or as base64."""
    try:
        raw = unhexlify(text) if len(text) == 2 * size else a2b_base64(text.replace("-", "+").replace("_", "/"))
    except ValueError:
        raw = b""
    if len(raw) != size or len(text) not in (2 * size, (size + 2) // 3 * 4):
        raise TraceError(
            f"{field} {quote(text)} is malformed; it must be {2 * size} hex digits, or {size} bytes in base64"
        )
    return int.from_bytes(raw, "big")
