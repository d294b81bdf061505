"""The entry point for `opentelemetry-instrument`, which has none for span processors."""

from functools import partial
from typing import Any

from ..._faults import logger
from ..._files import load_catalog
from ..._ledger.base import LedgerError
from ..._model.schema import ManifestError
from .install import add_to_application
from .processor import AUTO_VARIABLE, FanoutProcessor, is_switched_on, manifests_in_environment


class FanoutInstrumentor:
    """Does what `install` does, and for every provider that the application makes later.

    It logs what `install` would raise, or the application's other instrumentations would not load.
    """

    def instrument(self, **_: object) -> None:
        paths = manifests_in_environment()
        if not (paths or is_switched_on(AUTO_VARIABLE, default=False)):
            return
        manifests: list[Any] = []
        try:
            manifests = load_catalog(paths).manifests
        except ManifestError as error:
            logger.error("no manifest was loaded, so runs will be uncertain: %s", error)
        try:
            add_to_application(partial(FanoutProcessor, manifests), later=lambda: True)
        except LedgerError as error:
            logger.error("otel-fanout is off: %s", error)
