"""A span has started. It is tied to the run above it, and may become the parent of a run of its own."""

import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context, create_key, get_value
from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ..._dialects.reading import read_record
from ..._dialects.table import LATE_ROLE_SCOPES
from ..._faults import log_fault
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ...attributes import MANIFEST, REPLAY_SUPERSTEPS
from ..loops import running_loop
from ..state.lifecycle import Stage
from ..state.open_span import OpenSpan, scope_of
from ..state.registry import RUN_OF_SPAN, RunRegistry
from ..state.run import Run
from ..workers.sharing import TRACE_STATE_KEY
from .freezing import freeze
from .span_end import hook_end
from .tree import NODES, Node, new_node

START_HOOKS: dict[str, Callable[[trace.Span], None]] = {}
"""By instrumentation scope: called with each span of a run as it starts, perhaps on a pool's thread."""
SUPERSTEPS: ContextVar[tuple[str, ...]] = ContextVar("otel_fanout_supersteps", default=())
"""The tasks of graphs that the code runs in, outermost first, each as `superstep/task`."""
HANDOVER = create_key("fanout-handover")
_LEVELS = range(64)
"""How many spans above a new one are searched for a manifest that was set late."""


class Handover(NamedTuple):
    """What `fan_out` puts in the context with which it starts a parent."""

    manifest: FrozenManifest | None
    """So that it is neither parsed again nor cut by a length limit."""
    begins_itself: bool
    """Whether `fan_out` will call `RunRegistry.begin`, off the event loop."""


def follow(registry: RunRegistry, span: Span, context: Context | None) -> None:
    """It runs for every span of the application. A fault makes the span's run `uncertain`."""
    run = None
    try:
        own, parent, values = sdk.identify(span)
        node = new_node(span, own.span_id, values, registry)
        if NODES.setdefault(node.id, node) is not node and _is_followed(node, span, context):
            return
        if parent is None:
            run, parent = _linked_run(node, span) if sdk.has_links(span) else (None, None)
        elif (above := NODES.get(parent.span_id)) is None:
            run = _distant_run(node, parent)
        else:
            node.parent = above
            run = above.own_run or run_above(above, span)
        if (handled := sys.exc_info()[1]) is not None or run is not None:
            hook_end(node, span, handled)
        if run is not None and parent is not None:
            _join(node, run, span, parent.span_id, values)
        if MANIFEST in values or (registry.catalog.parents and registry.catalog.may_select(span.name, values)):
            _consider_as_parent(node, span, context)
        if registry.catalog.parents and node.own_run is None and scope_of(span) in LATE_ROLE_SCOPES:
            _await_role(node, span)
        if (
            START_HOOKS
            and (run or node.own_run)
            and registry.integrations
            and (hook := START_HOOKS.get(scope_of(span)))
        ):
            hook(span)
    except Exception:
        finding = log_fault("following a span's start")
        if run is not None:
            run.assembly.note(finding)


def _is_followed(node: Node, span: Span, context: Context | None) -> bool:
    """The span's id is held by an older span or, if this returns True, by this one for another processor."""
    known = NODES.get(node.id)
    if known is None or known() is not span:
        NODES[node.id] = node
        return False
    node.attributes = None
    if known.registry.absorb(node.registry) and known.own_run is None:
        _consider_as_parent(known, span, context)
    return True


def run_above(above: Node, starting: Span | None = None) -> Run | None:
    """The nearest run at or above a node. A manifest that was set after its span had started is frozen here."""
    if above.awaits_role:
        _reconsider(above)
    node = above
    for _ in _LEVELS:
        if node.own_run is not None:
            return node.own_run
        if (values := node.attributes) is None:
            node.skip_ended()
        elif MANIFEST in values and (parent := node()) is not None:
            hook_end(node, parent)
            return freeze(node, parent, None, (starting and starting.start_time) or time.time_ns())
        if node.parent is None:
            break
        node = node.parent
    return above.run


