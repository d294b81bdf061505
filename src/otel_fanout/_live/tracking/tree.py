"""The tree of the spans that are alive. A manifest can be set on any open span, so it is kept before there is a run."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from functools import partial

from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ..offload import after_the_collection
from ..state.open_span import OpenSpan
from ..state.registry import RunRegistry
from ..state.run import Run


class Node(weakref.ref[Span]):
    """What is kept of one span. Call it for the span itself, which it does not keep alive. `new_node` makes one."""

    __slots__ = (
        "attributes",
        "awaits_role",
        "id",
        "is_entry",
        "is_hooked",
        "is_read",
        "open_span",
        "own_run",
        "parent",
        "registry",
        "run",
    )

    id: int
    registry: RunRegistry
    """Of the processor that follows it."""
    attributes: sdk.AttributeDict | None
    """Its attributes, until it is known to have ended."""
    parent: Node | None
    """The span above or, where that has ended, one further up."""
    run: Run | None
    """The nearest run above it."""
    open_span: OpenSpan | None
    """While it is an open span of that run."""
    own_run: Run | None
    """The run that it is the parent of."""
    is_entry: bool
    """Whether it is the span through which a run came into this worker."""
    is_hooked: bool
    """Whether its `end` has been replaced."""
    is_read: bool
    awaits_role: bool
    """Whether it may yet turn out to fit a `parent` selector."""

    def skip_ended(self) -> None:
        """Point past the spans above that have ended, or a chain of them would never be freed."""
        while (upper := self.parent) is not None and upper.attributes is None and upper.own_run is None:
            self.parent = upper.parent

    def up_to_a_run(self) -> Iterator[Node]:
        """Itself and the spans above, up to but without the nearest parent of a run."""
        node: Node | None = self
        while node is not None and node.own_run is None:
            yield node
            node = node.parent


NODES: dict[int, Node] = {}


def new_node(span: Span, id: int, values: sdk.AttributeDict, registry: RunRegistry) -> Node:
    node = Node(span, _collected)
    node.id, node.attributes, node.registry = id, values, registry
    node.parent = node.run = node.open_span = node.own_run = None
    node.is_entry = node.is_hooked = node.is_read = node.awaits_role = False
    return node


def _collected(node: Node) -> None:
    """Called when a span is collected, which can be anywhere: it must take no lock.

    The collector may yet end the span, by closing a generator.
    """
    if node.attributes is not None:
        node.attributes = None
        if node.own_run is not None:
            after_the_collection(partial(node.registry.abandon, node.own_run))
        if node.is_entry:
            after_the_collection(partial(leave, node))
    if NODES.get(node.id) is node:
        NODES.pop(node.id, None)


def leave(entry: Node) -> None:
    """The span through which a run came into this worker is over."""
    if entry.run is not None and entry.registry.workers is not None:
        entry.run.spans.release()
        entry.registry.workers.serving.pop(entry.run, None)


def node_of(span: trace.Span) -> Node | None:
    """Also for a proxy around the span, or a bare context."""
    return NODES.get(span.get_span_context().span_id)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=NODES.clear)
