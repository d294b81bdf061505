"""An agent can return as if all were well, although its model failed or never gave the last answer."""

from opentelemetry import trace

from .._live.api import observed
from ._guard import doubt

UNANSWERED = "unanswered"
"""Middleware or a callback has answered in the model's place. That may be a cache, or a cover for an error."""


def report_agent_ending(span: trace.Span, how: str | None) -> None:
    """`how` is `UNANSWERED`, one of the endings in `_dialects.table`, or None if there is nothing to report."""
    if how == UNANSWERED:
        doubt(span)
    elif how is not None:
        observed.set_ending(span, how)
