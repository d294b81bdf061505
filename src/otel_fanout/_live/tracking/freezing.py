"""Makes a span the parent of a run."""

import threading

from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ... import attributes as wire
from ..._background import native
from ..._faults import log_fault
from ..._ids import new_run_id
from ..._model.manifest import FrozenManifest
from ..._model.verdict import Finding
from ..._runs.assembly import Assembly
from ..._runs.membership import run_id_in
from ..loops import running_loop
from ..state.open_span import OpenSpan
from ..state.run import LateFreeze, Run
from .tree import Node

_lock = native.RLock()


def freeze(
    node: Node,
    span: Span,
    manifest: FrozenManifest | Finding | None,
    at: int,
    *,
    refusal: Finding | None = None,
    begin: bool = True,
    is_late: bool = False,
) -> Run:
    """Make the span the parent of a run that begins at the time `at`.

    Args:
        manifest: Default: the one that the span's attribute names.
        refusal: Why the run cannot be judged, if that is known already.
        begin: If false, the caller will call `RunRegistry.begin` itself.
        is_late: Whether it is the start of a span below this one that has brought the manifest to light.
    """
    registry, attributes = node.registry, sdk.attributes_of(span)
    try:
        manifest = manifest or registry.catalog.resolve(attributes.get(wire.MANIFEST))
    except Exception:
        manifest = log_fault("freezing a manifest")
    given_id = run_id_in(attributes)
    manifests = [] if isinstance(manifest, Finding) else [manifest]
    assembly = Assembly(given_id or new_run_id(), manifests, int(at) - registry.ledger.offset)
    parent = node.open_span or OpenSpan(span, node.id, None, attributes)
    run = registry.processes.run_class(assembly, registry.ledger, parent, span.get_span_context())
    run.spans.keys[node.id] = node.key
    if is_late:
        run.late_freeze = LateFreeze(int(at), threading.get_ident())
    # Two threads may start the first spans after a late manifest together.
    with _lock:
        if node.own_run is not None:
            return node.own_run
        node.own_run = run
    parent.become_parent()
    if node.run is not None and node.run.id == run.id:
        # A parent that resumes a run from within that run's own context is no span of it.
        node.run.spans.forget(node.id)
        node.open_span = None
    if refusal := manifest if isinstance(manifest, Finding) else refusal:
        run.refuse(refusal)
    if (loop := running_loop()) is not None:
        run.spans.loops.watch(loop)
    if begin:
        registry.begin(run, span, has_id=given_id is not None)
    return run


def count_from_late_freeze(freeze: LateFreeze, member: OpenSpan, start: int) -> None:
    """Let a span count that started just before the span which froze the run, but was slower to reach the processor."""
    if start < freeze.at and threading.get_ident() != freeze.thread:
        member.counts_from = freeze.at
        with _lock:
            freeze.head_start = max(freeze.head_start, freeze.at - start)
