"""The entry point for `opentelemetry-instrument`, which has none for span processors."""

from ... import _sdk as sdk
from ..._faults import logger
from ..._ledger.base import LedgerError
from ..._model.schema import ManifestError
from .install import add_to_application
from .settings import AUTO_VARIABLE, Settings, is_switched_on, load_manifests, manifests_in_environment


class FanoutInstrumentor:
    """Does what `install` does, and for every provider that the application makes later.

    It logs what `install` would raise, or the application's other instrumentations would not load.
    """

    def instrument(self, **_: object) -> None:
        paths = manifests_in_environment()
        if not (paths or is_switched_on(AUTO_VARIABLE, default=False)) or not sdk.is_supported():
            return
        manifests = []
        try:
            manifests = load_manifests(paths)
        except ManifestError as error:
            logger.error("no manifest was loaded, so runs will be uncertain: %s", error)
        try:
            add_to_application(Settings(manifests), later=lambda: True)
        except (LedgerError, ManifestError) as error:
            logger.error("otel-fanout is off: %s", error)
