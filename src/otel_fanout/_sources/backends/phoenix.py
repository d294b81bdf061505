"""Arize Phoenix, through its REST API."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

import msgspec

from ..._model.text import MS
from .base import RESULT_NAME, AnnotatingBackend, Cursors, Item, Result, Search, SearchPage, read_spans
from .client import StatusError, decode
from .credentials import bearer, headers_in
from .window import rfc_3339

_PAGE_SIZE = 1000


class _Trace(msgspec.Struct):
    trace_id: str


class _Traces(msgspec.Struct):
    data: list[_Trace]
    next_cursor: str | None = None


class _Spans(msgspec.Struct):
    data: list[msgspec.Raw]
    next_cursor: str | None = None


class Phoenix(AnnotatingBackend):
    credential_variables = "PHOENIX_API_KEY"
    batch_size = 25
    write_batch_size = 100

    def credentials(self) -> dict[str, str]:
        return bearer("PHOENIX_API_KEY") | headers_in("PHOENIX_CLIENT_HEADERS")

    @property
    def _project(self) -> str:
        return f"/v1/projects/{quote(self.address.name or 'default', safe='')}"

    def search(self, search: Search) -> SearchPage:
        query = {
            "start_time": rfc_3339(search.window.since),
            "end_time": rfc_3339(search.window.until + MS),
            "limit": _PAGE_SIZE,
            "cursor": search.cursor,
        }
        page = decode(self.client.get(f"{self._project}/traces", query), _Traces)
        more = [Search(search.window, page.next_cursor)] if page.next_cursor else []
        return SearchPage([trace.trace_id for trace in page.data], more)

    def fetch(self, ids: Sequence[str]) -> Iterator[Item]:
        for cursor in (cursors := Cursors()):
            answer = self.client.get(f"{self._project}/spans", {"trace_id": ids, "limit": _PAGE_SIZE, "cursor": cursor})
            cursors.follow(decode(answer, _Spans).next_cursor)
            yield from read_spans(answer)

    def write(self, results: Sequence[Result]) -> None:
        try:
            self._annotate("span", {f"{result.span_id:016x}": result for result in results})
        except StatusError as error:
            if error.status != 404:
                raise
            if len(results) == 1:
                # The parent of a run whose process crashed was never exported.
                self._annotate("trace", {f"{results[0].trace_id:032x}": results[0]})
            else:
                self.write(results[::2])
                self.write(results[1::2])

    def _annotate(self, kind: str, results: dict[str, Result]) -> None:
        # The annotations have no score, because Phoenix's page would show that in place of the label.
        annotations = [
            {
                f"{kind}_id": id,
                "name": RESULT_NAME,
                "annotator_kind": "CODE",
                "result": {"label": result.label, "explanation": result.explanation},
                "metadata": result.metadata,
            }
            for id, result in results.items()
        ]
        # Phoenix keeps one annotation of a name on a span. Without `sync` it would answer before it has stored them.
        self.client.send("POST", f"/v1/{kind}_annotations", {"data": annotations}, {"sync": "true"})

    def trace_url(self, trace_id: int) -> str:
        return f"{self.address.server}/redirects/traces/{trace_id:032x}"
