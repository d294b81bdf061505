"""What runs for every span of the application. Even one more call here shows in the benchmarks."""

from __future__ import annotations

from types import MethodType
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor

from ...attributes import MANIFEST
from ..faults import log_fault
from ..parents import Parents
from ..run import Run
from ..tree import NODES, Node, forget
from .reading import exception_in_flight, note_orphan, read_and_end

_LEVELS = (None,) * 64
"""The open spans above a new one that are searched for a manifest that was set late."""
_HAS_ON_ENDING = hasattr(SpanProcessor, "_on_ending")


class Hooks(SpanProcessor):
    """Ties each span to its run as it starts, and has it read just before it ends."""

    _parents: Parents

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        run = None
        try:
            node = Node(span, forget)
            node.id = id = span._context[1]
            node.owner = parents = self._parents
            node.store = store = span._attributes
            node.run = node.heads = node.above = None
            node.shadowed = False
            if NODES.setdefault(id, node) is not node and not parents.take_id(node, span, parent_context):
                return
            if (parent := span._parent) is not None:
                above = node.above = NODES.get(above_id := parent[1])
                if above is None:
                    run = parents.remote_run(parent, node)
                elif (run := above.heads) is None:
                    run = run_above(above, span._start_time)
            handled = exception_in_flight()
            if run is not None or handled is not None or not _HAS_ON_ENDING:
                node.shadowed = True
                span.end = MethodType(read_and_end, (node, span, span.end, handled))
                if run is not None and (run.accepting or run.accepts_after_all()):
                    node.above_id, scope = above_id, span._instrumentation_scope
                    run.admit(node, span, scope._name if scope is not None else "")
            catalog = parents.runs.catalog
            if MANIFEST in store._dict or (
                catalog.parents
                and (span._name in catalog.parent_names or not catalog.parent_keys.isdisjoint(store._dict))
            ):
                parents.consider(node, span, parent_context)
        except Exception:
            finding = log_fault("following a span's start")
            if run is not None:
                run.note(finding)

    def _on_ending(self, span: Any) -> None:
        # A manifest that comes this late is on a span that was not shadowed.
        if MANIFEST in span._attributes._dict:
            catch_up(span)

    def on_end(self, span: Any) -> None:
        if MANIFEST in span._attributes._dict:
            catch_up(span)
        elif span._parent is None and self._parents.runs.open:
            note_orphan(self._parents.runs, span)


def catch_up(span: Any) -> None:
    """Read a span that has ended without passing through `read_and_end`."""
    node = NODES.get(span._context[1])
    if node is not None and node.store is span._attributes:
        read_and_end((node, node() or span, lambda end: None, None), span._end_time)


def run_above(above: Node, now: int) -> Run | None:
    """The nearest run. A manifest that was set after its span had started is frozen here."""
    node = above
    for _ in _LEVELS:
        if node.heads is not None:
            return node.heads
        store = node.store
        if store is not None and MANIFEST in store._dict and (parent := node()) is not None:
            return node.owner.freeze(node, parent, None, now)
        upper = node.above
        # Spans that have ended are skipped for good, or a chain of them would never be freed.
        while upper is not None and upper.store is None and upper.heads is None:
            upper = node.above = upper.above
        if upper is None:
            break
        node = upper
    return above.run


def shadow(node: Node, span: Any) -> None:
    """Put `read_and_end` in the place of the span's `end`.

    `on_end` gets a copy that cannot be written to, too late for an exporter that was added earlier, and perhaps on
    another thread. `_on_ending` is missing from older SDKs, and processors that wrap others do not pass it on. Taking
    the place of the span's `_span_processor` would be cheaper, but other libraries replace and wrap that.
    """
    if not getattr(node, "shadowed", True):
        node.shadowed = True
        span.end = MethodType(read_and_end, (node, span, span.end, None))
