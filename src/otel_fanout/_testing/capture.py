"""Collects the verdicts that any processor gives during a test."""

from __future__ import annotations

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from .._core.verdict import Verdict
from .._files import Sources
from .._live import sdk
from .._live.processor import FanoutProcessor
from .._live.report import LISTENERS


class Capture:
    """The value of the `fanout` fixture, and a context manager for other test runners."""

    def __init__(self) -> None:
        self._verdicts: list[Verdict] = []
        self.looked = False
        """Whether the test has taken the verdicts into its own hands."""

    def __enter__(self) -> Capture:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
        provider = trace.get_tracer_provider()
        if isinstance(provider, TracerProvider) and not any(
            isinstance(each, FanoutProcessor) for each in sdk.processors_of(provider)
        ):
            provider.add_span_processor(FanoutProcessor(ledger="memory"))
        LISTENERS.append(self._verdicts.append)
        return self

    def __exit__(self, *exception: object) -> None:
        LISTENERS.remove(self._verdicts.append)

    def load(self, manifests: Sources) -> None:
        """Make manifests known by name on the global provider."""
        if isinstance(provider := trace.get_tracer_provider(), TracerProvider):
            provider.add_span_processor(FanoutProcessor(manifests, ledger="memory"))

    @property
    def verdicts(self) -> list[Verdict]:
        """All so far, in order. A test that reads them is not failed for them."""
        self.looked = True
        return list(self._verdicts)

    def assert_complete(self) -> None:
        """Fail with the report unless there was a run, and each one ended `complete` with its groups passing."""
        __tracebackhide__ = True
        if problem := self.problem():
            raise AssertionError(problem)

    def problem(self) -> str | None:
        verdicts = self.verdicts
        if not verdicts:
            return "no run was judged: no span with a manifest has ended under a FanoutProcessor"
        latest = {verdict.run_id: verdict for verdict in verdicts}
        return "\n\n".join(str(verdict) for verdict in latest.values() if verdict.status != "pass") or None
