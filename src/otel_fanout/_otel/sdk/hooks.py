"""What runs for every span of the application. Even one more call here shows in the benchmarks."""

from __future__ import annotations

from types import MethodType
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor

from ..._faults import log_fault
from ...attributes import MANIFEST
from ..parents import Parents
from ..run import Run
from ..tree import NODES, Node, forget
from .reading import exception_in_flight, note_orphan, read_and_end

_LEVELS = (None,) * 64
"""The spans above a new one that are searched for a manifest that was set late."""
_HAS_ON_ENDING = hasattr(SpanProcessor, "_on_ending")
# Python 3.11 binds the method of an imported name anew for each call.
_enter, _find = NODES.setdefault, NODES.get


class Hooks(SpanProcessor):
    """Ties each span to its run as it starts, and has it read just before it ends."""

    _parents: Parents
    _preceded: Any = None

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        run = None
        try:
            node = Node(span, forget)
            node.id = id = span._context[1]
            node.owner = parents = self._parents
            node.store = span._attributes
            node.run = node.heads = node.above = None
            node.shadowed = False
            if _enter(id, node) is not node and not parents.take_id(node, span, parent_context):
                return
            if (parent := span._parent) is not None:
                above = node.above = _find(above_id := parent[1])
                if above is None:
                    run = parents.remote_run(parent, node)
                elif (run := above.heads) is None:
                    run = run_above(above, span._start_time)
            if (handled := exception_in_flight()) is not None or run is not None:
                node.shadowed = True
                span.end = MethodType(read_and_end, (node, span, span.end, handled))
                if run is not None and (run.accepting or run.accepts_after_all()):
                    node.above_id, scope = above_id, span._instrumentation_scope
                    run.admit(node, span, scope._name if scope is not None else "")
            catalog, values = parents.runs.catalog, span._attributes._dict
            if MANIFEST in values or (
                catalog.parents is not None
                and (span._name in catalog.parent_names or (values and not catalog.parent_keys.isdisjoint(values)))
            ):
                parents.consider(node, span, parent_context)
            if not _HAS_ON_ENDING and span._span_processor is not self._preceded:
                self._preceded = span._span_processor
                _precede(self._preceded)
        except Exception:
            finding = log_fault("following a span's start")
            if run is not None:
                run.note(finding)

    def _on_ending(self, span: Any) -> None:
        # A manifest that comes this late is on a span that was not shadowed.
        if MANIFEST in span._attributes._dict:
            catch_up(span)

    def on_end(self, span: Any) -> None:
        try:
            if MANIFEST in span._attributes._dict:
                catch_up(span)
            elif span._parent is None and self._parents.runs.open:
                note_orphan(self._parents.runs, span)
        except AttributeError:
            pass  # a processor in front of this one has passed on a copy of its own


def _precede(processors: Any) -> None:
    """Stand in for `_on_ending` where the SDK lacks it, by coming before all of a provider's `on_end`."""
    own = vars(processors).get("on_end")
    if getattr(own, "__module__", None) == __name__:
        return

    def on_end(span: Any) -> None:
        # Another library may pass on a copy of its own.
        if type(span._attributes) is BoundedAttributes and MANIFEST in span._attributes._dict:
            catch_up(span)
        if own is None:
            type(processors).on_end(processors, span)
        else:
            own(span)

    processors.on_end = on_end


def catch_up(span: Any) -> None:
    """Read a span that has ended without passing through `read_and_end`."""
    node = _find(span._context[1])
    if node is not None and node.store is span._attributes:
        read_and_end((node, node() or span, lambda end: None, None), span._end_time)


def run_above(above: Node, now: int) -> Run | None:
    """The nearest run. A manifest that was set after its span had started is frozen here."""
    node = above
    for _ in _LEVELS:
        if node.heads is not None:
            return node.heads
        if (store := node.store) is None:
            node.skip_ended()
        elif MANIFEST in store._dict and (parent := node()) is not None:
            return node.owner.freeze(node, parent, None, now)
        if (upper := node.above) is None:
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
