"""Collects the verdicts that any processor gives during a test."""

from __future__ import annotations

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from .._emit.reporter import LISTENERS
from .._files import Sources, load_catalog
from .._ledger.opening import open_ledger
from .._live.setup.processor import FanoutProcessor, processor_of
from .._live.state.registry import RunRegistry
from .._live.state.run import Run
from .._live.tracking.hooks import all_registries
from .._model.verdict import Verdict
from .._runs.catalog import Catalog


class Capture:
    """The value of the `fanout` fixture, and a context manager for other test runners."""

    def __init__(self) -> None:
        self._verdicts: list[Verdict] = []
        self.looked = False
        """Whether the test has taken the verdicts into its own hands."""

    def __enter__(self) -> Capture:
        self._registry = registry = _global_registry()
        # Neither manifests nor run ids carry over from one test to the next.
        self._before = registry.catalog, registry.ledger, registry.processes
        if not registry.ledger.shared:
            registry.ledger = open_ledger(None)
        self._older = set(_open_runs())
        LISTENERS.append(self._verdicts.append)
        return self

    def __exit__(self, *exception: object) -> None:
        LISTENERS.remove(self._verdicts.append)
        if self._registry.processes is not self._before[2]:  # The test has installed a shared ledger.
            self._registry.processes.shutdown()
        self._registry.catalog, self._registry.ledger, self._registry.processes = self._before

    def load(self, manifests: Sources) -> None:
        """Make manifests known by name on the global provider, for this test."""
        self._registry.catalog = Catalog([*self._registry.catalog.manifests, *load_catalog(manifests).manifests])

    @property
    def verdicts(self) -> list[Verdict]:
        """All the verdicts so far, in order. A test that reads them is not failed for them."""
        self.looked = True
        return list(self._verdicts)

    def assert_complete(self) -> None:
        """Fail with the report unless there was a run, and each one ended `complete` with its groups passing."""
        __tracebackhide__ = True
        if problem := self.problem():
            raise AssertionError(problem)

    def problem(self) -> str | None:
        standing: list[Verdict] = []
        for verdict in [*self._verdicts, *(run.verdict() for run in _open_runs() if run not in self._older)]:
            standing = [*(each for each in standing if not _supersedes(verdict, each)), verdict]
        if not standing:
            return "no run was judged: no span with a manifest has ended under a FanoutProcessor"
        return "\n\n".join(str(verdict) for verdict in standing if verdict.status != "pass") or None


def _supersedes(later: Verdict, earlier: Verdict) -> bool:
    unfinished = earlier.outcome in ("open", "suspended")
    return later.run_id == earlier.run_id and (unfinished or later.corrected or later.revisions > earlier.revisions)


def _open_runs() -> list[Run]:
    return [run for registry in all_registries() for run in registry.open.copy()]


def _global_registry() -> RunRegistry:
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
    provider = trace.get_tracer_provider()
    processor = processor_of(provider) if isinstance(provider, TracerProvider) else None
    if processor is None:
        processor = FanoutProcessor(ledger="memory")
        if hasattr(provider, "add_span_processor"):
            provider.add_span_processor(processor)
    return processor._registry
