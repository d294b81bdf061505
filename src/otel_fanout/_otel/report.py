"""Sends a verdict everywhere it goes. A fault in one place keeps it from none of the others."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import Span
from opentelemetry.trace import INVALID_SPAN_CONTEXT, NonRecordingSpan

from .. import attributes as wire
from .._faults import log_fault, warn
from .._judge.tally import Tally
from .._model.verdict import Verdict
from . import annotate, sdk
from .metrics import Metrics, metrics_for
from .sdk.logs import EmitEvent, event_emitter

if TYPE_CHECKING:
    from .run import Run
    from .runs import Runs

LISTENERS: list[Callable[[Verdict], object]] = []
"""Called with the verdicts of every processor, for the test kit."""


class Reporter:
    def __init__(
        self,
        meter_provider: MeterProvider | None,
        logger_provider: Any,
        callbacks: list[Callable[[Verdict], object]],
        placeholders: bool,
    ) -> None:
        self.meter_provider, self.logger_provider = meter_provider, logger_provider
        self.callbacks, self.placeholders = callbacks, placeholders
        self._metrics: Metrics | None = None
        self._emit: EmitEvent | None = None
        try:
            self._metrics = metrics_for(meter_provider)
        except Exception:
            log_fault("creating its metrics")
        try:
            self._emit = event_emitter(logger_provider)
        except Exception:
            log_fault("creating its logger")

    def joined_with(self, other: Reporter) -> Reporter:
        return Reporter(
            self.meter_provider or other.meter_provider,
            self.logger_provider or other.logger_provider,
            self.callbacks + [callback for callback in other.callbacks if callback not in self.callbacks],
            self.placeholders and other.placeholders,
        )

    def observe(self, runs: Runs) -> None:
        if self._metrics:
            self._metrics.sources.add(runs)

    def at_parent_end(self, run: Run, verdict: Verdict, tally: Tally | None, span: Span, end: int) -> None:
        final = verdict.outcome != "suspended"
        facts = annotate.facts_of(verdict)
        try:
            annotate.completion(span, verdict, facts, end)
            annotate.replay_record(span, run, tally)
            if final and self.placeholders and verdict.details.never_started:
                annotate.placeholders(span, verdict)
        except Exception:
            log_fault("writing a verdict on its parent span")
        self._send(run, verdict, facts, span, end, True, final)

    def report(self, run: Run, verdict: Verdict, *, count: bool = False) -> None:
        """A verdict for which there is no span to write on. One that is still healthy is not counted yet."""
        span = NonRecordingSpan(run.context or INVALID_SPAN_CONTEXT)
        self._send(run, verdict, annotate.facts_of(verdict), span, time.time_ns(), count or not verdict.ok, False)

    def _send(
        self, run: Run, verdict: Verdict, facts: sdk.Values, span: trace.Span, now: int, count: bool, final: bool
    ) -> None:
        if self._metrics is not None:
            try:
                # A run that was counted at its deadline is not counted again for the same thing.
                if count := count and run.counted != (verdict.state, verdict.reason):
                    run.counted = verdict.state, verdict.reason
                loaded = run.runs.catalog.holds(verdict.manifest, verdict.manifest_digest)
                self._metrics.record(verdict, loaded, run.context or INVALID_SPAN_CONTEXT, count, final)
            except Exception:
                log_fault("recording metrics")
        warning = verdict.state.status == "fail" or (final and facts.get(wire.OVERLAP_STATUS) == "fail")
        self.log_event(wire.COMPLETION_EVENT, warning, facts[wire.SUMMARY], facts, span, now)
        for callback in self.callbacks + LISTENERS:
            try:
                if hasattr(result := callback(verdict), "cr_frame"):
                    result.close()  # type: ignore[attr-defined]
                    warn("on_verdict is a coroutine function and was not run; pass a plain function")
            except Exception:
                log_fault("calling on_verdict")

    def log_event(self, name: str, warning: bool, body: str, facts: sdk.Values, span: trace.Span, now: int) -> None:
        try:
            if self._emit is not None:
                self._emit(name, warning, body, facts, span, now)
        except Exception:
            log_fault("emitting a log event")
