"""What the packages of tracing vendors need so that a verdict reaches them whole. It imports none of them."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

from opentelemetry import trace
from wrapt import register_post_import_hook

from .. import attributes as wire
from .._emit.conventions import EVALUATION, EVALUATION_NAME
from .._faults import log_fault
from .._model.verdict import State, Verdict
from .sdk import Values


def langfuse_marks(verdict: Verdict | None = None) -> Values:
    """Langfuse exports only spans with a `gen_ai.*` attribute, and filters only on its own metadata."""
    if "langfuse" not in sys.modules:
        return {}
    marks = {EVALUATION_NAME: EVALUATION}
    if verdict is not None:
        marks["langfuse.observation.metadata.fanout_state"] = verdict.state.value
        marks["langfuse.observation.metadata.fanout_reason"] = verdict.reason
        if verdict.overlap.status is not None:
            marks["langfuse.observation.metadata.fanout_overlap"] = verdict.overlap.status
        # A trace keeps one value, and a complete run must not hide another run's fault.
        if verdict.state is not State.COMPLETE:
            marks["langfuse.trace.metadata.fanout_state"] = verdict.state.value
    return marks


_NOT_SECRET = (
    wire.SUMMARY,
    wire.MANIFEST,
    wire.RUN_MANIFEST,
    wire.BRANCH_ID,
    wire.CHECK_BRANCH,
    wire.PLACEHOLDER_BRANCH,
    wire.GROUP_NAME,
    wire.OVERLAP_FINDING,
    wire.BRANCHES_MISSING,
    wire.BRANCHES_FAILED,
    wire.BRANCHES_UNVERIFIED,
    wire.BRANCHES_CONFLICTING,
)


def _keep_names_in_logfire(logfire: ModuleType) -> None:
    """Logfire scrubs any value that holds a word such as `auth`, as a branch's name may."""
    logfire.DEFAULT_LOGFIRE_INSTANCE.config.scrubber.SAFE_KEYS.update(_NOT_SECRET)


def summary_of(verdict: Verdict) -> str:
    """Under Logfire it leaves out the text given to `run.fail`, whose own attribute is still scrubbed."""
    if verdict.reason == "parent_failed" and "logfire" in sys.modules:
        return verdict.summary.replace(verdict.findings[0].message, "the parent failed")
    return verdict.summary


def unwrapped(provider: trace.TracerProvider) -> trace.TracerProvider:
    """Logfire's provider is a proxy around the SDK's, which each `logfire.configure` replaces."""
    return getattr(provider, "provider", provider)


class Mlflow:
    """MLflow keeps a provider and a current span of its own. It replaces the provider when its settings change."""

    has_processor = False
    """Whether each provider that it makes gets one."""

    def __init__(self, module: ModuleType) -> None:
        self._context = module.mlflow_runtime_context
        self.existing_provider: Callable[[], trace.TracerProvider | None] = module.provider.get
        self.provider: Callable[[], trace.TracerProvider] = module.get_bridged_tracer_provider

    def current_span(self) -> trace.Span:
        span = trace.get_current_span(self._context.get_current())
        # MLflow's stand-in for a span that it could not start has no context.
        return span if span.is_recording() else trace.INVALID_SPAN

    def attach(self, span: trace.Span) -> Any:
        """Have MLflow start its spans below this one. Not below another provider's, where it would drop them."""
        if "mlflow.traceRequestId" not in getattr(span, "attributes", ()):
            return None
        return self._context.attach(trace.set_span_in_context(span, self._context.get_current()))

    def detach(self, token: Any) -> None:
        try:
            if token is not None:
                self._context.detach(token)
        except ValueError:
            pass  # a generator was closed from another context

    @contextmanager
    def around(self, span: trace.Span, block: AbstractContextManager[object]) -> Iterator[None]:
        token = self.attach(span)
        try:
            with block:
                yield
        finally:
            self.detach(token)


mlflow: Mlflow | None = None
"""Set once `install` has been called and MLflow is imported."""


def _follow_mlflow(module: ModuleType) -> None:
    global mlflow
    mlflow = Mlflow(module)


@functools.cache
def adapt() -> None:
    """Adapt to each vendor's package now, or when it is imported."""
    for name, step in (("logfire", _keep_names_in_logfire), ("mlflow.tracing.provider", _follow_mlflow)):
        register_post_import_hook(functools.partial(_guarded, step), name)


def _guarded(step: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        step(module)
    except Exception:
        log_fault(f"adapting to this version of {module.__name__}")
