"""Two instrumentations tie some calls to no branch, so a branch that seems to be missing may have run."""

from collections.abc import Iterator

from .._model.verdict import Finding
from .tally import Tally

ON_A_LOST_THREAD = "context_lost"
"""The doubt on a span without a parent that may be work of `dspy.Parallel`."""
_NO_NAME = frozenset({"DynamicStructuredTool", "DynamicTool"})
"""Traceloop's instrumentation for LangChain.js gives each tool the name of its class."""


def untraceable_calls(tally: Tally) -> Iterator[Finding]:
    manifest = tally.manifest
    seems_missing = not tally.covered and any(status.gap == "missing" for status in tally.gaps.values())
    unnamed = [record.span_id for record in tally.unmatched if record.tool in _NO_NAME]
    if unnamed and (seems_missing or manifest.forbidden or manifest.rules_calls):
        message = (
            "a tool's span has the name of its class, so it may be a call of any branch; "
            "for LangChain.js, use OpenInference's instrumentation in place of Traceloop's"
        )
        yield Finding("trace_broken", None, message, min(unnamed))
    lost = [record.span_id for record in tally.snapshot.orphans if record.doubt == ON_A_LOST_THREAD]
    if lost and seems_missing:
        message = (
            "DSPy ran work without a trace context meanwhile, as dspy.Parallel does, and the branches may be among it; "
            "call install() in the application, which carries the context to those threads"
        )
        yield Finding("context_lost", None, message, min(lost))
