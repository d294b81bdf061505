"""Integrations tell what a framework's spans leave out. Each attaches by itself when its framework is imported."""

from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

from .._faults import logger
from .._otel import observed


class Integration(NamedTuple):
    name: str
    """Its module in this package, which has a function `attach()`."""
    trigger: str
    """The module whose import attaches it."""
    scopes: tuple[str, ...]
    """The instrumentation scopes whose tools cannot be trusted without it."""


INTEGRATIONS: tuple[Integration, ...] = ()


@cache
def attach() -> None:
    from wrapt import register_post_import_hook

    for integration in INTEGRATIONS:
        register_post_import_hook(partial(_attach_one, integration), integration.trigger)


def _attach_one(integration: Integration, framework: object) -> None:
    try:
        import_module(f"{__name__}.{integration.name}").attach()
    except Exception as error:
        observed.UNSEEN_SCOPES.update(integration.scopes)
        logger.warning(
            "otel-fanout cannot attach to %s (%r), so its tools are unverified under `proof: status`; "
            "use a version that docs/frameworks.md lists, or check their results",
            integration.trigger,
            error,
        )
