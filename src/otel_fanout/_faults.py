"""Telemetry never raises into the application: a fault is logged, and not more than once a minute for its kind."""

import logging
import sys
import time

from ._model.verdict import Finding
from ._signals import raised_by_signal_handler

logger = logging.getLogger("otel_fanout")
_QUIET_SECONDS = 60.0
_last: dict[object, float] = {}


def log_fault(doing: str) -> Finding:
    """Log the exception that is being handled, and return the finding that makes a run uncertain."""
    if raised_by_signal_handler():
        raise
    kind = type(sys.exc_info()[1])
    if _is_due((doing, kind)):
        logger.exception("otel-fanout failed while %s", doing)
    return Finding("internal_error", None, f"otel-fanout failed while {doing} ({kind.__name__}); see its log")


def warn(message: str, kind: str | None = None) -> None:
    """Log a warning. Messages that differ only in their details can share one `kind`."""
    if _is_due(kind or message):
        logger.warning("%s", message)


def _is_due(kind: object) -> bool:
    now = time.monotonic()
    if now - _last.get(kind, -_QUIET_SECONDS - 1) <= _QUIET_SECONDS:
        return False
    if len(_last) > 1000:
        _last.clear()
    _last[kind] = now
    return True
