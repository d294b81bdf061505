"""Langfuse's observations, as its page downloads them, its API answers with them or its Python SDK saves them."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import blake2b
from itertools import count
from typing import Any

import msgspec

from ..._dialects import message_shapes, table
from ..._dialects.payloads import as_data
from ..._dialects.resources import origin_of
from ..._model.span import Span
from ..._model.text import parse_time
from ..._model.values import read_integer
from ...attributes import REPLAY_FROZEN_AT
from ..paging import Page
from ..traces import TraceError, read_id
from .documents import as_attribute, at, field_of, listed_in


class _Observation(msgspec.Struct):
    """The Python SDK writes the names of the fields like this."""

    id: str
    trace_id: str
    start_time: str
    end_time: str | None = None
    parent_observation_id: str | None = None
    type: str = "SPAN"
    name: str | None = None
    level: str | None = None
    input: Any = None
    output: Any = None
    metadata: Any = None


# Langfuse itself writes the same fields in camel case.
_CAMEL_CASE = {
    "traceId": "trace_id",
    "startTime": "start_time",
    "endTime": "end_time",
    "parentObservationId": "parent_observation_id",
}


def read(content: bytes) -> Iterator[Span | Page]:
    numbers = count(1)
    for fields, items in listed_in(content, "observations", "data"):
        spans = []
        for raw in items:
            with at(f"observation {next(numbers)}"):
                given = {_CAMEL_CASE.get(key, key): it for key, it in msgspec.json.decode(raw, type=dict).items()}
                spans.append(_span(msgspec.convert(given, _Observation)))
        yield from spans
        if "data" in fields:
            yield from _pages(_object(field_of(fields, "meta")), frozenset(span.trace for span in spans))


def _pages(meta: dict[str, Any], traces: frozenset[int]) -> Iterator[Page]:
    """Version 3 of the API numbers its pages, and version 4 has a cursor."""
    number, total = read_integer(meta.get("page")), read_integer(meta.get("totalPages", meta.get("total_pages")))
    if number is not None and total is not None:
        yield Page("Langfuse", str(number), str(number + 1) if number < total else None, traces)
        # No page leads to the first one, so an empty page stands before it.
        yield Page("Langfuse", None, "1", frozenset())
    else:
        yield Page("Langfuse", None, str(meta.get("cursor") or "") or None, traces)


def _span(given: _Observation) -> Span:
    metadata = _object(as_data(given.metadata) if isinstance(given.metadata, str) else given.metadata)
    original, resource, scope = (_take(metadata, key) for key in ("attributes", "resourceAttributes", "scope"))
    # Langfuse takes these out of a span's attributes. They go back under the names that its own SDK gives them.
    taken = {
        table.LANGFUSE_TYPE: given.type.lower(),
        message_shapes.LANGFUSE_INPUT: given.input,
        message_shapes.LANGFUSE_OUTPUT: given.output,
        **{table.LANGFUSE_METADATA + key: value for key, value in metadata.items()},
    }
    # A call that began just after the freeze must not seem older than it, so the freeze is cut like the spans' times.
    if (frozen_at := read_integer(original.get(REPLAY_FROZEN_AT))) is not None:
        original[REPLAY_FROZEN_AT] = frozen_at - frozen_at % 1_000_000
    start = parse_time(given.start_time)
    return Span(
        id_of(given.trace_id, 16),
        id_of(given.id, 8),
        id_of(given.parent_observation_id, 8) if given.parent_observation_id else None,
        given.name or "",
        str(scope.get("name") or ""),
        start,
        parse_time(given.end_time) if given.end_time else start if given.type == "EVENT" else None,
        given.level == "ERROR",
        {key: as_attribute(key, value) for key, value in (taken | original).items() if value is not None},
        **origin_of(resource)._replace(coarse=True)._asdict(),
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _take(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Remove one group of values from the metadata. Version 3 nests it, and version 4 puts its name before each key."""
    prefix = f"{name}."
    flat = {key.removeprefix(prefix): metadata.pop(key) for key in list(metadata) if key.startswith(prefix)}
    nested = metadata.pop(name, None)
    return _object(as_data(nested) if isinstance(nested, str) else nested) | flat


def id_of(text: str, size: int) -> int:
    """Ids that did not come from OpenTelemetry can be any text."""
    try:
        return read_id(text, size, "id")
    except TraceError:
        return int.from_bytes(blake2b(text.encode(), digest_size=size).digest(), "big")
