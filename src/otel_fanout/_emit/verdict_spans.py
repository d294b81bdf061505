"""A verdict as spans of its own, for a run whose parent was exported without one."""

from collections.abc import Callable
from hashlib import blake2b

from msgspec.structs import replace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from .. import attributes as wire
from .._model.verdict import Verdict
from .._runs.replay import JudgedRun
from .._sdk import SCOPE
from . import annotate

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def own_resource() -> Resource:
    return Resource.create({"service.name": "otel-fanout"}).merge(OTELResourceDetector().detect())


def parent_of(run: JudgedRun) -> SpanContext:
    return SpanContext(run.trace_id or 0, run.span_id or 0, True, _SAMPLED)


def with_run_id(verdict: Verdict, parent: SpanContext) -> Verdict:
    """A run that has no id of its own is exported under its parent's span id."""
    return verdict if verdict.run_id else replace(verdict, run_id=f"{parent.span_id:016x}")


def verdict_spans(
    verdict: Verdict, parent: SpanContext, start: int, end: int, resource: Resource, is_unmarked: Callable[[str], bool]
) -> list[ReadableSpan]:
    """Return the verdict span, at the run's end, and a placeholder at its start for each branch that never ran.

    `is_unmarked` says whether a branch has had no placeholder yet. A span's id follows from what it says, so a backend
    can tell when it gets the same one twice.
    """

    def context_for(*facts: object) -> SpanContext:
        digest = blake2b(ascii((parent.trace_id, parent.span_id, *facts)).encode(), digest_size=8).digest()
        return SpanContext(parent.trace_id, int.from_bytes(digest, "big") or 1, False, _SAMPLED)

    judged = ReadableSpan(
        wire.VERDICT_SPAN,
        context_for(verdict.state.value, verdict.reason, verdict.overlap.status),
        parent,
        resource,
        annotate.verdict_attributes(with_run_id(verdict, parent)),
        [Event(wire.OVERLAP_EVENT, group, end) for group in annotate.group_attributes(verdict)],
        start_time=end,
        end_time=end,
        instrumentation_scope=SCOPE,
    )
    placeholders = [
        ReadableSpan(
            name,
            context_for(branch),
            parent,
            resource,
            {wire.PLACEHOLDER_BRANCH: branch},
            status=Status(StatusCode.ERROR, description),
            start_time=start,
            end_time=start,
            instrumentation_scope=SCOPE,
        )
        for branch, name, description in annotate.never_started(verdict)
        if is_unmarked(branch)
    ]
    return [judged, *placeholders]
