"""Under `auto`, gives a run to each model call, tool and agent. _runs/membership.py says which span is its parent.

The parent is often a span that started earlier, such as that of a request. Its run begins only when a call is seen
below it, so a request that calls no model costs next to nothing. The run then counts from the parent's own start.
"""

from collections.abc import Iterator

from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.trace import SpanKind

from ... import _sdk as sdk
from ..._dialects.identity import dialect_of_scope
from ..._dialects.reading import read_record
from ..._dialects.table import KIND_KEYS, LATE_ROLE_SCOPES, NAME_PREFIXES
from ..._model.span import Span
from ..._runs.membership import CALL_KEYS, Surroundings, is_call
from ..state.open_span import scope_of
from ..state.run import Run
from .freezing import freeze
from .joining import join, running_span_of
from .span_end import hook_end
from .tree import Node

_CALL_NAMES = tuple(f"{prefix} " for prefix in NAME_PREFIXES)


def needs_a_run(node: Node) -> bool:
    """Return whether a call here would be in no run, or only in that of a request."""
    return node.own_run is None and (node.run is None or node.run.is_request)


def may_be_a_call(name: object, attributes: sdk.AttributeDict) -> bool:
    return not CALL_KEYS.isdisjoint(attributes) or str(name).startswith(_CALL_NAMES)


def tells_its_role_late(span: SdkSpan, attributes: sdk.AttributeDict) -> bool:
    scope = scope_of(span)
    return scope in LATE_ROLE_SCOPES or (dialect_of_scope(scope).bare_names and KIND_KEYS.isdisjoint(attributes))


def give_a_run(node: Node) -> None:
    """If the span is a call, put it in the run that it belongs to, and begin that run if need be."""
    own = _read(node)
    if own is None or not is_call(record := read_record(own)):
        return
    path = list(node.up_to_a_run())[::-1]
    top = path[0]
    run = top.parent.own_run if top.parent is not None else top.run
    if run is None or run.is_request:
        nodes, around = {}, Surroundings()
        for each, span in (*_open_spans(path[:-1]), (node, own)):
            nodes[id(span)], around = each, around.within(span, read_record(span))
        if (parent := around.parent_of(own, record, in_a_run=run is not None)) is not None:
            place = next(place for place, each in enumerate(path) if each is nodes[id(parent)])
            run, path = _begin(path[place], is_request=parent is not around.group), path[place + 1 :]
    for each in path:
        if run is not None and (each is node or _is_open(each)):
            _move(each, run)


def _is_open(node: Node) -> bool:
    return (span := node()) is not None and span.end_time is None


def _open_spans(nodes: list[Node]) -> Iterator[tuple[Node, Span]]:
    for node in nodes:
        if _is_open(node) and (span := _read(node)) is not None:
            yield node, span


def _read(node: Node) -> Span | None:
    if (sdk_span := node()) is None or (span := running_span_of(node)) is None:
        return None
    span.entry = sdk_span.kind in (SpanKind.SERVER, SpanKind.CONSUMER)
    span.remote = sdk_span.parent is not None and sdk_span.parent.is_remote
    return span


def _begin(node: Node, *, is_request: bool) -> Run | None:
    if (span := node()) is None:
        return None
    hook_end(node, span)
    run = freeze(node, span, node.registry.catalog.auto, span.start_time or 0)
    run.is_request = is_request
    return run


def _move(node: Node, run: Run) -> None:
    """Make a span that has started already a part of the run."""
    span, attributes = node(), node.attributes
    if node.run is run or span is None or attributes is None or node.parent is None:
        return
    if node.run is not None:
        node.run.spans.forget(node.id)
    if span.end_time is None:
        hook_end(node, span)
    node.open_span = None
    join(node, run, span, node.parent.id, attributes)
