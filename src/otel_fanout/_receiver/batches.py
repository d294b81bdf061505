"""What one request brings for one trace, in the form in which the ledger keeps it."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from .._ledger.verdicts import trace_key
from .._model.span import Span
from .._model.text import to_json
from .._runs.membership import run_keys_in
from .losses import Loss

POLLED = "polled"
"""The sender of spans that were fetched from a backend. They have settled there, and no downtime can cost any."""


class Batch(msgspec.Struct, gc=False, omit_defaults=True):
    """It is stored as JSON and may be read after an upgrade, so a new field, here or in `Span`, needs a default."""

    sender: str = ""
    spans: list[Span] = []
    """The spans, without their content."""
    logs: list[Span] = []
    """Stand-ins for spans, which hold only what log events add to them."""
    losses: list[Loss] = []


decode_batch = msgspec.json.Decoder(Batch).decode


class EncodedBatch(NamedTuple):
    trace: str
    body: str
    latest_start: int
    has_parent: bool
    """Whether one of its spans may be a run's parent. Until one has come, there is nothing to judge."""
    ties: frozenset[str]
    is_polled: bool


def encode_batch(
    trace: int, batch: Batch, *, has_parent: bool = False, ties: frozenset[str] = frozenset()
) -> EncodedBatch:
    latest_start = max([0, *[span.start for span in batch.spans], *[loss.latest_start for loss in batch.losses]])
    body = to_json(batch).decode()
    return EncodedBatch(trace_key(trace), body, latest_start, has_parent or bool(ties), ties, batch.sender == POLLED)


def ties_of(spans: Iterable[Span]) -> frozenset[str]:
    """Return the traces that the spans link to, and their run ids. Traces that share one are judged together."""
    ties: list[str] = []
    for span in spans:
        if span.links:
            ties += (trace_key(trace) for trace, _ in span.links if trace)
        for key in run_keys_in(span.attributes):
            ties.append(f"run:{key}")
    return frozenset(ties)
