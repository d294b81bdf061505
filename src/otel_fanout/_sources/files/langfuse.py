"""What Langfuse's page downloads, `{"trace": ..., "observations": [...]}`, and what its API gives of the same."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import msgspec

from ..._dialects import shapes, table
from ..._dialects.payloads import as_data
from ..._dialects.resources import origin_of
from ..._model.span import Span
from ..._model.text import parse_time
from ..._model.values import read_integer
from ...attributes import REPLAY_FROZEN_AT
from ..traces import TraceError, read_id
from .documents import at, listed_in


class _Observation(msgspec.Struct, rename="camel"):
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


_decode_observation = msgspec.json.Decoder(_Observation).decode


def read(content: bytes) -> Iterator[Span]:
    for number, raw in enumerate(listed_in(content, "observations", "data"), 1):
        with at(f"observation {number} of the file"):
            span = _span(_decode_observation(raw))
        yield span


def _span(given: _Observation) -> Span:
    metadata = _object(as_data(given.metadata) if isinstance(given.metadata, str) else given.metadata)
    original, resource, scope = (
        _object(metadata.pop(key, None)) for key in ("attributes", "resourceAttributes", "scope")
    )
    # Langfuse takes these out of a span's attributes. They go back under the names that its own SDK gives them.
    taken = {
        table.LANGFUSE_TYPE: given.type.lower(),
        shapes.LANGFUSE_INPUT: given.input,
        shapes.LANGFUSE_OUTPUT: given.output,
        **{table.LANGFUSE_METADATA + key: value for key, value in metadata.items()},
    }
    # A call that began just after the freeze must not seem older than it, so the freeze is cut like the spans' times.
    if (frozen_at := read_integer(original.get(REPLAY_FROZEN_AT))) is not None:
        original[REPLAY_FROZEN_AT] = frozen_at - frozen_at % 1_000_000
    start = parse_time(given.start_time)
    return Span(
        _id(given.trace_id, 16),
        _id(given.id, 8),
        _id(given.parent_observation_id, 8) if given.parent_observation_id else None,
        given.name or "",
        str(scope.get("name") or ""),
        start,
        parse_time(given.end_time) if given.end_time else start if given.type == "EVENT" else None,
        given.level == "ERROR",
        {key: _attribute(key, value) for key, value in (taken | original).items() if value is not None},
        **origin_of(resource)._replace(coarse=True)._asdict(),
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _attribute(key: str, value: object) -> object:
    """Langfuse decodes the texts that are JSON, such as an inline manifest."""
    if isinstance(value, list) and key.startswith("fanout."):
        return [_attribute("", each) for each in value]
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value


def _id(text: str, size: int) -> int:
    """Ids that did not come from OpenTelemetry can be any text."""
    try:
        return read_id(text, size, "id")
    except TraceError:
        return int.from_bytes(blake2b(text.encode(), digest_size=size).digest(), "big")
