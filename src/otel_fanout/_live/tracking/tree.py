"""The tree of the spans that are alive. A manifest can be set on any open span, so it is kept before there is a run."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from opentelemetry import trace
from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ..._model.verdict import Finding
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
        "is_hooked",
        "is_read",
        "key",
        "open_span",
        "own_run",
        "parent",
        "registry",
        "run",
        "when_over",
    )

    key: sdk.SpanKey
    id: int
    """The id of the span's record. See `RunSpans`."""
    registry: RunRegistry
    """The registry of the processor that tracks the span."""
    attributes: sdk.AttributeDict | None
    """The span's attributes, or None once it is known to have ended."""
    parent: Node | None
    """The span above or, where that has ended, one further up."""
    run: Run | None
    """The nearest run above the span."""
    open_span: OpenSpan | None
    """What that run keeps of the span, while it is open."""
    own_run: Run | None
    """The run that the span is the parent of."""
    when_over: Callable[[], None] | None
    """Called once the span has ended or has been collected."""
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
        """Yield this node and those above it, and stop before the nearest parent of a run."""
        node: Node | None = self
        while node is not None and node.own_run is None:
            yield node
            node = node.parent


NODES: dict[sdk.SpanKey, Node] = {}
TWINS: dict[sdk.SpanKey, list[Node]] = {}
"""Living spans that share both their ids, oldest first. The SDK draws ids from `random`, which code may seed."""
_SAME_IDS = Finding(
    "trace_broken",
    None,
    "spans of different runs have the same trace id and span id; do not seed `random`, or give the provider an "
    "id_generator that does not use it",
)


def new_node(span: Span, key: sdk.SpanKey, attributes: sdk.AttributeDict, registry: RunRegistry) -> Node | None:
    """Put a starting span in the tree. Return None if it is there already, as when a processor was added twice."""
    node = Node(span, _collected)
    node.key, node.id, node.attributes, node.registry = key, key[1], attributes, registry
    node.parent = node.run = node.open_span = node.own_run = node.when_over = None
    node.is_hooked = node.is_read = node.awaits_role = False
    if (first := NODES.setdefault(key, node)) is node and not (TWINS and key in TWINS):
        return node
    if any(each is not node and each() is span for each in TWINS.get(key, [first])):
        node.attributes = None
        return None
    TWINS.setdefault(key, [first]).append(node)
    return node


def _collected(node: Node) -> None:
    """Called when a span is collected. That can happen anywhere, so this must take no lock.

    The collector may yet end the span, by closing a generator.
    """
    if node.attributes is not None:
        node.attributes = None
        if node.own_run is not None:
            after_the_collection(partial(node.registry.abandon, node.own_run))
        if node.when_over is not None:
            after_the_collection(node.when_over)
    if NODES.get(node.key) is node:
        NODES.pop(node.key, None)
    if TWINS and (twins := TWINS.get(node.key)) is not None:
        with suppress(ValueError):
            twins.remove(node)
        if not twins:
            TWINS.pop(node.key, None)


def node_for(context: trace.SpanContext) -> Node | None:
    """Return the node of the living span that has this context."""
    key = sdk.key_of(context)
    if TWINS and (twins := TWINS.get(key)):
        return _among_twins(twins.copy(), context)
    return NODES.get(key)


def _among_twins(twins: list[Node], context: trace.SpanContext) -> Node | None:
    """A context that was passed on within the process is the very object that its span has."""
    for node in reversed(twins):
        if (span := node()) is not None and span.get_span_context() is context:
            return node
    # This context came through a carrier, so it may be that of any twin whose run goes on.
    runs = {run: node for node in twins if (run := node.own_run or node.run) is not None and run.conclusion is None}
    for run in runs if len(runs) > 1 else ():
        run.assembly.note(_SAME_IDS)
    return next(reversed(runs.values() or twins), None)


def node_of(span: trace.Span) -> Node | None:
    """Return the node of a span, of a proxy around one, or of a bare context."""
    return node_for(span.get_span_context())


def _after_fork() -> None:
    NODES.clear()
    TWINS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
