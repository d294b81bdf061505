"""The span processor, as users see it."""

import os
from collections.abc import Callable
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.version import __version__

from ..._emit.reporter import Reporter
from ..._faults import log_fault
from ..._files import Manifest, Sources, load_catalog
from ..._ledger.base import ENVIRONMENT_VARIABLE
from ..._ledger.opening import open_ledger
from ..._model.verdict import Verdict
from ..._runs.catalog import Catalog
from ...integrations import attach
from ..state.registry import RunRegistry
from ..tracking.hooks import TRACKERS, SpanTracker

MANIFESTS_VARIABLE = "OTEL_FANOUT_MANIFESTS"
AUTO_VARIABLE = "OTEL_FANOUT_AUTO"
INTEGRATIONS_VARIABLE = "OTEL_FANOUT_INTEGRATIONS"
_SDK = tuple(map(int, __version__.split(".")[:2]))


class FanoutProcessor(SpanTracker):
    """Judges every span that has a manifest. Add it to a provider before or after the exporters.

    Args:
        manifests: A file, a folder, a `Manifest`, or a list of these. Default: `OTEL_FANOUT_MANIFESTS`.
            With `OTEL_FANOUT_AUTO=true`, `Manifest.auto()` is added to them.
        meter_provider: Default: the global one.
        logger_provider: For the log-based events. Default: the global one.
        ledger: `sqlite:///path` or `postgresql://...`. Default: `OTEL_FANOUT_LEDGER`, else memory.
        on_verdict: Called with each verdict, on the thread that ends the parent or on one of otel-fanout's.
        placeholders: Whether a required branch that never started gets a span that stands in for it.
        integrations: Whether to hook into agent frameworks. Default: `OTEL_FANOUT_INTEGRATIONS`, else true.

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
        if is_switched_on(AUTO_VARIABLE, default=False):
            catalog = Catalog([Manifest.auto(), *catalog.manifests])
        url = os.environ.get(ENVIRONMENT_VARIABLE, "").strip() if ledger is None else ledger
        reporter = Reporter(meter_provider, logger_provider, [on_verdict] if on_verdict is not None else [])
        if integrations is None:
            integrations = is_switched_on(INTEGRATIONS_VARIABLE, default=True)
        super().__init__(
            RunRegistry(catalog, open_ledger(url), reporter, placeholders=placeholders, integrations=integrations)
        )
        if integrations:
            attach()

    def shutdown(self) -> None:
        """Report the runs that are still open, and write out what the ledger has waiting."""
        TRACKERS.pop(id(self), None)
        try:
            self._registry.shutdown()
        except Exception:
            log_fault("shutting down")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether the ledger has everything. The processors after this one keep at least half of the time.

        Up to SDK 1.41 it is always true, since a provider stops flushing at the first processor that says otherwise.
        """
        return self._registry.flush(max(timeout_millis, 0) / 2000) or _SDK < (1, 42)


def manifests_in_environment() -> list[str]:
    return [path.strip() for path in os.environ.get(MANIFESTS_VARIABLE, "").split(os.pathsep) if path.strip()]


def is_switched_on(variable: str, *, default: bool) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    return value in ("true", "1", "yes", "on") if value else default
