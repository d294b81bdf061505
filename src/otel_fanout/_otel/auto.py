"""The entry point for `opentelemetry-instrument`, which has none for span processors."""

import functools
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from .._faults import logger
from .._files import load_catalog
from .._ledger.base import LedgerError
from .._model.schema import ManifestError
from .processor import AUTO_VARIABLE, FanoutProcessor, is_switched_on, manifests_in_environment


class FanoutInstrumentor:
    """Adds a processor to the global provider, and to each one that the application makes later."""

    def instrument(self, **_: object) -> None:
        paths = manifests_in_environment()
        if not (paths or is_switched_on(AUTO_VARIABLE, default=False)) or hasattr(
            TracerProvider.__init__, "adds_fanout"
        ):
            return
        manifests: list[Any] = []
        try:
            manifests = load_catalog(paths).manifests
        except ManifestError as error:
            # Raising would keep the application's other instrumentations from loading.
            logger.error("no manifest was loaded, so runs will be uncertain: %s", error)

        def add_to(provider: TracerProvider) -> None:
            try:
                provider.add_span_processor(FanoutProcessor(manifests))
            except LedgerError as error:
                logger.error("otel-fanout is off: %s", error)

        construct = TracerProvider.__init__

        @functools.wraps(construct)
        def construct_and_add(provider: TracerProvider, *args: Any, **kwargs: Any) -> None:
            construct(provider, *args, **kwargs)
            add_to(provider)

        construct_and_add.adds_fanout = True  # type: ignore[attr-defined]
        TracerProvider.__init__ = construct_and_add  # type: ignore[assignment,method-assign]
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            add_to(provider)
