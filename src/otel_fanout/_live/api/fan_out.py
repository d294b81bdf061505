"""`fan_out` opens a run, and `FanOut` is the application's handle on it."""

import time
from functools import partial
from types import TracebackType

from opentelemetry import context, trace

from ... import attributes as wire
from ..._ids import new_run_id
from ..._model.manifest import FrozenManifest
from ..._model.text import clip
from ..._model.verdict import Finding, Permission, Verdict, with_item_names
from ..._timer import TIMER
from ..offload import awaited
from ..state.lifecycle import Stage
from ..state.run import RevisionError
from ..tracking.span_end import parent_record
from ..tracking.span_start import HANDOVER, Handover
from ..tracking.tree import node_of
from .current import current_span, open_span, sdk_span_of, start_span
from .gates import verdict_of, without_blocking
from .permissions import permission_of
from .scopes import Branch, Scope, close, mark_failure


class FanOut:
    """A run, as `fan_out` yields it. Its methods work from any thread."""

    def __init__(self, span: trace.Span, run_id: str | None) -> None:
        self.span = span
        """The parent span."""
        self._node = node_of(span)
        self._run = self._node.own_run if self._node is not None else None
        self.id: str = self._run.id if self._run else run_id or new_run_id()
        """Give it to `fan_out` to resume the run."""

    def verdict(self) -> Verdict:
        """Return the verdict now or, once the parent has ended, the verdict that was given then."""
        conclusion = self._run and self._run.conclusion
        return with_item_names(conclusion.verdict) if conclusion else verdict_of(self._run, self.id)

    async def averdict(self) -> Verdict:
        """Like `verdict`, but it never blocks the event loop on a ledger."""
        return await without_blocking(self._run, self.verdict)

    def allows(self, branch: str, args: object = None) -> Permission:
        """Like the function `allows`, but it also works where the trace context is missing."""
        return permission_of(self._run, branch, args)

    async def aallows(self, branch: str, args: object = None) -> Permission:
        """Like `allows`, but it never blocks the event loop on a ledger."""
        return await without_blocking(self._run, partial(self.allows, branch, args))

    def branch(self, id: str, attempt: str | int | None = None) -> Branch:
        """Like the function `branch`, but it also works where the trace context is missing, as in a thread pool."""
        return Branch(id, attempt, self._parent_of_branch)

    def _parent_of_branch(self) -> trace.Span:
        current = current_span()
        node = node_of(current)
        is_inside = node is not None and node() is not None and node.own_run is None and node.run is not None
        return current if is_inside and node and node.run is self._run else self.span

    def revise(self, manifest: FrozenManifest | str) -> None:
        """Replace the frozen manifest. The freeze time and the receipts stay.

        Raises:
            RevisionError: The version is not higher, or `revision` is missing. The frozen manifest stands.
        """
        node, run, span = self._node, self._run, sdk_span_of(self.span)
        if node is None or run is None or span is None:
            if isinstance(manifest, FrozenManifest) and manifest.revision is None:
                raise RevisionError("a revision needs `revision: {reason, approved_by}`")
            return
        revised = node.registry.catalog.resolve(manifest) if isinstance(manifest, str) else manifest
        if isinstance(revised, Finding):
            raise RevisionError(revised.message)
        node.registry.revise(run, span, revised)

    def suspend(self) -> None:
        """Let the parent span end without finalizing the run. Its deadline goes on."""
        if (parent := open_span(self.span)) is not None and parent.get(wire.PARENT_FAILURE) is None:
            parent.write({wire.PARENT_OUTCOME: "suspended"})

    def fail(self, reason: str) -> None:
        """Give up without raising: the run ends `incomplete`, not `false_complete`. The reason goes into telemetry."""
        if (parent := open_span(self.span)) is not None:
            parent.write({wire.PARENT_OUTCOME: "failure", wire.PARENT_FAILURE: clip(str(reason), 300)})


class _RunScope(Scope[FanOut]):
    def __init__(
        self, manifest: FrozenManifest | str, run_id: str | None, provider: trace.TracerProvider | None
    ) -> None:
        super().__init__()
        self._manifest, self._provider = manifest, provider
        self._run_id = None if run_id is None else str(run_id)

    def _start(self, *, begins_itself: bool) -> trace.Span:
        manifest = self._manifest if isinstance(self._manifest, FrozenManifest) else None
        reference = manifest.to_json() if manifest else str(self._manifest)
        name = manifest.name if manifest else "inline" if reference.lstrip().startswith("{") else reference
        attributes = {wire.MANIFEST: reference} | ({wire.RUN_ID: self._run_id} if self._run_id else {})
        handover = context.set_value(HANDOVER, Handover(manifest, begins_itself))
        return start_span(f"fan_out {name}", attributes, context=handover, provider=self._provider)

    def _open(self) -> tuple[trace.Span, FanOut]:
        span = self._start(begins_itself=False)
        return span, FanOut(span, self._run_id)

    async def __aenter__(self) -> FanOut:
        span = self._start(begins_itself=True)
        node, sdk_span = node_of(span), sdk_span_of(span)
        if node is not None and sdk_span is not None and (run := node.own_run) is not None:
            begin = partial(node.registry.begin, run, sdk_span, has_id=bool(self._run_id))
            if run.ledger.shared:
                await awaited(begin, if_cancelled=partial(close, span, GeneratorExit()))
            else:
                begin()
        self._make_current(span)
        return FanOut(span, self._run_id)

    async def __aexit__(self, kind: object, exception: BaseException | None, traceback: TracebackType | None) -> None:
        span, end = self._leave(), time.time_ns()
        node, sdk_span = node_of(span), sdk_span_of(span)
        run = node.own_run if node is not None else None
        if node is None or sdk_span is None or run is None or run.stage is not Stage.OPEN or not run.ledger.shared:
            close(span, exception)
        elif isinstance(exception, GeneratorExit):  # A coroutine that is being closed cannot await.
            TIMER.soon(partial(close, span, exception, end))
        else:
            mark_failure(span, exception)
            finish = partial(close, span, None, end)

            def conclude() -> None:
                run.spans.await_futures(end)
                node.registry.conclude(run, parent_record(run, sdk_span, end, None))

            await awaited(conclude, if_cancelled=finish)
            finish()


def fan_out(
    manifest: FrozenManifest | str, run_id: str | None = None, *, tracer_provider: trace.TracerProvider | None = None
) -> Scope[FanOut]:
    """Open a parent span, for `with` or `async with`. With `async with`, the event loop never waits for a ledger.

    Args:
        manifest: A `Manifest`, or a loaded one's `name` or `name@version`.
        run_id: The same id resumes the run.
        tracer_provider: Default: that of the current span, else the global one or the one given to `install`.
    """
    return _RunScope(manifest, run_id, tracer_provider)
