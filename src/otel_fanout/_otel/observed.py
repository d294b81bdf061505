"""What an integration may tell the engine about a framework's span. Outside a run, each call does nothing."""

from collections.abc import Callable, Iterable

from opentelemetry import trace

from .. import attributes as wire
from .._model.record import Request
from .._model.text import to_json
from . import sdk, stalls
from .current import current_span, real, start_span
from .tree import node_of

START_HOOKS: dict[str, Callable[[trace.Span], None]] = {}
"""By instrumentation scope: called with each span of a run as it starts, perhaps on a pool's thread."""
UNSEEN_SCOPES: set[str] = set()
"""The scopes of frameworks whose integration could not attach. Their tools are `ending_unseen`."""


def in_run(span: trace.Span) -> bool:
    """Whether the span is in a run, or the parent of one, under a processor that wants integrations."""
    node = node_of(span)
    return node is not None and (node.run or node.heads) is not None


def set_ending(span: trace.Span, how: str | None) -> None:
    """Say how a span that is still open will have ended: one of the endings in `_dialects.table`, or None."""
    if in_run(span) and (target := real(span)) is not None and target.is_recording():
        if how is None:
            sdk.attributes_of(target).pop(wire.REPLAY_ENDED_BY, None)
        else:
            sdk.write(target, {wire.REPLAY_ENDED_BY: how})


def set_arguments(span: trace.Span, arguments: object) -> None:
    """Hand over an open span's arguments, as JSON text or any Python value. They are read at once, if needed."""


def set_result(span: trace.Span, result: object) -> None:
    """Hand over an open span's result, as text or any Python value. It is dropped at the span's end."""


def wants_requests(span: trace.Span) -> bool:
    """Whether the span's run has `requested_calls`."""
    return in_run(span)


def set_requests(span: trace.Span, requests: Iterable[Request]) -> None:
    """Say which calls a model asked for, on its open span. They replace what its recorded output says."""
    if wants_requests(span) and (target := real(span)) is not None and target.is_recording():
        sdk.write(target, {wire.REPLAY_REQUESTS: to_json(list(requests)).decode()})


def add_span(parent: trace.Span, name: str, attributes: dict[str, object]) -> None:
    """A child of no length, for a fact that has no open span to go on."""
    if in_run(parent):
        start_span(name, dict(attributes), parent).end()


def watch_loop() -> None:
    """Measure the running event loop for the current run, where a framework starts all spans on other threads."""
    node, loop = node_of(current_span()), stalls.running_loop()
    if node is not None and loop is not None and (run := node.heads or node.run) is not None:
        run.watch(loop)
