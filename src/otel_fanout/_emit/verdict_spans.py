"""A verdict as spans of its own, for a run whose parent was exported without one."""

from hashlib import blake2b

from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

from .. import attributes as wire
from .._model.verdict import Verdict
from .._sdk import SCOPE
from . import annotate

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def own_resource() -> Resource:
    return Resource.create({"service.name": "otel-fanout"}).merge(OTELResourceDetector().detect())


def verdict_spans(
    verdict: Verdict, trace_id: int, parent_id: int, start: int, end: int, resource: Resource
) -> list[ReadableSpan]:
    """Return the verdict span, at the run's end, and a placeholder at its start for each branch that never ran.

    A span's id follows from what it says, so a backend can tell when it gets the same one twice.
    """
    parent = SpanContext(trace_id, parent_id, True, _SAMPLED)

    def context_for(*facts: object) -> SpanContext:
        digest = blake2b(ascii((trace_id, parent_id, *facts)).encode(), digest_size=8).digest()
        return SpanContext(trace_id, int.from_bytes(digest, "big") or 1, False, _SAMPLED)

    judged = ReadableSpan(
        wire.VERDICT_SPAN,
        context_for(verdict.state.value, verdict.reason, verdict.overlap.status),
        parent,
        resource,
        annotate.verdict_attributes(verdict) | {wire.RUN_ID: verdict.run_id or f"{parent_id:016x}"},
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
    ]
    return [judged, *placeholders]
