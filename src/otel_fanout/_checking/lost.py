"""Picks out the root spans that could be some run's calls which lost their trace context.

Every worker holds all of these in memory, so a span is kept only if some manifest of the input could select it.
"""

import msgspec

from .. import attributes as wire
from .._dialects.reading import read_record
from .._model.manifest import FrozenManifest
from .._model.span import Span
from .._model.verdict import Finding
from .._runs.catalog import Catalog, has_manifest, inline_texts
from .._runs.lost_context import has_no_context, may_be_requested


class InlineManifests(msgspec.Struct):
    """What is known of the manifests that the input's spans carry. Each run may have its own, so not all are kept."""

    are_present: bool = False
    selecting: dict[str, str] = {}
    """One manifest for each distinct set of selectors that can fit a span which is no tool or agent."""

    def note(self, span: Span, catalog: Catalog) -> None:
        for text in inline_texts(span.attributes) if has_manifest(span) else ():
            self.are_present = True
            # Compiling a manifest takes long, and most have neither key.
            if '"span"' in text or '"attributes"' in text:
                self._note_selectors(catalog.resolve(text))

    def _note_selectors(self, manifest: FrozenManifest | Finding) -> None:
        if isinstance(manifest, FrozenManifest):
            selectors = [each.criteria for each in manifest.selectors.values()]
            self.selecting.setdefault(repr(selectors), manifest.to_json())

    def add(self, other: "InlineManifests") -> None:
        self.are_present |= other.are_present
        self.selecting |= other.selecting


class LostCallFilter:
    def __init__(self, catalog: Catalog, inline: InlineManifests) -> None:
        manifests = [*catalog.manifests, *map(FrozenManifest.from_json, inline.selecting.values())]
        self._manifests = [manifest for manifest in manifests if manifest.terms or manifest.requested_calls]
        self._wanted = frozenset().union(*(manifest.attribute_keys for manifest in self._manifests))
        self._any_name_may_fit = inline.are_present

    @property
    def is_needed(self) -> bool:
        return bool(self._manifests) or self._any_name_may_fit

    def passes(self, span: Span) -> bool:
        if not has_no_context(span) or wire.MANIFEST in span.attributes:
            return False
        record = read_record(span, self._wanted)
        if self._any_name_may_fit and (record.check is not None or not record.is_plain):
            return True
        return any(
            record.check in each.terms or each.fits(record) or may_be_requested(record, each)
            for each in self._manifests
        )
