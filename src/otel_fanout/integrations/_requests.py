"""The calls that a model asked for, where they become known only after its span, or it has none."""

from collections.abc import Sequence

from opentelemetry import trace

from .._live.api import observed
from .._model.record import REQUESTS_SPAN, Request
from .._model.text import to_json
from ..attributes import REPLAY_REQUESTS


def add_requests(parent: trace.Span, requests: Sequence[Request], name: str = REQUESTS_SPAN) -> None:
    """Put them on a span of their own. Under the default name it replaces the last model's span."""
    observed.add_span(parent, name, {REPLAY_REQUESTS: to_json(requests).decode()})
