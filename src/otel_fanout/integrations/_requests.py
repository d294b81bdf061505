"""Reports the calls that a model asked for when the model's span has ended already, or when it has none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opentelemetry import trace

from .._live.api.current import start_span, write
from .._model.record import REQUESTS_SPAN, Request
from .._model.text import to_json
from ..attributes import REPLAY_REQUESTS


@contextmanager
def requests_span(parent: trace.Span, requests: Sequence[Request], name: str = REQUESTS_SPAN) -> Iterator[trace.Span]:
    """Put the requests on a span of their own. Under the default name it belongs to the last model call."""
    span = start_span(name, _as_attributes(requests), parent)
    try:
        yield span
    finally:
        span.end()


def mark_as_model_call(span: trace.Span, requests: Sequence[Request]) -> None:
    """Put the requests on the open span of a framework's step, which then counts as a call of the model."""
    write(span, _as_attributes(requests))


def _as_attributes(requests: Sequence[Request]) -> dict[str, object]:
    return {REPLAY_REQUESTS: to_json(requests).decode()}
