"""The calls without trace context that this process has seen lately."""

from collections.abc import Collection, Iterable

from ..._background import native
from ..._model import limits
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._model.span import Span
from ..._runs.lost_context import LostCalls

_SPARE_MANIFESTS = 1000


class RecentLostCalls(LostCalls):
    """Any thread may add to it, and its memory is bounded."""

    def __init__(self) -> None:
        super().__init__(kept_of_each_kind=4)
        self._lock = native.RLock()
        self.forgotten_until = 0
        """A failure that started at this time or earlier may have been given up."""

    def watch(self, manifest: FrozenManifest | None) -> bool:
        if manifest is None or manifest.digest in self.watched:
            return False
        with self._lock:
            return super().watch(manifest)

    def has_too_many_manifests(self, open_runs: Collection[object]) -> bool:
        return len(self.watched) > 2 * len(open_runs) + _SPARE_MANIFESTS

    def watch_only(self, manifests: Iterable[FrozenManifest]) -> None:
        with self._lock:
            self.forget_manifests()
            for manifest in manifests:
                self.watch(manifest)

    def add(self, span: Span) -> bool:
        with self._lock:
            has_failed = super().add(span)
            self._trim()
        return has_failed

    def add_failure(self, record: SpanRecord, process: str | None = None) -> None:
        with self._lock:
            super().add_failure(record, process)
            self._trim()

    def _trim(self) -> None:
        self.forgotten_until = max(self.forgotten_until, self.trim(limits.LOST_CALL_KINDS) or 0)
