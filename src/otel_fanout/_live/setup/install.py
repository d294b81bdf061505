"""`install` adds the processor to the application's tracer providers, whoever made them."""

import functools
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import Decision
from wrapt import wrap_function_wrapper

from ... import _sdk as sdk
from ..._faults import log_fault, logger
from ..._files import Sources, load_catalog
from ..._model.verdict import Verdict
from .. import vendors
from ..api.current import remember_provider
from ..tracking.hooks import trackers
from .processor import FanoutProcessor, manifests_in_environment

MakeProcessor = Callable[[], FanoutProcessor]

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
_FOR_LATER: list[tuple[MakeProcessor, Callable[[], bool]]] = []
"""For a provider that is made later: how to make its processor, and whether it should have one."""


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
    It logs a warning if there is no provider yet, or if the sampler drops runs.

    Args:
        tracer_provider: Default: the global one and MLflow's, also if they are made or replaced later.

    The other arguments are those of `FanoutProcessor`.

    Raises:
        ManifestError: A manifest cannot be used.
        LedgerError: The URL is wrong, or the ledger's schema is newer.
        TypeError: `tracer_provider` is not the SDK's.
    """
    if tracer_provider is not None and not isinstance(vendors.unwrapped(tracer_provider), TracerProvider):
        raise TypeError(
            f"tracer_provider is a {type(tracer_provider).__name__}; pass an opentelemetry.sdk.trace.TracerProvider, "
            "or leave it out"
        )
    loaded: list[Any] = load_catalog(manifests_in_environment() if manifests is None else manifests).manifests
    make = functools.partial(
        FanoutProcessor,
        loaded,
        meter_provider=meter_provider,
        logger_provider=logger_provider,
        ledger=ledger,
        on_verdict=on_verdict,
        placeholders=placeholders,
        integrations=integrations,
    )
    if tracer_provider is not None:
        vendors.adapt()
        _add_to_each(make, [tracer_provider])
        return
    add_to_application(make, later=_may_be_the_applications)
    if vendors.mlflow is None and not isinstance(vendors.unwrapped(trace.get_tracer_provider()), TracerProvider):
        logger.warning(_NO_PROVIDER)


def _may_be_the_applications() -> bool:
    """Whether a new provider may become the global one, or Logfire's or MLflow's. If not, it is a library's own."""
    return vendors.mlflow is not None or not isinstance(trace.get_tracer_provider(), TracerProvider)


def add_to_application(make: MakeProcessor, later: Callable[[], bool]) -> None:
    """Add a processor to the global provider and MLflow's, and to each one that is made while `later()` is true."""
    vendors.adapt()
    _add_to_each(make, [trace.get_tracer_provider(), vendors.mlflow.existing_provider() if vendors.mlflow else None])
    if not _FOR_LATER:
        # The SDK has no hook for a new provider.
        wrap_function_wrapper(TracerProvider, "__init__", _construct_and_add)
    _FOR_LATER.append((make, later))
    vendors.Mlflow.has_processor = True


def _construct_and_add(construct: Callable[..., None], provider: TracerProvider, args: Any, kwargs: Any) -> None:
    construct(*args, **kwargs)
    for make, is_wanted in _FOR_LATER:
        try:
            if is_wanted():
                _add(make(), provider)
        except Exception:
            log_fault("adding its processor to a new provider")


def _add_to_each(make: MakeProcessor, candidates: list[trace.TracerProvider | None]) -> None:
    """Each provider has a processor of its own, since it shuts its processors down."""
    found = dict.fromkeys(vendors.unwrapped(each) for each in candidates if each is not None)
    providers = [each for each in found if isinstance(each, TracerProvider)]
    for provider in providers:
        _add(make(), provider)
    if not providers:
        make().shutdown()  # so that wrong arguments raise now


def _add(processor: FanoutProcessor, provider: TracerProvider) -> None:
    held = sdk.processors_of(provider)
    earlier = next((each for each in trackers() if each in held), None)
    remember_provider(earlier or processor, provider)
    if earlier is not None:
        earlier._registry.absorb(processor._registry)
        # The new processor is needed only if the earlier one has taken over its ledger.
        if earlier._registry.ledger is not processor._registry.ledger:
            processor.shutdown()
            return
    # Not the provider's own method: Phoenix's would remove its exporter.
    TracerProvider.add_span_processor(provider, processor)
    if _drops_runs(provider):
        logger.warning(_DROPPING_SAMPLER, provider.sampler.get_description())


def _drops_runs(provider: TracerProvider) -> bool:
    """A sampler that keeps a share of the traces drops the lowest trace id or the highest."""
    try:
        results = [
            provider.sampler.should_sample(Context(), id, "fan_out", trace.SpanKind.INTERNAL, {})
            for id in (1, 2**128 - 1)
        ]
    except Exception:
        return False  # a sampler of the application's own may need a real span
    return any(result.decision is Decision.DROP for result in results)
