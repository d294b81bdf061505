"""A span has started. It is tied to the run above it, and may become the parent of a run of its own."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context, create_key, get_value
from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ..._dialects.table import LATE_ROLE_SCOPES
from ..._faults import log_fault
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._runs.membership import deciding_link
from ...attributes import MANIFEST
from ..state.open_span import scope_of
from ..state.registry import RUN_OF_SPAN, RunRegistry
from ..state.run import Run
from . import auto_runs
from .freezing import freeze
from .joining import join, running_record_of
from .span_end import hook_end
from .tree import Node, new_node, node_for

START_HOOKS: dict[str, Callable[[trace.Span], None]] = {}
"""For an instrumentation scope, a function that gets each span of a run as it starts, perhaps on a pool's thread."""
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
            join(node, run, span, parent_id, attributes)
        if MANIFEST in attributes:
            _consider_as_parent(node, span, context)
        elif registry.catalog.parents or registry.catalog.auto:
            _look_for_a_parent(node, span, attributes)
        if START_HOOKS and (node.run or node.own_run) and registry.integrations:
            _call_start_hook(span)
    except Exception:
        finding = log_fault("following a span's start")
        if run is not None:
            run.assembly.note(finding)


def _look_for_a_parent(node: Node, span: Span, attributes: sdk.AttributeDict) -> None:
    """Apply the `parent` selectors and `auto` to a span that has no manifest."""
    catalog = node.registry.catalog
    node.registry.unused_selectors.saw_a_span = True
    if catalog.parents and catalog.may_select(span.name, attributes):
        _consider_as_parent(node, span, None)
    if catalog.auto and auto_runs.needs_a_run(node):
        is_late = auto_runs.tells_its_role_late(span, attributes)
        if not is_late and auto_runs.may_be_a_call(span.name, attributes):
            auto_runs.give_a_run(node)
        elif is_late or node.run is not None:
            _await_role(node, span)
    if catalog.parents and node.own_run is None and not node.awaits_role and scope_of(span) in LATE_ROLE_SCOPES:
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
    """Return the run of a span that has links in place of a parent, and the id of the span that it counts as below."""

    def links_into_runs() -> Iterator[tuple[object, tuple[Run | None, Node | None, trace.SpanContext]]]:
        for context in (link.context for link in span.links):
            above = node_for(context)
            run = run_above(above, span) if above is not None else RUN_OF_SPAN.get(sdk.key_of(context))
            if (run_key := node.registry.processes.run_key_in(context) or (run and run.id)) is not None:
                yield run_key, (run, above, context)

    if (link := deciding_link(links_into_runs())) is None:
        return None, 0
    run, above, context = link
    return (run, above.id) if run is not None and above is not None else _run_of_absent_span(node, context)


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
        if record is None:
            return
        if (manifest := catalog.select(record, enclosing, between)) is None:
            if record.agent:
                node.registry.unused_selectors.note_miss(record.agent, catalog)
            return
    elif isinstance(handover, Handover):
        manifest, begin = handover.manifest, not handover.begins_itself
    hook_end(node, span)
    freeze(node, span, manifest, span.start_time or 0, begin=begin)


def _await_role(node: Node, span: Span) -> None:
    """This span says only after its start what it is. So look again at its first child, or at its end."""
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
            if node.registry.catalog.auto and auto_runs.needs_a_run(node):
                auto_runs.give_a_run(node)
    except Exception:
        log_fault("selecting a parent")
    node.awaits_role = False
