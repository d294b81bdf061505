"""The span processor, as users see it."""

import os
from collections.abc import Callable
from typing import Any

from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.version import __version__
from wrapt import wrap_function_wrapper

from ... import _sdk as sdk
from ..._emit.reporter import Reporter
from ..._faults import log_fault, logger
from ..._files import Manifest, Sources
from ..._ledger.base import ENVIRONMENT_VARIABLE, Ledger
from ..._ledger.opening import is_memory, open_ledger
from ..._model.manifest import FrozenManifest
from ..._model.verdict import Verdict
from ..._runs.catalog import Catalog
from ...integrations import attach
from ..state.registry import RunRegistry
from ..tracking.hooks import TRACKERS, SpanTracker
from ..workers.workers import Workers
from .settings import AUTO_VARIABLE, INTEGRATIONS_VARIABLE, Settings, combined, is_switched_on, load_manifests

_SDK = tuple(map(int, __version__.split(".")[:2]))


class FanoutProcessor(SpanTracker):
    """Judges every span that has a manifest. Add it to a provider before or after the exporters.

    A provider has only one. Adding a second hands its arguments to the first, as a second `install` does.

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
        self._settings = Settings(
            load_manifests(manifests), meter_provider, logger_provider, ledger, on_verdict, placeholders, integrations
        )
        self._default_auto = Manifest.auto() if is_switched_on(AUTO_VARIABLE, default=False) else None
        self._ledger_url = _ledger_url(self._settings)
        reporter = Reporter(meter_provider, logger_provider, [on_verdict] if on_verdict is not None else [])
        if integrations is None:
            integrations = is_switched_on(INTEGRATIONS_VARIABLE, default=True)
        catalog = self._catalog(self._settings.manifests)
        super().__init__(RunRegistry(catalog, reporter, placeholders=placeholders, integrations=integrations))
        if sdk.is_supported():
            self._use_ledger(open_ledger(self._ledger_url))
            if integrations:
                attach()

    def _catalog(self, manifests: list[FrozenManifest]) -> Catalog:
        """An auto manifest of the application's own replaces the one that the environment asks for."""
        has_own_auto = any(manifest.is_auto for manifest in manifests)
        return Catalog(manifests if has_own_auto or self._default_auto is None else [self._default_auto, *manifests])

    def _use_ledger(self, ledger: Ledger) -> None:
        self._registry.ledger = ledger
        if ledger.shared:
            self._registry.processes = Workers(self._registry)

    def _add_settings(self, settings: Settings, ledger: Ledger | None = None) -> None:
        """Take on the manifests and the callback of a second `install`, and whatever else the first left open.

        `ledger` is the one that the settings name, if it has been opened already. If this raises, nothing has changed.
        """
        registry, url = self._registry, _ledger_url(settings)
        installed = [each for each in registry.catalog.manifests if each is not self._default_auto]
        catalog = self._catalog(combined(installed, settings.manifests))
        if not is_memory(url) and not registry.ledger.shared:
            self._use_ledger(ledger or open_ledger(url))
            self._ledger_url = url
        elif settings.ledger is not None and not is_memory(url) and url != self._ledger_url:
            logger.warning("otel-fanout was given a second ledger for one provider, and keeps using the first")
        registry.catalog = catalog
        registry.reporter = registry.reporter.extended(
            settings.meter_provider, settings.logger_provider, settings.on_verdict
        )
        registry.reporter.observe(registry.open_states)
        registry.placeholders &= settings.placeholders
        registry.integrations &= settings.integrations is not False

    def shutdown(self) -> None:
        """Report the runs that are still open, and write out what the ledger has waiting."""
        TRACKERS.pop(id(self), None)
        try:
            self._registry.shutdown()
        except Exception:
            log_fault("shutting down")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Return whether the ledger has everything. The processors after this one keep at least half of the time.

        Up to SDK 1.41 it is always true, since a provider stops flushing at the first processor that says otherwise.
        """
        return self._registry.flush(max(timeout_millis, 0) / 2000) or _SDK < (1, 42)


def processor_of(provider: TracerProvider) -> FanoutProcessor | None:
    """Return the provider's FanoutProcessor, unless that has been shut down."""
    held = sdk.processors_of(provider) if sdk.is_supported() else ()
    return next((each for each in held if isinstance(each, FanoutProcessor) and id(each) in TRACKERS), None)


def _add_span_processor(add: Callable[..., None], provider: TracerProvider, args: Any, kwargs: Any) -> None:
    """The SDK never tells a processor which provider it was added to, and `fan_out` and `branch` need to know."""
    added = next(iter((*args, *kwargs.values())), None)
    if not isinstance(added, FanoutProcessor) or not sdk.is_supported():
        add(*args, **kwargs)
        return
    sdk.remember_provider(provider)
    if (first := processor_of(provider)) is None:
        for each in sdk.processors_of(provider):
            if isinstance(each, FanoutProcessor):
                each.switch_off()  # It has been shut down, and would keep the new one from seeing any span.
        add(*args, **kwargs)
    elif first is not added:
        first._add_settings(added._settings, added._registry.ledger)
        added._registry.processes.shutdown()
        TRACKERS.pop(id(added), None)


wrap_function_wrapper(TracerProvider, "add_span_processor", _add_span_processor)


def _ledger_url(settings: Settings) -> str:
    return os.environ.get(ENVIRONMENT_VARIABLE, "").strip() if settings.ledger is None else settings.ledger
