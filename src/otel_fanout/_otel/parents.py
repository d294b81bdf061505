"""Decides which spans are parents, for one processor and any other on its provider."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry.context import Context, create_key, get_value
from opentelemetry.sdk.trace import Span
from opentelemetry.trace import SpanContext

from .._model.manifest import FrozenManifest
from .._model.verdict import Finding
from .._runs.catalog import Catalog
from ..attributes import MANIFEST
from . import sdk
from .run import NOTHING, Run
from .runs import Runs
from .sharing import TRACE_STATE_KEY
from .tree import NODES, Node, peek

MANIFEST_IN_CONTEXT = create_key("fanout-manifest")
"""How `fan_out` hands over a Manifest without its being parsed again, or cut by a length limit."""


class Parents:
    def __init__(self, runs: Runs, shadow: Callable[[Node, Span], None], catch_up: Callable[[Span], None]) -> None:
        self.runs, self._shadow, self.catch_up = runs, shadow, catch_up
        self._met: weakref.WeakSet[Parents] = weakref.WeakSet([self])
        self._peers: tuple[object, ...] = ()

    def consider(self, node: Node, span: Span, context: Context | None) -> None:
        """Make the span a parent if it has a manifest, or fits a `parent` selector."""
        manifest: Any = None
        if MANIFEST in sdk.attributes_of(span):
            manifest = get_value(MANIFEST_IN_CONTEXT, context) if context else None
        else:
            catalog, outer = self.runs.catalog, node.run
            step = peek(node, catalog.parents.attribute_keys) if catalog.parents else None
            above = node.above.ancestry() if node.above else ()
            between = (each for upper in above if (each := peek(upper, NOTHING)))
            enclosing = outer.manifest.name if outer and outer.manifest else None
            if step is None or (manifest := catalog.select(step, enclosing, between)) is None:
                return
        self.freeze(node, span, manifest, span.start_time or 0)

    def freeze(
        self, node: Node, span: Span, manifest: FrozenManifest | Finding | None, at: int, refusal: Finding | None = None
    ) -> Run:
        if (peers := sdk.processors_of(span)) is not self._peers:
            self._peers = peers
            for peer in peers:
                if isinstance(other := getattr(peer, "_parents", None), Parents):
                    self._meet(other)
        self._shadow(node, span)
        run = self.runs.freeze(node, span, manifest, at, refusal)
        # A parent that resumes a run from within that run's own context is no step of it.
        if node.run is not None and node.run.id == run.id:
            node.run.dismiss(node)
        return run

    def remote_run(self, parent: SpanContext, node: Node | None) -> Run | None:
        """The run of another process that a context belongs to."""
        workers = self.runs.workers
        mark = parent.trace_state.get(TRACE_STATE_KEY) if workers and parent.trace_state else None
        return workers.enter(self.runs, mark, node) if mark and workers else None

    def take_id(self, node: Node, span: Span, context: Context | None) -> bool:
        """The span's id is held by an older span or, if this returns False, by this one for another processor."""
        known = NODES.get(node.id)
        if known is None or known() is not span:
            NODES[node.id] = node
            return True
        node.store = None
        if known.owner._meet(self) and known.heads is None:
            known.owner.consider(known, span, context)
        return False

    def _meet(self, other: Parents) -> bool:
        """Do the work of a second processor too, so that nothing is done twice. False if that is settled already."""
        if other in self._met:
            return False
        self._met.add(other)
        mine, theirs = self.runs, other.runs
        mine.catalog = Catalog([*mine.catalog.manifests, *theirs.catalog.manifests])
        mine.reporter = mine.reporter.joined_with(theirs.reporter)
        mine.reporter.observe(mine)
        if theirs.ledger.shared and not mine.ledger.shared:
            mine.ledger, mine.workers = theirs.ledger, theirs.workers
        return True
