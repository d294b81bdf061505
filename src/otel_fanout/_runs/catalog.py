"""The loaded manifests: found by the attribute `fanout.manifest`, or by their `parent` selectors."""

from collections.abc import Iterable
from functools import lru_cache

from .. import attributes as wire
from .._dialects.reading import IDENTITY_KEYS
from .._dialects.table import AGENT_OPERATION, TOOL_OPERATION
from .._model.manifest import FrozenManifest
from .._model.matching import Index
from .._model.record import SpanRecord
from .._model.schema import ManifestError, names_in, suggest
from .._model.span import Span
from .._model.text import listing, quote
from .._model.values import Attributes, read_list
from .._model.verdict import Finding

# Longer inline manifests are mostly built for one run, and must not outlive it.
_CACHED_LENGTH = 4096


class NotLoaded(Finding, frozen=True):
    """The run names a manifest that may be sound, but was not given."""


class Catalog:
    def __init__(self, manifests: Iterable[FrozenManifest] = ()) -> None:
        self.manifests = sorted(manifests, key=lambda manifest: manifest.version)
        self._latest = {manifest.name: manifest for manifest in self.manifests}
        self._by_reference = self._latest | {manifest.label: manifest for manifest in self.manifests}
        self.auto = next((manifest for manifest in self._latest.values() if manifest.is_auto), None)
        selectors = {name: it.parent for name, it in self._latest.items() if it.parent and it is not self.auto}
        self.parents = Index(selectors.items()) if selectors else None
        self.selected_by_parent = selectors.keys()
        """The names of the manifests that have a `parent` selector."""
        given = [manifest for manifest in self.manifests if manifest is not self.auto]
        self.single = given[0] if len(given) == 1 and given[0].parent is None else None
        """The only manifest, if it has no `parent`. `check` and `serve` also apply it to the roots of traces."""
        self._has_patterns = bool(self.parents and self.parents.patterns)
        self._names: set[str] = set()
        self._keys: set[str] = set()
        for selector in selectors.values():
            operation = TOOL_OPERATION if selector.tool else AGENT_OPERATION
            named = names_in(selector.tool or selector.agent)
            self._names |= {*names_in(selector.span), *named, *(f"{operation} {name}" for name in named)}
            self._keys |= set() if selector.span else selector.attributes.keys() or IDENTITY_KEYS

    def may_select(self, name: str, attributes: Attributes) -> bool:
        """Whether the span could fit a `parent` selector. This quick test spares most spans a closer look."""
        return self._has_patterns or name in self._names or not self._keys.isdisjoint(attributes)

    def loaded(self, label: str | None, digest: str | None) -> FrozenManifest | None:
        """The manifest with this label and digest, or None if it was built at run time."""
        manifest = self._by_reference.get(label or "")
        return manifest if manifest is not None and manifest.digest == digest else None

    def resolve(self, reference: object) -> FrozenManifest | Finding:
        if not isinstance(reference, str):
            return _invalid("fanout.manifest is not text; give a loaded manifest's name, or JSON")
        if (manifest := self._by_reference.get(reference)) is not None:
            return manifest
        if reference in ("auto", "auto@1"):
            return FrozenManifest.auto()
        if reference.lstrip().startswith("{"):
            return _cached_inline(reference) if len(reference) <= _CACHED_LENGTH else _inline(reference)
        remedy = "load it with install(manifests) or --manifest, and give its name, never a path"
        if self.manifests:
            remedy = suggest(reference, sorted(self._by_reference), f"{remedy}; loaded are")
        return NotLoaded("manifest_invalid", None, f"no manifest is loaded under the name {quote(reference)}; {remedy}")

    def select(
        self, span: SpanRecord, enclosing: str | None, between: Iterable[SpanRecord]
    ) -> FrozenManifest | Finding | None:
        """The manifest whose `parent` selector the span fits.

        `enclosing` names the manifest of the run above ("" if that has none), and `between` are the spans up to that
        run's parent.
        """
        names = self.parents.fits(span) if self.parents else ()
        if len(names) > 1:
            return _invalid(f"the span fits the `parent` of the manifests {listing(names)}; narrow their selectors")
        if not names:
            return None
        # One agent often has two nested spans. Only a call through a tool starts it anew.
        if names[0] == enclosing and not any(_calls_a_tool(each) for each in between):
            return None
        return self._latest[names[0]]


def has_manifest(span: Span) -> bool:
    return wire.MANIFEST in span.attributes or wire.REPLAY_MANIFESTS in span.attributes


def inline_texts(attributes: Attributes) -> list[str]:
    """Return the JSON text of each manifest that a span carries inline."""
    given = attributes.get(wire.MANIFEST), *read_list(attributes.get(wire.REPLAY_MANIFESTS, ()))
    return [text for text in given if isinstance(text, str) and "{" in text]


def _calls_a_tool(span: SpanRecord) -> bool:
    return span.branch is not None or (span.tool is not None and span.agent is None)


def _invalid(message: str) -> Finding:
    return Finding("manifest_invalid", None, message)


def _inline(text: str) -> FrozenManifest | Finding:
    try:
        return FrozenManifest.from_json(text)
    except ManifestError as error:
        return _invalid(f"inline manifest: {error}")


_cached_inline = lru_cache(maxsize=64)(_inline)
