"""Finds the provider and the current span of tracing vendors that keep their own. It imports none of them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any

from opentelemetry import trace
from wrapt import register_post_import_hook

from .._emit.vendors import keep_names_in_logfire
from .._faults import log_fault


def unwrapped(provider: trace.TracerProvider) -> trace.TracerProvider:
    """Logfire's provider is a proxy around the SDK's, which each `logfire.configure` replaces."""
    return getattr(provider, "provider", provider)


class Mlflow:
    """MLflow keeps a provider and a current span of its own. It replaces the provider when its settings change."""

    has_processor = False
    """Whether each provider that MLflow makes gets a FanoutProcessor."""

    def __init__(self, module: ModuleType) -> None:
        self._context = module.mlflow_runtime_context
        self.existing_provider: Callable[[], trace.TracerProvider | None] = module.provider.get
        self.provider: Callable[[], trace.TracerProvider] = module.get_bridged_tracer_provider

    def current_span(self) -> trace.Span:
        span = trace.get_current_span(self._context.get_current())
        # MLflow's stand-in for a span that it could not start has no context.
        return span if span.is_recording() else trace.INVALID_SPAN

    def attach(self, span: trace.Span) -> Any:
        """Have MLflow start its spans below this one, unless it is another provider's span: MLflow would drop them."""
        if "mlflow.traceRequestId" not in getattr(span, "attributes", ()):
            return None
        return self._context.attach(trace.set_span_in_context(span, self._context.get_current()))

    def detach(self, token: Any) -> None:
        try:
            if token is not None:
                self._context.detach(token)
        except ValueError:
            pass  # A generator was closed from another context.

    @contextmanager
    def around(self, span: trace.Span, block: AbstractContextManager[object]) -> Iterator[None]:
        token = self.attach(span)
        try:
            with block:
                yield
        finally:
            self.detach(token)


mlflow: Mlflow | None = None
"""This is set once `install` has been called and MLflow is imported."""


def _follow_mlflow(module: ModuleType) -> None:
    global mlflow
    mlflow = Mlflow(module)


@functools.cache
def adapt() -> None:
    """Adapt to each vendor's package now, or when it is imported."""
    for name, step in (("logfire", keep_names_in_logfire), ("mlflow.tracing.provider", _follow_mlflow)):
        register_post_import_hook(functools.partial(_guarded, step), name)


def _guarded(step: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        step(module)
    except Exception:
        log_fault(f"adapting to this version of {module.__name__}")
