"""Sends a verdict to metrics, logs and callbacks. A fault in one of them keeps it from none of the others."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.trace import SpanContext

from .. import _sdk as sdk
from .. import attributes as wire
from .._faults import log_fault, warn
from .._model.manifest import FrozenManifest
from .._model.text import quote
from .._model.verdict import Verdict, with_item_names
from . import annotate
from .conventions import EVALUATION_EVENT
from .metrics import Metrics, OpenRuns, metrics_for

LISTENERS: list[Callable[[Verdict], object]] = []
"""These are called with the verdicts of every processor. The test kit uses them."""


class Reporter:
    def __init__(
        self, meter_provider: MeterProvider | None, logger_provider: Any, callbacks: list[Callable[[Verdict], object]]
    ) -> None:
        self._meter_provider, self._logger_provider, self._callbacks = meter_provider, logger_provider, callbacks
        self._metrics: Metrics | None = None
        self._emit: sdk.EmitEvent | None = None
        self._is_logging: Callable[[], bool] = lambda: False
        try:
            self._metrics = metrics_for(meter_provider)
        except Exception:
            log_fault("creating its metrics")
        try:
            self._emit, self._is_logging = sdk.event_emitter(logger_provider)
        except Exception:
            log_fault("creating its logger")

    def extended(
        self, meter_provider: MeterProvider | None, logger_provider: Any, callback: Callable[[Verdict], object] | None
    ) -> Reporter:
        """Return a reporter that also has this callback, and these providers where it had none."""
        added = [] if callback is None or callback in self._callbacks else [callback]
        return Reporter(
            self._meter_provider or meter_provider, self._logger_provider or logger_provider, self._callbacks + added
        )

    def observe(self, open_runs: OpenRuns) -> None:
        if self._metrics:
            self._metrics.observe(open_runs)

    def send(
        self, verdict: Verdict, loaded: FrozenManifest | None, parent: SpanContext, at: int, *, count: bool, final: bool
    ) -> None:
        """Send the verdict of the run whose parent span has the context `parent`.

        Args:
            loaded: The verdict's manifest, unless that was built at run time.
            count: Whether it counts in `fanout.runs`.
            final: Whether the parent has just ended for good, so that the overlap is recorded.
        """
        try:
            if self._metrics is not None:
                context = sdk.context_of(parent)
                if count:
                    self._metrics.count(verdict, loaded, context)
                if final:
                    self._metrics.record_overlap(verdict, loaded, context)
        except Exception:
            log_fault("recording metrics")
        try:
            if self._is_logging():
                self._log_verdict(verdict, parent, at, final=final)
        except Exception:
            log_fault("emitting a log event")
        for callback in self._callbacks + LISTENERS:
            try:
                if inspect.iscoroutine(result := callback(with_item_names(verdict))):
                    result.close()
                    warn("on_verdict is a coroutine function and was not run; pass a plain function")
            except Exception:
                log_fault("calling on_verdict")

    def _log_verdict(self, verdict: Verdict, parent: SpanContext, at: int, *, final: bool) -> None:
        warning = verdict.status == "fail" or (final and verdict.overlap.status == "fail")
        self.log_event(
            wire.COMPLETION_EVENT, warning, verdict.summary, annotate.verdict_attributes(verdict), parent, at
        )
        # This event is never a warning, so that an alert on warnings counts a bad run once.
        self.log_event(EVALUATION_EVENT, False, None, annotate.evaluation_attributes(verdict), parent, at)
        for group in annotate.group_attributes(verdict) if final else ():
            status = group[wire.OVERLAP_STATUS]
            body = group.get(wire.OVERLAP_FINDING, f"{quote(group[wire.GROUP_NAME])} is within its limits")
            self.log_event(
                wire.OVERLAP_EVENT, status == "fail", body, group | annotate.run_attributes(verdict), parent, at
            )

    def log_event(
        self, name: str, warning: bool, body: str | None, attributes: sdk.AttributeDict, span: SpanContext, at: int
    ) -> None:
        try:
            if self._emit is not None:
                self._emit(name, warning, body, attributes, span, at)
        except Exception:
            log_fault("emitting a log event")
