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
from ..state.lifecycle import Stage
from ..state.open_span import OpenSpan, scope_of
from ..state.registry import RUN_OF_SPAN, RunRegistry
from ..state.run import Run
from .freezing import count_from_late_freeze, freeze
from .span_end import hook_end
from .tree import Node, new_node, node_for

START_HOOKS: dict[str, Callable[[trace.Span], None]] = {}
"""For an instrumentation scope, a function that gets each span of a run as it starts, perhaps on a pool's thread."""
SUPERSTEPS: ContextVar[tuple[str, ...]] = ContextVar("otel_fanout_supersteps", default=())
"""The tasks of graphs that the code runs in, outermost first, each as `superstep/task`."""
HANDOVER = create_key("fanout-handover")
_LEVELS = range(64)
"""How many spans above a new one are searched for a manifest that was set late."""


class Handover(NamedTuple):
    """What `fan_out` puts in the context with which it starts a parent."""

    manifest: FrozenManifest | None
    """Handing it over keeps it from being parsed again, or cut by a length limit."""
    begins_itself: bool
    """Whether `fan_out` will call `RunRegistry.begin`, off the event loop."""


def track_start(registry: RunRegistry, span: Span, context: Context | None) -> None:
    """This runs for every span of the application. A fault makes the span's run `uncertain`."""
    run = None
    try:
        own, parent, attributes = sdk.identify(span)
        if (node := new_node(span, sdk.key_of(own), attributes, registry)) is None:
            return
        if parent is None:
            run, parent_id = _linked_run(node, span) if sdk.has_links(span) else (None, 0)
        elif (above := node_for(parent)) is None:
            run, parent_id = _run_of_absent_span(node, parent)
        else:
            node.parent = above
            run, parent_id = above.own_run or run_above(above, span), above.id
        if (handled := sys.exc_info()[1]) is not None or run is not None:
            hook_end(node, span, handled)
        if run is not None:
            _join(node, run, span, parent_id, attributes)
        if MANIFEST in attributes:
            _consider_as_parent(node, span, context)
        elif registry.catalog.parents:
            _try_selectors(node, span, attributes)
        if START_HOOKS and (run or node.own_run) and registry.integrations:
            _call_start_hook(span)
    except Exception:
        finding = log_fault("following a span's start")
        if run is not None:
            run.assembly.note(finding)


def _try_selectors(node: Node, span: Span, attributes: sdk.AttributeDict) -> None:
    if node.registry.catalog.may_select(span.name, attributes):
        _consider_as_parent(node, span, None)
    if node.own_run is None and scope_of(span) in LATE_ROLE_SCOPES:
        _await_role(node, span)


def _call_start_hook(span: Span) -> None:
    if (hook := START_HOOKS.get(scope_of(span))) is not None:
        hook(span)


def run_above(above: Node, starting: Span | None = None) -> Run | None:
    """Return the nearest run at or above a node. A manifest that was set after its span's start is frozen here."""
    if above.awaits_role:
        _reconsider(above)
    node = above
    for _ in _LEVELS:
        if node.own_run is not None:
            return node.own_run
        if (attributes := node.attributes) is None:
            node.skip_ended()
        elif MANIFEST in attributes and (parent := node()) is not None:
            hook_end(node, parent)
            return freeze(node, parent, None, (starting and starting.start_time) or time.time_ns(), is_late=True)
        if node.parent is None:
            break
        node = node.parent
    return above.run


def run_of_context(registry: RunRegistry, context: trace.SpanContext) -> Run | None:
    """Return the run of a span that is gone, or that is in another process."""
    return RUN_OF_SPAN.get(sdk.key_of(context)) or registry.processes.run_of(context)


def _run_of_absent_span(node: Node, parent: trace.SpanContext) -> tuple[Run | None, int]:
    """Return the run that the node enters below `parent`, and the id that `parent` has in that run."""
    if (run := run_of_context(node.registry, parent)) is None:
        return None, 0
    node.when_over = node.registry.processes.serve(run)
    return run, run.spans.id_of(sdk.key_of(parent))


def _linked_run(node: Node, span: Span) -> tuple[Run | None, int]:
    """A span without a parent that links to spans of one run belongs to that run, below the first of them."""
    targets: dict[object, tuple[Run | None, Node | None, trace.SpanContext]] = {}
    for context in (link.context for link in span.links):
        above = node_for(context)
        run = run_above(above, span) if above is not None else RUN_OF_SPAN.get(sdk.key_of(context))
        if (run_key := node.registry.processes.run_key_in(context) or (run and run.id)) is not None:
            targets.setdefault(run_key, (run, above, context))
    if len(targets) != 1:
        return None, 0
    ((run, above, context),) = targets.values()
    return (run, above.id) if run is not None and above is not None else _run_of_absent_span(node, context)


def _join(node: Node, run: Run, span: Span, parent_id: int, attributes: sdk.AttributeDict) -> None:
    node.run = run
    if run.stage is Stage.FREEZING:
        run.await_freeze()
    if not run.collects(span) or (member := run.spans.admit(span, node.key, parent_id, attributes)) is None:
        return
    node.open_span, node.id = member, member.id
    if run.late_freeze is not None:
        count_from_late_freeze(run.late_freeze, member, int(span.start_time or 0))
    if (supersteps := SUPERSTEPS.get()) and _may_have_join(run):
        member.write({REPLAY_SUPERSTEPS: supersteps})
    if run in node.registry.open or run.stage is Stage.FREEZING or run.id in node.registry.suspended:
        RUN_OF_SPAN[node.key] = run


def _may_have_join(run: Run) -> bool:
    manifest = run.assembly.manifest
    return manifest is None or manifest.join is not None  # A worker may not have the manifest yet.


def _consider_as_parent(node: Node, span: Span, context: Context | None) -> None:
    """Make the span a parent if it has a manifest, or fits a `parent` selector."""
    catalog, handover = node.registry.catalog, get_value(HANDOVER, context) if context else None
    manifest, begin = None, True
    if MANIFEST not in sdk.attributes_of(span):
        record = running_record_of(node, catalog.parents.attribute_keys) if catalog.parents else None
        between: Iterator[SpanRecord] = filter(
            None, map(running_record_of, node.parent.up_to_a_run() if node.parent else ())
        )
        outer = node.run and node.run.assembly.manifest
        enclosing = None if node.run is None else outer.name if outer else ""
        if record is None or (manifest := catalog.select(record, enclosing, between)) is None:
            return
    elif isinstance(handover, Handover):
        manifest, begin = handover.manifest, not handover.begins_itself
    hook_end(node, span)
    freeze(node, span, manifest, span.start_time or 0, begin=begin)


def _await_role(node: Node, span: Span) -> None:
    """This span says only after its start that it is an agent. So look again at its first child, or at its end."""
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


def running_record_of(node: Node, wanted: frozenset[str] = frozenset()) -> SpanRecord | None:
    """Read any open span, whether it is in a run or not. `wanted` are the attributes to keep."""
    if (span := node()) is None or node.attributes is None:
        return None
    running = OpenSpan(span, node.id, None, node.attributes).as_running()
    return read_record(running, wanted) if running else None
