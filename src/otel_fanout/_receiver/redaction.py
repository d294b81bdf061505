"""Takes the content out of a span as it comes in, before it is known which run, if any, the span belongs to.

Expressions need the content, so those of every known manifest are run at once. Known are the loaded manifests, and the
latest inline ones that any receiver on the ledger has seen.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

from .._dialects.content import without_content
from .._dialects.reading import read_record
from .._dialects.table import OPERATION
from .._ledger.connection import Transaction
from .._model.manifest import FrozenManifest
from .._model.span import Span
from .._model.text import SECOND
from .._runs.catalog import Catalog, inline_texts
from .._runs.evaluation import OUTCOMES, outcomes_of
from .._runs.membership import may_be_parent
from .fingerprints import Fingerprinter, conditions_of, may_hold_content, on_content

_REMEMBERED = 32
_REMEMBERED_LENGTH = 2**18
"""How many inline manifests that read content are remembered, and how long each may be."""
_SHARED_EVERY = 60 * SECOND


class Redactor:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._remembered: dict[object, FrozenManifest] = {}
        """The inline manifests that read content, the most recently seen one last."""
        self._shared: dict[object, int] = {}
        """When each of those manifests was last written to the ledger."""
        self._unshared: set[object] = set()
        self._stored: set[str] = set()
        """The keys that the ledger had at the last look."""
        self._prepare()

    def _prepare(self) -> None:
        known = [*self._catalog.manifests, *self._remembered.values()]
        self._evaluated = [manifest for manifest in known if manifest.has_expressions]
        self._fingerprinter = Fingerprinter({each for manifest in known for each in conditions_of(manifest)})

    def redact(self, span: Span) -> Span:
        copy = without_content(span)
        self._fingerprinter.mark(copy, span)
        if self._evaluated and (outcomes := outcomes_of(span, self._evaluated)):
            copy.attributes[OUTCOMES] = outcomes
        if may_hold_content(span.name) and read_record(span).is_plain and not may_be_parent(span, self._catalog):
            self._fingerprinter.withhold_name(copy)
        return copy

    def stand_in(self, trace: int, id: int, logged: dict[str, Any]) -> Span:
        """Return a span that holds only what remains of the attributes that a model call's log events gave."""
        return self.redact(Span(trace, id, None, "", "", 0, 0, False, logged | {OPERATION: "chat"}))

    def learn(self, span: Span) -> None:
        """If the span has an inline manifest, use it on the content of the spans that come from now on."""
        for manifest in inline_manifests(span, self._catalog):
            if (key := self._remember(manifest)) is not None:
                self._unshared.add(key)

    def _remember(self, manifest: FrozenManifest) -> object | None:
        conditions = on_content(conditions_of(manifest))
        if not (manifest.has_expressions or conditions) or len(manifest.to_json()) > _REMEMBERED_LENGTH:
            return None
        key = manifest.evaluation_key, frozenset(conditions)
        is_new = key not in self._remembered
        self._remembered[key] = self._remembered.pop(key, manifest)
        if len(self._remembered) > _REMEMBERED:
            del self._remembered[oldest := next(iter(self._remembered))]
            self._shared.pop(oldest, None)
        if is_new:
            self._prepare()
        return key

    def share(self, transaction: Transaction) -> None:
        """Store the inline manifests that this process has seen, unless it did so a moment ago."""
        now, seen, self._unshared = transaction.now, self._unshared & self._remembered.keys(), set()
        due = [key for key in seen if self._shared.get(key, 0) + _SHARED_EVERY < now]
        self._shared |= dict.fromkeys(due, now)
        texts = [self._remembered[key].to_json() for key in due]
        rows = sorted({(hashlib.sha256(text.encode()).hexdigest(), now, text) for text in texts})
        transaction.insert("fanout_manifests", rows, "ON CONFLICT (key) DO UPDATE SET seen_at = excluded.seen_at")

    def catch_up(self, transaction: Transaction) -> None:
        """Learn the inline manifests that other processes have stored, and delete the oldest."""
        keys = [key for (key,) in transaction.select("SELECT key FROM fanout_manifests ORDER BY seen_at DESC")]
        # Several processes may each have stored a variant of one manifest.
        kept, stale = keys[: 4 * _REMEMBERED], keys[4 * _REMEMBERED :]
        sql = "SELECT body FROM fanout_manifests WHERE key IN (...) ORDER BY seen_at"
        for (text,) in transaction.select_in(sql, set(kept) - self._stored):
            if isinstance(manifest := self._catalog.resolve(text), FrozenManifest):
                self._remember(manifest)
        self._stored = set(kept)
        transaction.execute_in("DELETE FROM fanout_manifests WHERE key IN (...)", stale)


def inline_manifests(span: Span, catalog: Catalog) -> Iterator[FrozenManifest]:
    for text in inline_texts(span.attributes):
        if isinstance(found := catalog.resolve(text), FrozenManifest):
            yield found
