"""How a run travels to other processes: as the entry `fanout=KEY.VERSION` of the W3C `tracestate` header.

So a span that belongs to no run costs a worker no query. The version is that of the manifest, or 0 from a worker that
does not have the manifest yet.
"""

import re

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import SpanContext

from ... import _sdk as sdk
from ..._ledger.journal import Journal

_ENTRY = "fanout"
_NO_RUN = "0"
_is_valid = re.compile(r"[0-9a-f]{32}\.[0-9]{1,10}").fullmatch


def mark(span: Span, journal: Journal) -> None:
    """Make the span's context carry the journal's run."""
    manifest = journal.assembly.manifest
    if manifest is not None or _ENTRY not in span.get_span_context().trace_state:
        sdk.set_trace_state(span, _ENTRY, f"{journal.key}.{manifest.version if manifest else 0}")


def unmark(span: Span) -> None:
    """Keep the span's context from carrying a run that it inherited."""
    if _ENTRY in span.get_span_context().trace_state:
        sdk.set_trace_state(span, _ENTRY, _NO_RUN)


def mark_in(context: SpanContext) -> str | None:
    """Return the `KEY.VERSION` that a context carries."""
    value = context.trace_state.get(_ENTRY) if context.trace_state else None
    return value if value and _is_valid(value) else None


def key_in(mark: str) -> str:
    return mark.partition(".")[0]
