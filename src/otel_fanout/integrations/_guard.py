"""An integration's own fault must neither reach the application nor turn into a false `complete`."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace

from .._faults import log_fault
from .._live.api import observed
from ..attributes import REPLAY_DOUBT


@contextmanager
def guarded(doing: str, span: trace.Span | None = None) -> Iterator[None]:
    """Log what the block raises and go on. The status of `span` then no longer proves that it succeeded.

    Only the integration's own code belongs in the block, never the call of the function that it wraps.
    """
    try:
        yield
    except Exception:
        log_fault(doing)
        if span is not None:
            doubt(span)


def doubt(span: trace.Span) -> None:
    """Say that it is not known how an open span's work ended."""
    if observed.in_run(span) and span.is_recording():
        span.set_attribute(REPLAY_DOUBT, "ending_unseen")
