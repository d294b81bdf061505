"""The arguments of `install` and `FanoutProcessor`, with the environment's defaults filled in."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from opentelemetry.metrics import MeterProvider

from ..._files import Sources, load_catalog
from ..._model.manifest import FrozenManifest
from ..._model.schema import ManifestError
from ..._model.text import printable
from ..._model.verdict import Verdict

MANIFESTS_VARIABLE = "OTEL_FANOUT_MANIFESTS"
AUTO_VARIABLE = "OTEL_FANOUT_AUTO"
INTEGRATIONS_VARIABLE = "OTEL_FANOUT_INTEGRATIONS"


@dataclass(frozen=True)
class Settings:
    manifests: list[FrozenManifest]
    meter_provider: MeterProvider | None = None
    logger_provider: Any = None
    ledger: str | None = None
    on_verdict: Callable[[Verdict], object] | None = None
    placeholders: bool = True
    integrations: bool | None = None


def load_manifests(sources: Sources | None) -> list[FrozenManifest]:
    return load_catalog(manifests_in_environment() if sources is None else sources).manifests


def combined(installed: Iterable[FrozenManifest], added: Iterable[FrozenManifest]) -> list[FrozenManifest]:
    """Raise ManifestError if a manifest would replace another, since it could be looser."""
    by_label = {manifest.label: manifest for manifest in installed}
    for manifest in added:
        if by_label.setdefault(manifest.label, manifest) != manifest:
            problem = f"a different {manifest.label} is already installed; change the new one's name or version"
            raise ManifestError(printable(problem))
    return list(by_label.values())


def manifests_in_environment() -> list[str]:
    return [path.strip() for path in os.environ.get(MANIFESTS_VARIABLE, "").split(os.pathsep) if path.strip()]


def is_switched_on(variable: str, *, default: bool) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    return value in ("true", "1", "yes", "on") if value else default
