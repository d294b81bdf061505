"""The traces that the spans of the input add up to."""

from binascii import a2b_base64, unhexlify
from collections.abc import Callable, Iterable

from .._dialects.events import attributes_from_events
from .._model import limits
from .._model.span import Span
from .._model.text import quote
from .._model.values import Attributes, attribute_text, read_list


class TraceError(ValueError):
    """Input that cannot be checked. The message names the file, the place and the cause."""


Reject = Callable[[int | None, TraceError], None]
"""Is told of a span that cannot be read, and of its trace if that can. The reader then goes on."""


def note_events(span: Span, events: Iterable[tuple[str, Attributes]]) -> None:
    for key, value in attributes_from_events(events, span.failed).items():
        span.attributes.setdefault(key, value)


Trace = dict[int, Span]


class Traces:
    def __init__(self) -> None:
        self.by_id: dict[int, Trace] = {}
        self.files: dict[int, str] = {}
        """The file in which each trace began."""
        self.partial: dict[int, str] = {}
        """For each trace of which the source says that spans are lacking, the reason that it gives."""
        self.count = 0

    def add(self, spans: Iterable[Span], file: str) -> None:
        by_id = self.by_id
        for span in spans:
            start, end = span.start, span.end
            if not (span.id and span.trace and 0 <= start <= (start if end is None else end) < 2**63):
                raise TraceError(f"{span}: {_fault(span)}")
            if span.trace in by_id:
                known = by_id[span.trace].setdefault(span.id, span)
                if known is not span:
                    by_id[span.trace][span.id] = one_of(known, span)
                    continue
            else:
                by_id[span.trace], self.files[span.trace] = {span.id: span}, file
            self.count += 1
            if self.count > limits.INPUT_SPANS:
                raise too_many_spans()


def too_many_spans() -> TraceError:
    return TraceError(f"more spans than the limit of {limits.INPUT_SPANS:,}; check them in parts")


def _fault(span: Span) -> str:
    if not (span.id and span.trace):
        return "an id is all zeros"
    if span.end is not None and span.end < span.start:
        return f"it ends ({span.end}) before it starts ({span.start})"
    return "its times are no Unix times"


def one_of(known: Span, again: Span) -> Span:
    """The same span exported twice counts once."""
    if known.start == again.start and (known.end is None) != (again.end is None):
        return again if known.end is None else known
    # By their text, since NaN is not equal to itself.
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
    """Takes trace and span ids. A link may have none, and carry only attributes."""
    return tuple(
        (read_id(trace, 16, "a link's trace id"), read_id(span, 8, "a link's span id"))
        for trace, span in links
        if trace and span
    )


def read_id(text: str, size: int, field: str) -> int:
    """`size` bytes, as hex in any case or as base64."""
    try:
        raw = unhexlify(text) if len(text) == 2 * size else a2b_base64(text.replace("-", "+").replace("_", "/"))
    except ValueError:
        raw = b""
    if len(raw) != size or len(text) not in (2 * size, (size + 2) // 3 * 4):
        raise TraceError(
            f"{field} {quote(text)} is malformed; it must be {2 * size} hex digits, or {size} bytes in base64"
        )
    return int.from_bytes(raw, "big")
