"""What the five backends have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import ClassVar, NamedTuple

from ..._model import limits
from ..._model.span import Span
from ..files.formats import UnknownFormatError, read_answer
from ..traces import Partial, read_id
from .address import HEADERS_VARIABLE, Address, BackendError
from .client import Client, unexpected_answer
from .credentials import headers_in
from .window import Window

Item = Span | Partial
RESULT_NAME = "fanout"
"""The name of the annotation, score or assessment that holds a verdict."""
STILL_ARRIVING = "the backend has not received all of its spans"
"""The reason of a `Partial` that may yet become whole."""
REPEATED_PAGE = "it gives the same page again and again; check for a cache or a proxy in front of it"


def read_spans(answer: bytes) -> Iterator[Item]:
    try:
        return read_answer(answer)
    except UnknownFormatError:
        raise unexpected_answer(answer, "it holds no spans") from None


class Search(NamedTuple):
    """One request for the traces of a window."""

    window: Window
    cursor: str | None = None
    limit: int | None = None
    """How many traces to ask for, if not the backend's usual number."""
    is_part: bool = False
    """Whether a larger window was split to give this one."""


class SearchPage(NamedTuple):
    """The answer to a search. Several pages may name the same trace."""

    ids: Sequence[str]
    """The traces to fetch, as the backend spells their ids."""
    more: Sequence[Search] = ()
    """The searches that find the rest of the window."""
    items: Sequence[Item] = ()
    """The spans of traces that came whole with the answer."""


class Cursors:
    """Yields None for the first page, and then the cursor that each page has given to `follow`."""

    def __init__(self) -> None:
        self._cursors: list[str | None] = [None]

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._cursors)

    def follow(self, cursor: str | None) -> None:
        if not cursor:
            return
        if cursor in self._cursors:
            raise BackendError(REPEATED_PAGE)
        self._cursors.append(cursor)


class Result(NamedTuple):
    """A verdict in the form that annotations, scores and assessments share."""

    trace_id: int
    span_id: int
    label: str
    explanation: str
    metadata: dict[str, str]

    @property
    def id(self) -> str:
        """It is the same whenever the run is judged, so a second write replaces the first."""
        return blake2b(f"{RESULT_NAME} {self.trace_id} {self.span_id}".encode(), digest_size=16).hexdigest()


class Backend(ABC):
    credential_variables: ClassVar[str] = HEADERS_VARIABLE
    """What to check if the backend refuses a request."""
    batch_size = 1
    """How many traces one call of `fetch` takes."""
    lists_empty_traces = False
    """Whether a trace can exist without a span."""

    def __init__(self, address: Address) -> None:
        self.address = address
        headers = self.credentials() | headers_in(HEADERS_VARIABLE)
        self.client = Client(address.server, headers, self.credential_variables)

    def credentials(self) -> dict[str, str]:
        """The headers that the vendor's own variables ask for."""
        return {}

    @abstractmethod
    def search(self, search: Search) -> SearchPage:
        """Find at least the traces that start in the window."""

    @abstractmethod
    def fetch(self, ids: Sequence[str]) -> Iterable[Item]:
        """Return every span of these traces, whatever its time."""

    def number_of(self, id: str) -> int:
        """The trace id that the spans of a listed trace have."""
        return read_id(id, 16, "a trace's id")

    def spell(self, trace_id: int) -> str:
        """The id by which the backend knows a trace that came from OpenTelemetry."""
        return f"{trace_id:032x}"

    def start_of(self, spans: Sequence[Span]) -> int:
        """The moment by which a trace belongs to a window. A search of that window must find the trace."""
        return min(span.start for span in spans)

    def trace_url(self, trace_id: int) -> str | None:
        """The trace's page, if the backend has one."""
        return None


class AnnotatingBackend(Backend):
    """A backend with a place of its own for results. The others get a verdict as a span."""

    write_batch_size = 1

    @abstractmethod
    def write(self, results: Sequence[Result]) -> None:
        """Store each result in place of an earlier one for its run."""


class ServiceBackend(Backend):
    """A backend that finds traces by the spans of one service."""

    def start_of(self, spans: Sequence[Span]) -> int:
        return super().start_of([span for span in spans if span.service == self.address.name] or spans)


def after_full_answer(window: Window, limit: int, resolution: int) -> list[Search]:
    """Without a cursor, a full answer may have left traces out. So search the window in parts, or else ask for more."""
    if (count := min(window.length // resolution, limits.BACKEND_REQUESTS)) > 1:
        return [Search(part, is_part=True) for part in window.split(count)]
    if limit >= limits.BACKEND_TRACES_AT_ONCE:
        raise BackendError(f"it has {limit:,} or more traces {window}, and its search cannot page through them")
    return [Search(window, limit=min(10 * limit, limits.BACKEND_TRACES_AT_ONCE))]
