"""The span processor, as users see it."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.metrics import MeterProvider

from .._faults import log_fault
from .._files import Sources, load_catalog
from .._ledger import base as ledgers
from .._model.verdict import Verdict
from .parents import Parents
from .report import Reporter
from .run import Run
from .runs import Runs
from .sdk.hooks import Hooks, catch_up, run_above, shadow
from .sdk.series import flush_all
from .tree import node_of

MANIFESTS_VARIABLE = "OTEL_FANOUT_MANIFESTS"
PROCESSORS: weakref.WeakValueDictionary[int, FanoutProcessor] = weakref.WeakValueDictionary()
"""Those that are not shut down, oldest first."""


class FanoutProcessor(Hooks):
    """Judges every span that has a manifest. Add it to a provider before or after the exporters.

    Args:
        manifests: A file, a folder, a `Manifest`, or a list of these. Default: `OTEL_FANOUT_MANIFESTS`.
        meter_provider: Default: the global one.
        logger_provider: For the log-based events. Default: the global one.
        ledger: `sqlite:///path` or `postgresql://...`. Default: `OTEL_FANOUT_LEDGER`, else memory.
        on_verdict: Called with each verdict, on the thread that ends the parent or on the timer's.
        placeholders: Whether a required branch that never started gets a span that stands in for it.

    Raises:
        ManifestError: A manifest cannot be used.
        LedgerError: The URL is wrong, or the ledger's schema is newer. A ledger that is only down does not raise.
    """

    def __init__(
        self,
        manifests: Sources | None = None,
        *,
        meter_provider: MeterProvider | None = None,
        logger_provider: Any = None,
        ledger: str | None = None,
        on_verdict: Callable[[Verdict], object] | None = None,
        placeholders: bool = True,
        integrations: bool | None = None,
    ) -> None:
        catalog = load_catalog(manifests_in_environment() if manifests is None else manifests)
        url = os.environ.get(ledgers.ENVIRONMENT_VARIABLE, "").strip() if ledger is None else ledger
        reporter = Reporter(
            meter_provider, logger_provider, [on_verdict] if on_verdict is not None else [], placeholders
        )
        self._runs = Runs(catalog, ledgers.open_ledger(url), reporter)
        self._parents = Parents(self._runs, shadow, catch_up)
        PROCESSORS[id(self)] = self
        if integrations is not False:
            from ..integrations import attach

            attach()

    def shutdown(self) -> None:
        """Report the runs that are still open, and write out what the ledger has waiting."""
        PROCESSORS.pop(id(self), None)
        try:
            self._runs.shutdown()
            flush_all()
        except Exception:
            log_fault("shutting down")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether the ledger has everything."""
        return self._runs.ledger.flush(max(timeout_millis, 0) / 1000)


def run_around(span: trace.Span) -> Run | None:
    if (node := node_of(span)) is not None:
        return run_above(node, time.time_ns())
    context = span.get_span_context()
    remote = (processor._parents.remote_run(context, None) for processor in list(PROCESSORS.values()))
    return next(filter(None, remote), None)


def manifests_in_environment() -> list[str]:
    return [path.strip() for path in os.environ.get(MANIFESTS_VARIABLE, "").split(os.pathsep) if path.strip()]
