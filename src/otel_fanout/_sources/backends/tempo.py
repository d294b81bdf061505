"""Grafana Tempo, through its search and version 2 of its trace API. It has no page of its own to link to."""

import json
import time
from collections.abc import Iterator, Sequence

import msgspec

from ..._model.text import SECOND
from .address import BackendError
from .base import Item, Search, SearchPage, ServiceBackend, after_full_answer, read_spans
from .client import decode

_LIMIT = 1000
_LONGEST_SEARCH = 24 * 3600 * SECOND
"""Tempo refuses a search of more than a week, unless it is set up otherwise."""
_UNSEARCHABLE = 35 * SECOND
"""Tempo leaves out the last 30 seconds, and refuses or widens a search that starts within them."""


class _Trace(msgspec.Struct):
    id: str = msgspec.field(name="traceID")


class _Metrics(msgspec.Struct, rename="camel"):
    completed_jobs: int | None = None
    total_jobs: int = 0


class _Traces(msgspec.Struct):
    traces: list[_Trace] = []
    metrics: _Metrics = msgspec.field(default_factory=_Metrics)


class Tempo(ServiceBackend):
    def search(self, search: Search) -> SearchPage:
        window, limit = search.window, search.limit or _LIMIT
        if window.length > _LONGEST_SEARCH:
            return SearchPage([], after_full_answer(window, limit, _LONGEST_SEARCH // 2))
        latest_start, service = time.time_ns() - _UNSEARCHABLE, self.address.name
        query = {
            "q": f"{{ resource.service.name = {json.dumps(service, ensure_ascii=False)} }}" if service else "{}",
            # A start of 0 would mean that only recent traces are searched.
            "start": max(1, min(window.since, latest_start) // SECOND),
            "end": window.until // SECOND + 1,
            "limit": limit,
            "spss": 1,
        }
        found = decode(self.client.get("/api/search", query), _Traces)
        ids = [trace.id.zfill(32) for trace in found.traces]
        if len(ids) >= limit:
            resolution = SECOND if window.since < latest_start else window.length
            return SearchPage(ids, after_full_answer(window, limit, resolution))
        completed, total = found.metrics.completed_jobs, found.metrics.total_jobs
        if completed is not None and completed < total:
            raise BackendError(f"its search finished only {completed:,} of {total:,} jobs; try a shorter window")
        return SearchPage(ids)

    def fetch(self, ids: Sequence[str]) -> Iterator[Item]:
        for id in ids:
            # Pruning would merge similar leaf spans, which is what the calls of a fan-out are.
            yield from read_spans(self.client.get(f"/api/v2/traces/{id}", {"span_pruning": "false"}))
