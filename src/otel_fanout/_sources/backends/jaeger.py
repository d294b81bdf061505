"""Jaeger 1 and 2, through `api_v3`. Jaeger 2 has dropped the search of the API that its page used."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from ..._model.span import Span
from ..._model.text import MS, quote
from .address import Address, BackendError
from .base import Item, Search, SearchPage, ServiceBackend, after_full_answer, read_spans
from .client import AnswerTooLargeError, unexpected_answer
from .window import rfc_3339

_TRACES = "/api/v3/traces"
_LIMIT = 200


class _Error(msgspec.Struct):
    message: str = ""


class _Message(msgspec.Struct):
    error: _Error | None = None


_decode_stream = msgspec.json.Decoder(_Message).decode_lines


class Jaeger(ServiceBackend):
    def __init__(self, address: Address) -> None:
        if address.name is None:
            raise BackendError(f"Jaeger finds traces by service; add its name, as in {address}/my-service")
        super().__init__(address)

    def search(self, search: Search) -> SearchPage:
        window, limit = search.window, search.limit or _LIMIT
        # Jaeger 1 knows only these names, and Jaeger 2 still accepts them.
        query = {
            "query.service_name": self.address.name,
            "query.start_time_min": rfc_3339(window.since),
            "query.start_time_max": rfc_3339(window.until + MS),
            "query.num_traces": limit,
            "query.raw_traces": "true",
        }
        try:
            items = self._read(_TRACES, query)
        except AnswerTooLargeError:
            if window.length < 2 * MS:
                raise
            return SearchPage([], after_full_answer(window, limit, MS))
        is_full = len({item.trace for item in items if isinstance(item, Span)}) >= limit
        return SearchPage([], after_full_answer(window, limit, MS) if is_full else [], items)

    def fetch(self, ids: Sequence[str]) -> Iterator[Item]:
        for id in ids:
            yield from self._read(f"{_TRACES}/{id}", {"raw_traces": "true"})

    def _read(self, path: str, query: Mapping[str, object]) -> list[Item]:
        # These are Jaeger's own ways to say that nothing matched. Any other 404 means a wrong address.
        answer = self.client.find(path, query, absent=[b"No traces found", b"trace not found"]) or b""
        try:
            messages = _decode_stream(answer)
        except msgspec.DecodeError as error:
            raise unexpected_answer(answer, str(error)) from None
        # Jaeger 1 streams its answer, so an error can follow a status of 200.
        if failure := next((message.error for message in messages if message.error), None):
            raise BackendError(f"its answer broke off with {quote(failure.message)}")
        return list(read_spans(answer))

    def trace_url(self, trace_id: int) -> str:
        return f"{self.address.server}/trace/{trace_id:032x}"
