"""The SDK's hooks, and the list of the processors that are at work."""

import weakref
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan

from ... import _sdk as sdk
from ..._faults import log_fault
from ..._runs.membership import CALL_KEYS
from ...attributes import MANIFEST
from ..state.registry import RunRegistry
from . import auto_runs, span_end
from .lost_context import note_root_span
from .span_start import track_start
from .tree import node_for


class SpanTracker(sdk.EndingProcessor):
    """Ties each span to its run as it starts, and has it read just before it ends."""

    watched = MANIFEST

    def __init__(self, registry: RunRegistry) -> None:
        self._registry = registry
        if sdk.is_supported():
            TRACKERS[id(self)] = self
        else:
            self.switch_off()

    def on_start(self, span: Any, parent_context: Context | None = None) -> None:
        track_start(self._registry, span, parent_context)
        if not self.has_hook:
            self.ensure_hook(span)

    def before_export(self, span: ReadableSpan) -> None:
        """A manifest that comes this late may be on a span whose `end` was not replaced."""
        node = node_for(span.context)
        if node is not None and node.attributes is sdk.attributes_of(span) and (sdk_span := node()) is not None:
            span_end.read(node, sdk_span, span.end_time or 0, None)

    def _read_unannounced_call(self, span: ReadableSpan) -> None:
        """Under `auto`, a span that was in no run may have said only after its start that it is a call."""
        node = node_for(span.context)
        if node is not None and not node.is_read and node.run is None and node.own_run is None:
            auto_runs.give_a_run(node)
            self.before_export(span)

    def on_end(self, span: ReadableSpan) -> None:
        try:
            _, parent, attributes = sdk.identify(span)
            if MANIFEST in attributes:
                self.before_export(span)
                return
            if self._registry.catalog.auto and not CALL_KEYS.isdisjoint(attributes):
                self._read_unannounced_call(span)
            if parent is None and self._registry.is_busy():
                note_root_span(self._registry, span)
        except AttributeError:
            pass  # A processor in front of this one has passed on a copy of its own.
        except Exception:
            log_fault("reading a span")


TRACKERS: weakref.WeakValueDictionary[int, SpanTracker] = weakref.WeakValueDictionary()
"""The trackers that are at work, oldest first."""


def trackers() -> list[SpanTracker]:
    return [tracker for reference in TRACKERS.valuerefs() if (tracker := reference()) is not None]


def all_registries() -> list[RunRegistry]:
    return [tracker._registry for tracker in trackers()]
