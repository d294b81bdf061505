"""`install` adds the processor to the application's tracer providers, whoever made them."""

import re
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Sampler
from wrapt import wrap_function_wrapper

from ... import _sdk as sdk
from ..._faults import log_fault, logger
from ..._files import Sources
from ..._model.verdict import Verdict
from .. import vendors
from .processor import FanoutProcessor, processor_of
from .settings import Settings, combined, load_manifests

_NO_PROVIDER = (
    "otel-fanout judges nothing until there is a TracerProvider of the OpenTelemetry SDK, and there is none yet. "
    "Call install() after your vendor's set-up or trace.set_tracer_provider(TracerProvider()), "
    "or pass tracer_provider=."
)
_DROPPING_SAMPLER = (
    "otel-fanout cannot judge the runs that the sampler %s drops, and their gates answer uncertain. "
    "Record every span and export a share: wrap it in AlwaysRecordSampler (opentelemetry-sdk 1.46.1 or later), "
    "or sample in a Collector."
)
_DROPS_TRACES = re.compile(r"(ParentBased\{root:)?(AlwaysOffSampler|TraceIdRatioBased\{(?!1(\.0)?\}))")
_FOR_LATER: list[tuple[Settings, Callable[[], bool]]] = []
"""The settings for providers that are made later, each with a function that says whether a new one should get them."""


def install(
    manifests: Sources | None = None,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: MeterProvider | None = None,
    logger_provider: Any = None,
    ledger: str | None = None,
    on_verdict: Callable[[Verdict], object] | None = None,
    placeholders: bool = True,
    integrations: bool | None = None,
) -> None:
    """Judge the application's runs. Call it once tracing is set up. It leaves every exporter as it is.

    A second call adds its manifests and its `on_verdict` to the first, and each run is still judged once.
    It logs a warning if there is no provider yet, or if the sampler drops runs. If the SDK has changed in a way
    that otel-fanout cannot follow, it logs an error and leaves the application alone, with the gates shut.

    Args:
        tracer_provider: Default: the global one and MLflow's, also if they are made or replaced later.

    The other arguments are those of `FanoutProcessor`.

    Raises:
        ManifestError: A manifest cannot be used, or differs from an installed one with its name and version.
        LedgerError: The URL is wrong, or the ledger's schema is newer.
        TypeError: `tracer_provider` is not the SDK's.
    """
    if tracer_provider is not None and not isinstance(vendors.unwrapped(tracer_provider), TracerProvider):
        raise TypeError(
            f"tracer_provider is a {type(tracer_provider).__name__}; pass an opentelemetry.sdk.trace.TracerProvider, "
            "or leave it out"
        )
    settings = Settings(
        load_manifests(manifests), meter_provider, logger_provider, ledger, on_verdict, placeholders, integrations
    )
    if not sdk.is_supported():
        return
    if tracer_provider is not None:
        vendors.adapt()
        _add_to_each(settings, [tracer_provider])
        return
    add_to_application(settings, later=_may_be_the_applications)
    if vendors.mlflow is None and not isinstance(vendors.unwrapped(trace.get_tracer_provider()), TracerProvider):
        logger.warning(_NO_PROVIDER)


def _may_be_the_applications() -> bool:
    """A new provider that cannot become the global one, or Logfire's or MLflow's, is some library's own."""
    return vendors.mlflow is not None or not isinstance(trace.get_tracer_provider(), TracerProvider)


def add_to_application(settings: Settings, later: Callable[[], bool]) -> None:
    """Add a processor to the global provider and MLflow's, and to each one that is made while `later()` is true."""
    for earlier, _ in _FOR_LATER if later() else ():
        combined(earlier.manifests, settings.manifests)  # A conflict must raise now, and not when a provider is made.
    vendors.adapt()
    mlflows = vendors.mlflow.existing_provider() if vendors.mlflow else None
    _add_to_each(settings, [trace.get_tracer_provider(), mlflows])
    if not _FOR_LATER:
        # The SDK has no hook for a new provider.
        wrap_function_wrapper(TracerProvider, "__init__", _construct_and_add)
    _FOR_LATER.append((settings, later))
    vendors.Mlflow.has_processor = True


def _construct_and_add(construct: Callable[..., None], provider: TracerProvider, args: Any, kwargs: Any) -> None:
    construct(*args, **kwargs)
    for settings, is_wanted in _FOR_LATER:
        try:
            if is_wanted():
                _add(settings, provider)
        except Exception:
            log_fault("adding its processor to a new provider")


def _add_to_each(settings: Settings, candidates: list[trace.TracerProvider | None]) -> None:
    """Each provider gets a processor of its own, since it shuts its processors down."""
    found = dict.fromkeys(vendors.unwrapped(each) for each in candidates if each is not None)
    providers = [each for each in found if isinstance(each, TracerProvider)]
    for provider in providers:
        _add(settings, provider)
    if not providers:
        FanoutProcessor(**vars(settings)).shutdown()  # This makes wrong arguments raise now.


def _add(settings: Settings, provider: TracerProvider) -> None:
    if (processor := processor_of(provider)) is not None:
        processor._add_settings(settings)
        return
    # Not the provider's own method: Phoenix's would remove its exporter.
    TracerProvider.add_span_processor(provider, FanoutProcessor(**vars(settings)))
    if _drops_runs(provider.sampler):
        logger.warning(_DROPPING_SAMPLER, provider.sampler.get_description())


def _drops_runs(sampler: Sampler) -> bool:
    """Only the SDK's own samplers can be told by their description. The application's may decide in any way."""
    return type(sampler).__module__ == Sampler.__module__ and bool(_DROPS_TRACES.match(sampler.get_description()))
