"""Log-based events, through whichever logs API is installed."""

import inspect
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry import trace

from . import SCOPE, Values, context_of

EmitEvent = Callable[[str, bool, str, Values, trace.Span, int], None]
"""Takes the event's name, whether it is a warning, its body, attributes, span and time."""


def event_emitter(logger_provider: Any) -> EmitEvent:
    """The logs API has had three shapes since 1.30."""
    logs = import_module("opentelemetry.logs" if find_spec("opentelemetry.logs") else "opentelemetry._logs")
    logger = (logger_provider or logs.get_logger_provider()).get_logger(SCOPE.name)
    severities = {False: logs.SeverityNumber.INFO, True: logs.SeverityNumber.WARN}

    def emit(name: str, warning: bool, body: str, attributes: Values, span: trace.Span, timestamp: int) -> None:
        if type(getattr(logger, "_logger", logger)) is logs.NoOpLogger:
            return  # there is no provider, or none yet
        logger.emit(
            event_name=name,
            severity_number=severities[warning],
            body=body,
            attributes=attributes,
            context=context_of(span),
            timestamp=timestamp,
        )

    if "event_name" in inspect.signature(logs.Logger.emit).parameters:
        return emit

    record = import_module("opentelemetry.sdk._logs").LogRecord
    accepted = inspect.signature(record.__init__).parameters

    def emit_record(name: str, warning: bool, body: str, attributes: Values, span: trace.Span, timestamp: int) -> None:
        # Without a provider there is no resource, and a record would detect one anew each time.
        if (resource := getattr(getattr(logger, "_logger", logger), "resource", None)) is None:
            return
        own = span.get_span_context()
        ids = {"trace_id": own.trace_id, "span_id": own.span_id, "trace_flags": own.trace_flags}
        logger.emit(
            record(
                timestamp=timestamp,
                severity_number=severities[warning],
                body=body,
                resource=resource,
                attributes={"event.name": name, **attributes},
                **({"context": context_of(span)} if "context" in accepted else ids),
                **({"event_name": name} if "event_name" in accepted else {}),
            )
        )

    return emit_record
