"""Reports the calls that a model asked for when the model's span has ended already, or when it has none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opentelemetry import trace

from .._live.api.current import start_span
from .._model.record import REQUESTS_SPAN, Request
from .._model.text import to_json
from ..attributes import REPLAY_REQUESTS


@contextmanager
def requests_span(parent: trace.Span, requests: Sequence[Request], name: str = REQUESTS_SPAN) -> Iterator[trace.Span]:
    """Put the requests on a span of their own. Under the default name it belongs to the last model call."""
    span = start_span(name, {REPLAY_REQUESTS: to_json(requests).decode()}, parent)
    try:
        yield span
    finally:
        span.end()
