"""Takes the content out of a span as it comes in, before it is known which run, if any, the span belongs to.

Expressions need the content, so those of every known manifest that fits the span are run at once. Selectors need only
equality, so each attribute that is dropped leaves a hash, by which a manifest that comes later can still find it.
"""

from collections.abc import Iterable, Iterator

from .. import attributes as wire
from .._dialects.content import without_content
from .._model.manifest import FrozenManifest
from .._model.schema import Selector
from .._model.span import Span
from .._model.values import attribute_text, read_list
from .._runs.catalog import Catalog
from .._runs.evaluation import OUTCOMES, outcomes_of

HASHES = "fanout.replay.hashes"
_REMEMBERED = 32
_REMEMBERED_LENGTH = 2**18
"""How many inline manifests with expressions are remembered, and how long each may be."""


class Redactor:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._loaded = [manifest for manifest in catalog.manifests if manifest.has_expressions]
        self._remembered: dict[object, FrozenManifest] = {}
        self._evaluated = self._loaded
        of_parents = catalog.parents.attribute_keys if catalog.parents else frozenset()
        self._wanted = of_parents.union(*(manifest.attribute_keys for manifest in catalog.manifests))

    def learn(self, span: Span) -> None:
        """If the span has an inline manifest, its expressions are run on the spans that come from now on."""
        for manifest in _inline_manifests(span, self._catalog):
            if manifest.has_expressions and len(manifest.to_json()) <= _REMEMBERED_LENGTH:
                key = manifest.evaluation_key
                self._remembered[key] = self._remembered.pop(key, manifest)
                if len(self._remembered) > _REMEMBERED:
                    del self._remembered[next(iter(self._remembered))]
                self._evaluated = [*self._loaded, *self._remembered.values()]

    def redact(self, span: Span) -> Span:
        copy = without_content(span, self._wanted)
        kept = copy.attributes
        kept[HASHES] = [
            hash((key, value if type(value) is str else attribute_text(value)))
            for key, value in span.attributes.items()
            if kept.get(key) is not value
        ]
        if self._evaluated and (outcomes := outcomes_of(span, self._evaluated)):
            kept[OUTCOMES] = outcomes
        return copy


def has_manifest(span: Span) -> bool:
    return wire.MANIFEST in span.attributes or wire.REPLAY_MANIFESTS in span.attributes


def restore_attributes(parents: Iterable[Span], spans: Iterable[Span], catalog: Catalog) -> None:
    """Give back to the spans those attributes that the inline manifests of the parents select by."""
    manifests = (manifest for parent in parents for manifest in _inline_manifests(parent, catalog))
    pairs = {hash(pair): pair for manifest in manifests if manifest.attribute_keys for pair in _selected(manifest)}
    for span in spans if pairs else ():
        span.attributes.update(pairs[each] for each in span.attributes[HASHES] if each in pairs)


def _inline_manifests(span: Span, catalog: Catalog) -> Iterator[FrozenManifest]:
    for text in (span.attributes.get(wire.MANIFEST), *read_list(span.attributes.get(wire.REPLAY_MANIFESTS, ()))):
        if isinstance(text, str) and "{" in text and isinstance(found := catalog.resolve(text), FrozenManifest):
            yield found


def _selected(manifest: FrozenManifest) -> Iterator[tuple[str, str]]:
    for selector in (*manifest.selectors.values(), manifest.join, *manifest.forbidden):
        if isinstance(selector, Selector):
            yield from ((key, attribute_text(value)) for key, value in selector.attributes.items())
