"""Makes a span the parent of a run."""

from opentelemetry.sdk.trace import Span

from ... import attributes as wire
from ..._background import native
from ..._faults import log_fault
from ..._model.manifest import FrozenManifest
from ..._model.verdict import Finding
from ..._runs.assembly import Assembly
from .. import sdk
from ..ids import new_run_id
from ..state.run import Run
from .open_span import OpenSpan
from .stalls import running_loop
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
    """Without a `manifest`, the span's attribute names one. Without `begin`, the caller will call `Runs.begin`."""
    runs, values = node.runs, sdk.attributes_of(span)
    for processor in sdk.processors_of(span):
        if (other := getattr(processor, "_fanout_runs", None)) is not None and other is not runs:
            runs.absorb(other)
    try:
        manifest = manifest or runs.catalog.resolve(values.get(wire.MANIFEST))
    except Exception:
        manifest = log_fault("freezing a manifest")
    given_id = values.get(wire.RUN_ID)
    has_id = given_id is not None and given_id != ""
    manifests = [] if isinstance(manifest, Finding) else [manifest]
    assembly = Assembly(str(given_id) if has_id else new_run_id(), manifests, int(at) - runs.ledger.offset)
    parent = node.member or OpenSpan(span, node.id, None, values)
    run = Run(assembly, runs.ledger, parent, span.get_span_context())
    # Two threads may start the first spans after a late manifest together.
    with _lock:
        if node.root_of is not None:
            return node.root_of
        node.root_of = run
    parent.become_parent()
    if node.run is not None and node.run.id == run.id:
        # A parent that resumes a run from within that run's own context is no span of it.
        node.run.members.forget(node.id)
        node.member = None
    if refusal := manifest if isinstance(manifest, Finding) else refusal:
        run.refuse(refusal)
    if (loop := running_loop()) is not None:
        run.members.loops.watch(loop)
    if begin:
        runs.begin(run, span, has_id=has_id)
    return run
