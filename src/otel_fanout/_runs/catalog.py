"""The loaded manifests: found by the attribute `fanout.manifest`, or by their `parent` selectors."""

from collections.abc import Iterable
from functools import lru_cache

from .._dialects.reading import IDENTITY_KEYS
from .._dialects.table import AGENT_OPERATION, TOOL_OPERATION
from .._model.manifest import FrozenManifest
from .._model.matching import Index
from .._model.record import SpanRecord
from .._model.schema import ManifestError, suggest
from .._model.text import listing, quote
from .._model.verdict import Finding

# Larger ones are mostly built for one run, and must not outlive it.
_CACHED_LENGTH = 4096


class NotLoaded(Finding, frozen=True):
    """The run names a manifest that may be sound, but was not given."""


class Catalog:
    def __init__(self, manifests: Iterable[FrozenManifest] = ()) -> None:
        self.manifests = sorted(manifests, key=lambda manifest: manifest.version)
        latest = {manifest.name: manifest for manifest in self.manifests}
        self._by_reference = latest | {manifest.label: manifest for manifest in self.manifests}
        self._latest = latest
        selectors = {name: manifest.parent for name, manifest in latest.items() if manifest.parent}
        self.parents = Index(selectors.items()) if selectors else None
        # A span with none of these names and keys is no parent, which spares most spans a closer look.
        names: set[str | None] = set()
        keys: set[str] = set()
        for selector in selectors.values():
            named = selector.tool or selector.agent
            names |= {selector.span, named, f"{TOOL_OPERATION if selector.tool else AGENT_OPERATION} {named}"}
            keys |= set() if selector.span else selector.attributes.keys() or IDENTITY_KEYS
        self.parent_names, self.parent_keys = frozenset(names), frozenset(keys)

    def holds(self, label: str | None, digest: str | None) -> bool:
        manifest = self._by_reference.get(label or "")
        return manifest is not None and manifest.digest == digest

    def resolve(self, reference: object) -> FrozenManifest | Finding:
        if not isinstance(reference, str):
            return _invalid("fanout.manifest is not text; give a loaded manifest's name, or JSON")
        if (manifest := self._by_reference.get(reference)) is not None:
            return manifest
        if reference.lstrip().startswith("{"):
            return _cached_inline(reference) if len(reference) <= _CACHED_LENGTH else _inline(reference)
        remedy = "load it with FanoutProcessor(manifests=...) or --manifest, and give its name, never a path"
        if self.manifests:
            remedy = suggest(reference, sorted(self._by_reference), f"{remedy}; loaded are")
        return NotLoaded("manifest_invalid", None, f"no manifest is loaded under the name {quote(reference)}; {remedy}")

    def select(
        self, step: SpanRecord, enclosing: str | None, between: Iterable[SpanRecord]
    ) -> FrozenManifest | Finding | None:
        """The manifest whose `parent` selector the step fits.

        `enclosing` names the manifest of the run above, and `between` are the steps up to that run's parent.
        """
        names = self.parents.fits(step) if self.parents else ()
        if len(names) > 1:
            return _invalid(f"the span fits the `parent` of the manifests {listing(names)}; narrow their selectors")
        # One agent often has two nested spans. Only a call through a tool starts it anew.
        if not names or (names[0] == enclosing and not any(_calls_a_tool(each) for each in between)):
            return None
        return self._latest[names[0]]


def _calls_a_tool(step: SpanRecord) -> bool:
    return step.branch is not None or (step.tool is not None and step.agent is None)


def _invalid(message: str) -> Finding:
    return Finding("manifest_invalid", None, message)


def _inline(text: str) -> FrozenManifest | Finding:
    try:
        return FrozenManifest.from_json(text)
    except ManifestError as error:
        return _invalid(f"inline manifest: {error}")


_cached_inline = lru_cache(maxsize=64)(_inline)
