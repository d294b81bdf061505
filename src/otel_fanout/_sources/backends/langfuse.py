"""Langfuse, through version 2 of its observations API, or through the traces API of a Langfuse 3."""

import json
from collections.abc import Iterator, Sequence
from urllib.parse import quote

import msgspec

from ..._model import limits
from ..._model.text import MS, SECOND
from ..files.langfuse import id_of
from .address import Address
from .base import RESULT_NAME, AnnotatingBackend, Cursors, Item, Result, Search, SearchPage, read_spans
from .client import StatusError, decode
from .credentials import basic
from .window import Window, rfc_3339

_OBSERVATIONS = "/api/public/v2/observations"
_TRACES = "/api/public/traces"
_PAGE_SIZE = 1000
_OLD_PAGE_SIZE = 100
_LONG_WINDOW = 600 * SECOND
_REMEMBERED_TRACES = 1_000_000


class _Meta(msgspec.Struct, rename="camel"):
    cursor: str | None = None
    total_pages: int = 0


class _Row(msgspec.Struct, rename="camel"):
    """An observation or, from the traces API, a trace."""

    id: str
    trace_id: str | None = None
    environment: str | None = None


class _Rows(msgspec.Struct):
    data: list[_Row]
    meta: _Meta

    @property
    def environments(self) -> dict[str, str | None]:
        """The environment of each trace, by its id."""
        return {row.trace_id or row.id: row.environment for row in self.data}


def _rest_of(search: Search, cursor: str) -> list[Search]:
    """Pages come one after another, so a long window with many of them is listed in parts, side by side."""
    if search.is_part or search.window.length <= _LONG_WINDOW:
        return [search._replace(cursor=cursor)]
    return [Search(part, is_part=True) for part in search.window.split(limits.BACKEND_REQUESTS)]


class Langfuse(AnnotatingBackend):
    credential_variables = "LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY"
    # Langfuse's cloud allows as few as 30 requests a minute.
    batch_size = 50

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._is_version_3 = False
        self._unusual: dict[int, tuple[str, str]] = {}
        """The id and environment of each trace whose id is not OpenTelemetry's, or which is not in `default`."""

    def credentials(self) -> dict[str, str]:
        return basic("LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY")

    def search(self, search: Search) -> SearchPage:
        # Each window asks anew, since a server may be upgraded while it is polled.
        if search.cursor is None or not self._is_version_3:
            try:
                page = self._search_observations(search)
            except StatusError as error:
                if error.status != 404 or search.cursor or search.is_part:
                    raise
                self._note_version(is_3=True)
            else:
                self._note_version(is_3=False)
                return page
        return self._search_traces(search.window, int(search.cursor or 1))

    def _note_version(self, is_3: bool) -> None:
        self._is_version_3 = self.lists_empty_traces = is_3
        self.batch_size = 1 if is_3 else Langfuse.batch_size

    def _search_observations(self, search: Search) -> SearchPage:
        window = search.window
        # It lists all observations, since a trace whose process crashed has no root.
        query = {
            "fromStartTime": rfc_3339(window.since),
            "toStartTime": rfc_3339(window.until + MS),
            "fields": "core",
            "limit": _PAGE_SIZE,
            "cursor": search.cursor,
        }
        rows = decode(self.client.get(_OBSERVATIONS, query), _Rows)
        return SearchPage(list(rows.environments), _rest_of(search, rows.meta.cursor) if rows.meta.cursor else [])

    def _search_traces(self, window: Window, number: int) -> SearchPage:
        query = {
            "fromTimestamp": rfc_3339(window.since),
            "toTimestamp": rfc_3339(window.until + MS),
            "orderBy": "timestamp.asc",
            "fields": "core",
            "limit": _OLD_PAGE_SIZE,
            "page": number,
        }
        rows = decode(self.client.get(_TRACES, query), _Rows)
        self._remember(rows.environments)
        return SearchPage(
            list(rows.environments), [Search(window, str(number + 1))] if number < rows.meta.total_pages else []
        )

    def fetch(self, ids: Sequence[str]) -> list[Item]:
        try:
            if not self._is_version_3:
                return list(self._fetch_observations(ids))
        except StatusError as error:
            # Traces can be asked for by id before any search has shown the version.
            if error.status != 404:
                raise
        return [item for id in ids for item in read_spans(self.client.get(f"{_TRACES}/{quote(id, safe='')}"))]

    def _fetch_observations(self, ids: Sequence[str]) -> Iterator[Item]:
        condition = {"type": "stringOptions", "column": "traceId", "operator": "any of", "value": ids}
        # Asking for `io` also keeps Langfuse from cutting metadata, where a span's attributes are, at 200 characters.
        query = {"filter": json.dumps([condition]), "fields": "core,basic,io,metadata", "limit": _PAGE_SIZE}
        for cursor in (cursors := Cursors()):
            answer = self.client.get(_OBSERVATIONS, query | {"cursor": cursor})
            rows = decode(answer, _Rows)
            cursors.follow(rows.meta.cursor)
            self._remember(rows.environments)
            yield from read_spans(answer)

    def number_of(self, id: str) -> int:
        return id_of(id, 16)

    def _remember(self, environments: dict[str, str | None]) -> None:
        if len(self._unusual) > _REMEMBERED_TRACES:
            self._unusual = dict(list(self._unusual.items())[_REMEMBERED_TRACES // 2 :])
        for id, environment in environments.items():
            number, place = self.number_of(id), (id, environment or "default")
            if place != self._place_of(number):
                self._unusual[number] = place

    def _place_of(self, trace_id: int) -> tuple[str, str]:
        return self._unusual.get(trace_id) or (f"{trace_id:032x}", "default")

    def write(self, results: Sequence[Result]) -> None:
        for result in results:
            trace_id, environment = self._place_of(result.trace_id)
            score = {
                "id": result.id,
                "traceId": trace_id,
                "environment": environment,
                "name": RESULT_NAME,
                "dataType": "CATEGORICAL",
                "value": result.label,
                "comment": result.explanation,
                "metadata": result.metadata,
            }
            # Without OpenTelemetry's ids the observation's is not known, and the score is the trace's.
            if trace_id == f"{result.trace_id:032x}":
                score["observationId"] = f"{result.span_id:016x}"
            self.client.send("POST", "/api/public/scores", score)

    def trace_url(self, trace_id: int) -> str:
        return f"{self.address.server}/trace/{quote(self._place_of(trace_id)[0], safe='')}"
