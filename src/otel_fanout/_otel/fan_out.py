"""`fan_out` opens a run, and `current_verdict` asks the enclosing one."""

from __future__ import annotations

from opentelemetry import context, trace

from .. import attributes as wire
from .._faults import log_fault
from .._judge.judge import unjudged
from .._model.manifest import FrozenManifest
from .._model.verdict import Finding, Verdict
from . import sdk
from .current import current_span, real, start_span
from .ids import new_run_id
from .parents import MANIFEST_IN_CONTEXT
from .processor import run_around
from .run import RevisionError, Run
from .scopes import Branch, Scope
from .tree import node_of

_NOT_RECORDING = Finding(
    "not_recording",
    None,
    "no open run is being recorded here; check that a span above has a manifest, that its provider has a "
    "FanoutProcessor, that the trace context got here, and that the sampler records the trace",
)


class FanOut:
    """A run, as `fan_out` yields it. Its methods work from any thread."""

    def __init__(self, span: trace.Span, run_id: str | None) -> None:
        self.span = span
        """The parent span."""
        node = node_of(span)
        self._run = node.heads if node is not None and node() is real(span) else None
        self._last: Verdict | None = None
        self.id: str = self._run.id if self._run else run_id or new_run_id()
        """Give it to `fan_out` to resume the run."""
        if self._run is not None:
            self._run.on_close = self._closed

    def _closed(self, verdict: Verdict) -> None:
        self._last = verdict

    def verdict(self) -> Verdict:
        """The verdict now or, once the parent has ended, the one given then."""
        return _ask(self._run, self.id) if self._last is None else self._last

    def branch(self, id: str, attempt: str | int | None = None) -> Branch:
        """Like `branch`, and also where the trace context is missing, as in a thread pool."""
        return Branch(id, attempt, self._parent_of_branch)

    def _parent_of_branch(self) -> trace.Span:
        current = current_span()
        node = node_of(current)
        if node is None or node() is None or node.heads is not None or node.run is None:
            return self.span
        return current if node.run is self._run else self.span

    def revise(self, manifest: FrozenManifest | str) -> None:
        """Replace the frozen manifest. The freeze time and the receipts stay.

        Raises:
            RevisionError: The version is not higher, or `revision` is missing. The frozen manifest stands.
        """
        run, span = self._run, real(self.span)
        if run is None or span is None:
            if isinstance(manifest, FrozenManifest) and manifest.revision is None:
                raise RevisionError("a revision needs `revision: {reason, approved_by}`")
            return
        revised = run.runs.catalog.resolve(manifest) if isinstance(manifest, str) else manifest
        if isinstance(revised, Finding):
            raise RevisionError(revised.message)
        run.runs.revise(run, span, revised)

    def suspend(self) -> None:
        """Let the parent span end without finalizing the run. Its deadline goes on."""
        if (span := real(self.span)) is not None and span.is_recording():
            sdk.write(span, {wire.PARENT_OUTCOME: "suspended"})
        if self._run is not None:
            self._run.suspending = True


class _Opening(Scope[FanOut]):
    def __init__(
        self, manifest: FrozenManifest | str, run_id: str | None, provider: trace.TracerProvider | None
    ) -> None:
        self._manifest, self._provider = manifest, provider
        self._run_id = None if run_id is None else str(run_id)

    def _open(self) -> tuple[trace.Span, FanOut]:
        manifest, handover = self._manifest, None
        if isinstance(manifest, FrozenManifest):
            name, reference = manifest.name, manifest.to_json()
            handover = context.set_value(MANIFEST_IN_CONTEXT, manifest)
        else:
            reference = str(manifest)
            name = "inline" if reference.lstrip().startswith("{") else reference
        attributes = {wire.MANIFEST: reference} | ({wire.RUN_ID: self._run_id} if self._run_id else {})
        span = start_span(f"fan_out {name}", attributes, context=handover, provider=self._provider)
        return span, FanOut(span, self._run_id)


def fan_out(
    manifest: FrozenManifest | str, run_id: str | None = None, *, tracer_provider: trace.TracerProvider | None = None
) -> Scope[FanOut]:
    """Open a parent span, for `with` or `async with`.

    Args:
        manifest: A `Manifest`, or a loaded one's `name` or `name@version`.
        run_id: The same id resumes the run.
        tracer_provider: Default: that of the current span, else the one that has a FanoutProcessor.
    """
    return _Opening(manifest, run_id, tracer_provider)


def current_verdict() -> Verdict:
    """The enclosing run's verdict now: the gate before a parent finalizes. Outside a recorded run it is `uncertain`."""
    try:
        run = run_around(current_span())
    except Exception:
        return unjudged("", "open", log_fault("finding the current run"))
    return _ask(run, "")


def _ask(run: Run | None, run_id: str) -> Verdict:
    try:
        if run is None or not (run.accepting or run.refusal):
            return unjudged(run.id if run else run_id, "open", _NOT_RECORDING)
        return run.verdict(patient=True)
    except Exception:
        return unjudged(run_id, "open", log_fault("judging a run"))