def remote_run(registry: RunRegistry, parent: trace.SpanContext) -> Run | None:
    """The run that a context belongs to whose span is gone, or in another process."""
    if (run := RUN_OF_SPAN.get(parent.span_id)) is not None or registry.workers is None:
        return run
    mark = parent.trace_state.get(TRACE_STATE_KEY) if parent.trace_state else None
    return registry.workers.enter(mark) if mark else None


def _distant_run(node: Node, parent: trace.SpanContext) -> Run | None:
    run = remote_run(node.registry, parent)
    if run is not None and run.parent is None and node.registry.workers is not None:
        node.is_entry, node.registry.workers.serving[run] = True, None
    return run


def _linked_run(node: Node, span: Span) -> tuple[Run | None, trace.SpanContext | None]:
    """A span without a parent that links to spans of one run belongs to that run, below the first of them."""
    targets: dict[object, tuple[Run | None, trace.SpanContext]] = {}
    for context in (link.context for link in span.links):
        above = NODES.get(context.span_id)
        run = run_above(above, span) if above is not None else RUN_OF_SPAN.get(context.span_id)
        mark = context.trace_state.get(TRACE_STATE_KEY) if context.trace_state and node.registry.workers else None
        if run is not None or mark:
            targets.setdefault(mark.partition(".")[0] if mark else run and run.id, (run, context))
    if len(targets) != 1:
        return None, None
    ((run, context),) = targets.values()
    return run or _distant_run(node, context), context


def _join(node: Node, run: Run, span: Span, parent_id: int, values: sdk.AttributeDict) -> None:
    node.run = run
    if run.stage is Stage.FREEZING and running_loop() is None:
        run.await_freeze()
    if run.collects(span):
        node.open_span = run.spans.admit(span, node.id, parent_id, values)
        if (supersteps := SUPERSTEPS.get()) and node.open_span is not None and _may_have_join(run):
            node.open_span.write({REPLAY_SUPERSTEPS: supersteps})
        if run in node.registry.open or run.id in node.registry.suspended:
            RUN_OF_SPAN[node.id] = run


def _may_have_join(run: Run) -> bool:
    manifest = run.assembly.manifest
    return manifest is None or manifest.join is not None  # a worker may not have the manifest yet


def _consider_as_parent(node: Node, span: Span, context: Context | None) -> None:
    """Make the span a parent if it has a manifest, or fits a `parent` selector."""
    catalog, handover = node.registry.catalog, get_value(HANDOVER, context) if context else None
    manifest, begin = None, True
    if MANIFEST not in sdk.attributes_of(span):
        record = peek(node, catalog.parents.attribute_keys) if catalog.parents else None
        between: Iterator[SpanRecord] = filter(None, map(peek, node.parent.up_to_a_run() if node.parent else ()))
        outer = node.run and node.run.assembly.manifest
        enclosing = None if node.run is None else outer.name if outer else ""
        if record is None or (manifest := catalog.select(record, enclosing, between)) is None:
            return
    elif isinstance(handover, Handover):
        manifest, begin = handover.manifest, not handover.begins_itself
    hook_end(node, span)
    freeze(node, span, manifest, span.start_time or 0, begin=begin)


def _await_role(node: Node, span: Span) -> None:
    """The span says only after its start that it is an agent. Look again at its first child, or else at its end."""
    node.awaits_role = True
    hook_end(node, span)
    read_and_end = span.end

    def end(end_time: int | None = None) -> None:
        if node.awaits_role:
            _reconsider(node)
        read_and_end(end_time)

    sdk.replace_end(span, end)


def _reconsider(node: Node) -> None:
    try:
        if (span := node()) is not None and node.attributes is not None and MANIFEST not in node.attributes:
            _consider_as_parent(node, span, None)
    except Exception:
        log_fault("selecting a parent")
    node.awaits_role = False


def peek(node: Node, wanted: frozenset[str] = frozenset()) -> SpanRecord | None:
    if (span := node()) is None or node.attributes is None:
        return None
    running = OpenSpan(span, node.id, None, node.attributes).as_running()
    return read_record(running, wanted) if running else None
