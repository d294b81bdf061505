"""Makes a span the parent of a run."""

from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ... import attributes as wire
from ..._background import native
from ..._faults import log_fault
from ..._ids import new_run_id
from ..._model.manifest import FrozenManifest
from ..._model.verdict import Finding
from ..._runs.assembly import Assembly
from ..loops import running_loop
from ..state.open_span import OpenSpan
from ..state.run import Run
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
) -> Run:
    """Without a `manifest`, the span's attribute names one. Without `begin`, the caller begins the run."""
    registry, values = node.registry, sdk.attributes_of(span)
    for processor in sdk.processors_of(span):
        if (other := getattr(processor, "_registry", None)) is not None and other is not registry:
            registry.absorb(other)
    try:
        manifest = manifest or registry.catalog.resolve(values.get(wire.MANIFEST))
    except Exception:
        manifest = log_fault("freezing a manifest")
    given_id = values.get(wire.RUN_ID)
    has_id = given_id is not None and given_id != ""
    manifests = [] if isinstance(manifest, Finding) else [manifest]
    assembly = Assembly(str(given_id) if has_id else new_run_id(), manifests, int(at) - registry.ledger.offset)
    parent = node.open_span or OpenSpan(span, node.id, None, values)
    run = Run(assembly, registry.ledger, parent, span.get_span_context())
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
        registry.begin(run, span, has_id=has_id)
    return run
