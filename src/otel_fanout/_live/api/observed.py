"""What an integration may tell the processor about a framework's span. Outside a run, each call does nothing."""

from collections.abc import Iterable

from opentelemetry import trace

from ... import attributes as wire
from ..._dialects.content import ABSENT, ARGUMENTS, RESULT
from ..._dialects.envelopes import after_validation, result_from
from ..._dialects.payloads import copy_as_data
from ..._dialects.table import EXCEPTION
from ..._model.record import Request
from ..._model.text import to_json
from ..loops import running_loop
from ..state.open_span import scope_of
from ..tracking.joining import SUPERSTEPS
from ..tracking.span_end import UNSEEN_SCOPES
from ..tracking.span_start import START_HOOKS
from ..tracking.tree import node_of
from .current import current_span, open_span, start_span

__all__ = ["START_HOOKS", "SUPERSTEPS", "UNSEEN_SCOPES", "scope_of"]


def in_run(span: trace.Span) -> bool:
    """Whether the span is in a run, or the parent of one, under a processor that wants integrations."""
    node = node_of(span)
    return node is not None and node.registry.integrations and (node.run or node.own_run) is not None


def set_ending(span: trace.Span, how: str | None) -> None:
    """Say how a span that is still open will have ended: one of the endings in `_dialects.table`, or None."""
    if in_run(span) and (target := open_span(span)) is not None:
        if how is None:
            target.erase(wire.REPLAY_ENDED_BY)
        else:
            target.write({wire.REPLAY_ENDED_BY: how})


def set_arguments(span: trace.Span, arguments: object) -> None:
    """Hand over an open span's arguments, as JSON text or as any Python value. They are copied at once."""
    if _needs_arguments(span) and (target := open_span(span)) is not None:
        target.hand_over(ARGUMENTS, copy_as_data(arguments))


def set_validated_arguments(span: trace.Span, validated: object) -> None:
    """Replace the arguments that the model wrote by the validated values that the tool really gets.

    `validated` is a mapping, or an object with a field for each argument.
    """
    if _needs_arguments(span) and (target := open_span(span)) is not None:
        target.hand_over(ARGUMENTS, after_validation((target.content or {}).get(ARGUMENTS, {}), validated))


def set_result(span: trace.Span, returned: object) -> bool:
    """Hand over what the tool of an open span has returned, with its envelope. It is dropped at the span's end.

    Return whether the span is in a run and has a result that is no error.
    """
    if not in_run(span) or (target := open_span(span)) is None:
        return False
    result = result_from(returned, scope_of(span), with_data=(needs_data := _needs_content(span)))
    if result.failed:
        set_ending(span, EXCEPTION)
    elif result.data is not ABSENT or result.looks_like_error or not needs_data:
        target.hand_over(RESULT, result)
    elif target.content:
        # The value has no JSON form. What the span records of it, if anything, is what the model was told.
        target.content.pop(RESULT, None)
    return not (result.failed or result.looks_like_error)


def _needs_arguments(span: trace.Span) -> bool:
    """Under `requested_calls`, the digest of the arguments tells a retry from other work."""
    return _needs_content(span) or wants_requests(span)


def _needs_content(span: trace.Span) -> bool:
    node = node_of(span)
    if node is None or node.run is None or not node.registry.integrations:
        return False
    manifest = node.run.assembly.manifest
    return manifest is None or manifest.has_expressions  # a worker may not have the manifest yet


def wants_requests(span: trace.Span) -> bool:
    """Whether the verdict of the span's run depends on which calls each model turn asked for."""
    node = node_of(span)
    if node is None or not node.registry.integrations or (run := node.own_run or node.run) is None:
        return False
    manifest = run.assembly.manifest
    return manifest is None or bool(manifest.requested_calls) or any(group.per for group in manifest.overlap)


def set_requests(span: trace.Span, requests: Iterable[Request], *, always: bool = False) -> None:
    """Say which calls a model asked for, on its open span. They replace what its recorded output says.

    With `always`, that is done under any manifest. It tells the judge that a request without a span has not run.
    """
    if (in_run(span) if always else wants_requests(span)) and (target := open_span(span)) is not None:
        target.write({wire.REPLAY_REQUESTS: to_json(list(requests)).decode()})


def add_span(parent: trace.Span, name: str, attributes: dict[str, object]) -> None:
    """Add a child span that ends at once, to carry a fact for which no span is open."""
    if in_run(parent):
        start_span(name, dict(attributes), parent).end()


def watch_loop() -> None:
    """Measure the running event loop for the current run, where a framework starts all spans on other threads."""
    node, loop = node_of(current_span()), running_loop()
    if node is not None and loop is not None and (run := node.own_run or node.run) is not None:
        run.spans.loops.watch(loop)
