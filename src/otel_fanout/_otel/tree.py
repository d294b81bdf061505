"""The tree of spans, as far as they are alive. Outside a run it keeps none of them from being collected."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from .._dialects.reading import read_record
from .._model.record import SpanRecord
from .._model.span import Span as Raw
from . import sdk

if TYPE_CHECKING:
    from .parents import Parents
    from .run import Run
    from .stalls import Heartbeat


def read_step(id, above, name, scope, start, end, failed, values, wanted, host=None):
    return read_record(Raw(0, id, above, str(name), scope, int(start), end and int(end), failed, values, host), wanted)


class Node(weakref.ref[Span]):
    """What is kept of one span. Call it for the span itself.

    There is no `__init__`, which would double the cost of a span outside any run. `Hooks.on_start` sets
    the first group of fields; only the steps of a run have the second.
    """

    __slots__ = (
        "above",
        "above_id",
        "heads",
        "heartbeat",
        "held",
        "id",
        "kept",
        "owner",
        "run",
        "shadowed",
        "stalled",
        "store",
    )

    id: int
    owner: Parents
    above: Node | None
    """The span above or, where that has ended, one further up."""
    store: sdk.Store | None
    """None once the span has ended."""
    run: Run | None
    """The run that it is a step of."""
    heads: Run | None
    """The run that it is the parent of."""
    shadowed: bool
    """Whether its `end` has been replaced. Reading the span deletes this; a deletion is atomic, so one thread wins."""

    above_id: int
    held: Span | None
    """The span, while it and its run's parent are open: one that is abandoned still runs."""
    heartbeat: Heartbeat | None
    stalled: int
    kept: sdk.Values | None
    """What the helpers wrote. It is written again at the end, as older SDKs evict attributes."""

    # A weak reference compares by its span, and cannot be hashed once that is gone.
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def skip_ended(self) -> None:
        """Point past the spans above that have ended, or a chain of them would never be freed."""
        while (upper := self.above) is not None and upper.store is None and upper.heads is None:
            self.above = upper.above

    def ancestry(self) -> Iterator[Node]:
        """Itself and the spans above, up to but without the nearest parent of a run."""
        node: Node | None = self
        while node is not None and node.heads is None:
            yield node
            node = node.above


NODES: dict[int, Node] = {}
"""By id: the spans that are alive, and the others of runs that go on, whose context may yet arrive in a carrier."""


def forget(node: Node) -> None:
    """Called when a span is collected, which can be anywhere: it must take no lock."""
    run = node.heads or node.run
    if run is not None:
        if node.store is not None:
            _abandoned(node)
        if run.remembers:
            return
        # An outer run must not keep the inner one. A span that has not been read may yet be ended by the collector.
        if node.heads is not None and not hasattr(node, "shadowed"):
            node.heads = None
    node.store = None
    if (holder := NODES.pop(node.id, node)) is not node:
        NODES[node.id] = holder


def _abandoned(node: Node) -> None:
    node.store = None
    if node.heads is not None:
        node.heads.lose_parent()
    if node.run is not None and node.run.entry is node:
        node.run.lose_parent()


def node_of(span: trace.Span) -> Node | None:
    """Also for a proxy around the span, or a bare context."""
    return NODES.get(span.get_span_context().span_id)


def peek(node: Node, wanted: frozenset[str]) -> SpanRecord | None:
    """The step of a span that has not ended, as it stands."""
    span, store = node(), node.store
    if store is None or span is None:
        return None
    above, name, scope, start = sdk.describe(span)
    step = read_step(node.id, above, name, scope, start, None, False, sdk.values_of(store).copy(), wanted)
    step.merged = None
    if node.heads is not None:
        step.inner = False
    return step


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=NODES.clear)
