"""Records spans in a test, and checks them as the command line would."""

import json
import os
import sys
import time
from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from .. import _sdk as sdk
from .. import attributes as wire
from .._checking.judging import check_traces
from .._dialects.content import without_content
from .._files import Sources, StrPath, load_catalog, load_contract
from .._live.api.scopes import Scope
from .._live.state.ending import ending_attributes
from .._live.state.open_span import scope_of
from .._model.schema import ManifestError, read_contract
from .._model.span import Span as SpanData
from .._reports.json_report import as_json
from .._reports.report import invalid_input
from .._sources.files.formats import read_content
from .._sources.files.otlp_json import CLIENT
from .._sources.traces import TraceError, Traces


class _OneTrace(RandomIdGenerator):
    def __init__(self) -> None:
        self._trace_id = int.from_bytes(os.urandom(16), "big")

    def generate_trace_id(self) -> int:
        return self._trace_id


class _SpanStore(SpanProcessor):
    def __init__(self) -> None:
        self.spans: dict[sdk.SpanKey, Span] = {}
        self.in_flight: dict[sdk.SpanKey, BaseException | None] = {}
        self.endings: dict[sdk.SpanKey, dict[str, Any]] = {}

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        key = sdk.key_of(span.context)
        self.spans[key], self.in_flight[key] = span, sys.exc_info()[1]

    def on_end(self, span: ReadableSpan) -> None:
        key, exception = sdk.key_of(span.context), sys.exc_info()[1]
        exception = None if exception is self.in_flight.pop(key, None) else exception
        self.endings[key] = ending_attributes(span, exception)


class Recorder:
    """Records labels, times and status, and never an exception's message, a prompt or a result.

    Args:
        provider: Record this provider's spans. Default: a provider of its own, whose spans form one trace.
    """

    def __init__(self, provider: TracerProvider | None = None) -> None:
        self.provider = provider or TracerProvider(ALWAYS_ON, shutdown_on_exit=False, id_generator=_OneTrace())
        """Hand it to the code under test, or add a FanoutProcessor to it."""
        self.tracer = self.provider.get_tracer("otel_fanout.testing")
        self._store = _SpanStore()
        self.provider.add_span_processor(self._store)
        self._origin = time.time_ns() - time.perf_counter_ns()
        self._labels: set[str] = set()

    def span(
        self, name: str, group: str | None = None, *, member: str | None = None, attributes: Mapping[str, Any] = {}
    ) -> Scope[trace.Span]:
        """A span for `with` or `async with`, timed by one monotonic clock. In a `group`, it is the member `name`."""
        labels = {wire.GROUP_NAME: group, wire.GROUP_MEMBER: member or name} if group is not None else {}
        self._labels.update(attributes)
        return _Recorded(self, name, {**labels, **attributes})

    def trace(self) -> dict[str, Any]:
        """Return all spans so far, as OTLP/JSON. One that is still open has no end time."""
        by_scope: dict[str, list[dict[str, Any]]] = {}
        for span in list(self._store.spans.values()):
            by_scope.setdefault(scope_of(span), []).append(self._encode(span))
        scopes = [{"scope": {"name": scope}, "spans": spans} for scope, spans in by_scope.items()]
        return {"resourceSpans": [{"resource": {"attributes": []}, "scopeSpans": scopes}]}

    def _now(self) -> int:
        return self._origin + time.perf_counter_ns()

    def _encode(self, span: Span) -> dict[str, Any]:
        given = self._store.endings.get(sdk.key_of(span.context), {}) | dict(span.attributes or {})
        whole = SpanData(0, 0, None, span.name, scope_of(span), 0, span.end_time, not span.status.is_ok, given)
        labels = without_content(whole, frozenset(self._labels)).attributes
        return {
            "traceId": f"{span.context.trace_id:032x}",
            "spanId": f"{span.context.span_id:016x}",
            **({"parentSpanId": f"{span.parent.span_id:016x}"} if span.parent else {}),
            "name": span.name,
            "startTimeUnixNano": str(span.start_time),
            **({"endTimeUnixNano": str(span.end_time)} if span.end_time is not None else {}),
            "attributes": [{"key": key, "value": _any_value(value)} for key, value in labels.items()],
            **({"kind": CLIENT} if span.kind is trace.SpanKind.CLIENT else {}),
            "status": {"code": span.status.status_code.value},
        }


class _Recorded(Scope[trace.Span]):
    def __init__(self, recorder: Recorder, name: str, attributes: dict[str, Any]) -> None:
        super().__init__()
        self._recorder, self._name, self._attributes = recorder, name, attributes

    def _open(self) -> tuple[trace.Span, trace.Span]:
        recorder = self._recorder
        # A current span of another provider would not be in the trace.
        inside = sdk.key_of(trace.get_current_span().get_span_context()) in recorder._store.spans
        context = None if inside else trace.set_span_in_context(trace.INVALID_SPAN)
        span = recorder.tracer.start_span(self._name, context, attributes=self._attributes, start_time=recorder._now())
        return span, span

    def _end_time(self) -> int:
        return self._recorder._now()


def _any_value(value: object) -> dict[str, Any]:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list | tuple):
        return {"arrayValue": {"values": [_any_value(each) for each in value]}}
    return {"stringValue": str(value)}


def traces_of(document: Mapping[str, Any]) -> Traces:
    traces = Traces()
    traces.add(read_content(json.dumps(document).encode()), "the trace")
    return traces.finish()


def check(
    trace: Mapping[str, Any],
    contract: Mapping[str, Any] | StrPath | None = None,
    *,
    manifests: Sources | None = None,
    auto: bool = False,
) -> dict[str, Any]:
    """Return the JSON report of `otel-fanout check`. Invalid input is `inconclusive`, with the cause in `findings`.

    Args:
        trace: OTLP/JSON or Jaeger's JSON, as a dict.
        contract: A contract, or the path of one.
        manifests: As for `FanoutProcessor`.
        auto: As `--auto`: also check the calls that the model asked for. The trace must hold the model's output.
    """
    try:
        limits = None
        if contract is not None:
            limits = load_contract(contract) if isinstance(contract, str | os.PathLike) else read_contract(contract)
        report = check_traces(traces_of(trace), load_catalog(manifests, auto), limits)
    except (ManifestError, TraceError) as error:
        report = invalid_input(error)
    result: dict[str, Any] = json.loads(as_json(report))
    return result
