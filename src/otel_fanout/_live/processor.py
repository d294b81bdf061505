"""The span processor: it ties each span to its run as it starts, and reads it just before it ends."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from functools import partial
from sys import exc_info
from time import time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, create_key, get_value
from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor
from opentelemetry.trace import SpanContext, StatusCode

from .. import attributes as wire
from .._core.catalog import Catalog
from .._core.dialects import CLUES
from .._core.manifest import FrozenManifest
from .._core.steps import IDENTITY_KEYS, Step, read_step
from .._core.verdict import Finding, State, Verdict
from .._files import Sources, load_catalog
from .._ledger import base as ledgers
from ..attributes import MANIFEST, REPLAY_STALLS
from . import sdk
from .ending import ended_by, ended_unseen
from .faults import log_fault
from .report import Reporter
from .run import NOTHING, Run
from .runs import LATE, Runs
from .sdk import at_end, at_start, context_of, values_of
from .sharing import TRACE_STATE_KEY
from .tree import NODES, Node, begun, forget, node_of, peek

MANIFESTS_VARIABLE = "OTEL_FANOUT_MANIFESTS"
MANIFEST_IN_CONTEXT = create_key("fanout-manifest")
"""How `fan_out` hands over a Manifest without its being parsed again, or cut by a length limit."""
PROCESSORS: weakref.WeakValueDictionary[int, FanoutProcessor] = weakref.WeakValueDictionary()
"""Those that are not shut down, oldest first."""

_LOOKED_UP = 64
"""How many open spans above a new one are searched for a manifest that was set late."""
_ERROR = StatusCode.ERROR


class FanoutProcessor(SpanProcessor):
    """Judges every span that has a manifest. Add it to a provider before or after the exporters.

    Args:
        manifests: A file, a folder, a `Manifest`, or a list of these. Default: `OTEL_FANOUT_MANIFESTS`.
        meter_provider: Default: the global one.
        logger_provider: For the log-based events. Default: the global one.
        ledger: `sqlite:///path` or `postgresql://...`. Default: `OTEL_FANOUT_LEDGER`, else memory.
        on_verdict: Called with each verdict, on the thread that ends the parent or on the timer's.
        placeholders: Whether a required branch that never started gets a span that stands in for it.

    Raises:
        ManifestError: A manifest cannot be used.
        LedgerError: The URL is wrong, or the ledger's schema is newer. A ledger that is only down does not raise.
    """

    def __init__(
        self,
        manifests: Sources | None = None,
        *,
        meter_provider: MeterProvider | None = None,
        logger_provider: Any = None,
        ledger: str | None = None,
        on_verdict: Callable[[Verdict], object] | None = None,
        placeholders: bool = True,
    ) -> None:
        catalog = load_catalog(manifests_in_environment() if manifests is None else manifests)
        url = os.environ.get(ledgers.ENVIRONMENT_VARIABLE, "").strip() if ledger is None else ledger
        reporter = Reporter(
            meter_provider, logger_provider, [on_verdict] if on_verdict is not None else [], placeholders
        )
        self._runs = Runs(catalog, ledgers.open_ledger(url), reporter)
        self._met: weakref.WeakSet[FanoutProcessor] = weakref.WeakSet([self])
        self._peers: tuple[object, ...] = ()
        PROCESSORS[id(self)] = self

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        # This runs for every span of the application, so the way for one outside any run is kept straight.
        run = None
        try:
            context, parent, store, name = at_start(span)
            node = Node(span, forget)
            node.id = id = context[1]
            node.owner = self
            node.store = store
            node.run = node.heads = node.above = None
            node.unended = True
            if NODES.setdefault(id, node) is not node and not self._replace(node, span, parent_context):
                return
            # `on_end` gets a copy that cannot be written to, and too late for an exporter that was added earlier.
            span.end = partial(_end, node, span.end, exc_info()[1])  # type: ignore[method-assign]
            if parent is not None:
                above = node.above = NODES.get(parent[1])
                if above is None:
                    run = self._remote_run(parent, node) if self._runs.workers else None
                elif (run := above.heads) is None:
                    run = self._run_above(above, span)
                if run is not None and (run.accepting or run.accepts_after_all()):
                    run.admit(node, span)
            values = values_of(store)
            catalog = self._runs.catalog
            if MANIFEST in values or (
                catalog.parents and (name in catalog.parent_names or not catalog.parent_keys.isdisjoint(values))
            ):
                self._consider(node, span, parent_context)
        except Exception:
            finding = log_fault("following a span's start")
            if run is not None:
                run.note(finding)

    def on_end(self, span: ReadableSpan) -> None:
        # Usually all is done by now. Not so if something called the class's `end`, or replaced the instance's.
        node = NODES.get(context_of(span)[1])
        if node is not None and node.store is not None and node.store is sdk.store_of(span):
            _end(node, lambda end_time: None, None, span.end_time)

    def _run_above(self, above: Node, span: Span | None) -> Run | None:
        """The nearest run. A manifest that was set after its span had started is frozen here, as `span` starts."""
        node, steps = above, _LOOKED_UP
        while steps:
            if node.heads is not None:
                return node.heads
            store = node.store
            if store is not None and MANIFEST in values_of(store) and (parent := node()) is not None:
                return node.owner._freeze(node, parent, None, sdk.describe(span)[3] if span else time_ns())
            upper = node.above
            # Spans that have ended are skipped for good, or a chain of them would never be freed.
            while upper is not None and upper.store is None and upper.heads is None:
                upper = node.above = upper.above
            if upper is None:
                break
            node, steps = upper, steps - 1
        return above.run

    def _remote_run(self, parent: SpanContext, node: Node | None) -> Run | None:
        runs = self._runs
        mark = parent.trace_state.get(TRACE_STATE_KEY) if parent.trace_state else None
        return runs.workers.enter(runs, mark, node) if mark and runs.workers else None

    def _consider(self, node: Node, span: Span, context: Context | None) -> None:
        """Make the span a parent if it has a manifest, or fits a `parent` selector."""
        manifest: Any = None
        if MANIFEST in sdk.attributes_of(span):
            manifest = get_value(MANIFEST_IN_CONTEXT, context) if context else None
        else:
            catalog, outer = self._runs.catalog, node.run
            step = peek(node, catalog.parents.attribute_keys) if catalog.parents else None
            between = (
                each for upper in (node.above.ancestry() if node.above else ()) if (each := peek(upper, NOTHING))
            )
            enclosing = outer.manifests[-1].name if outer and outer.manifests else None
            if step is None or (manifest := catalog.select(step, enclosing, between)) is None:
                return
        self._freeze(node, span, manifest, sdk.describe(span)[3])

    def _freeze(
        self, node: Node, span: Span, manifest: FrozenManifest | Finding | None, at: int, refusal: Finding | None = None
    ) -> Run:
        if (peers := sdk.processors_of(span)) is not self._peers:
            self._peers = peers
            for peer in peers:
                if isinstance(peer, FanoutProcessor):
                    self._meet(peer)
        run = self._runs.freeze(node, span, manifest, at, refusal)
        # A parent that resumes a run from within that run's own context is no step of it.
        if node.run is not None and node.run.id == run.id:
            node.run.dismiss(node)
        return run

    def _replace(self, node: Node, span: Span, context: Context | None) -> bool:
        """The span's id is taken: by an older span, or by this one, if the provider has two processors."""
        known = NODES.get(node.id)
        if known is None or known() is not span:
            NODES[node.id] = node
            return True
        node.store = None
        if known.owner._meet(self) and known.heads is None:
            known.owner._consider(known, span, context)
        return False

    def _meet(self, other: FanoutProcessor) -> bool:
        """Do the work of a second processor too, so that nothing is done twice. False if that is settled already."""
        if other in self._met:
            return False
        self._met.add(other)
        mine, theirs = self._runs, other._runs
        mine.catalog = Catalog([*mine.catalog.manifests, *theirs.catalog.manifests])
        mine.reporter = mine.reporter.joined_with(theirs.reporter)
        mine.reporter.observe(mine)
        if theirs.ledger.shared and not mine.ledger.shared:
            mine.ledger, mine.workers = theirs.ledger, theirs.workers
        return True

    def shutdown(self) -> None:
        """Report the runs that are still open, and write out what the ledger has waiting."""
        PROCESSORS.pop(id(self), None)
        try:
            self._runs.shutdown()
        except Exception:
            log_fault("shutting down")

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether the ledger has everything."""
        return self._runs.ledger.flush(max(timeout_millis, 0) / 1000)


def run_around(span: trace.Span) -> Run | None:
    if (node := node_of(span)) is not None:
        return node.owner._run_above(node, None)
    remote = (processor._remote_run(span.get_span_context(), None) for processor in list(PROCESSORS.values()))
    return next(filter(None, remote), None)


def manifests_in_environment() -> list[str]:
    return [path.strip() for path in os.environ.get(MANIFESTS_VARIABLE, "").split(os.pathsep) if path.strip()]


def _end(node: Node, end: Callable[..., None], in_flight: BaseException | None, end_time: int | None = None) -> None:
    """Stands in for a span's `end`. `in_flight` is the exception that was being handled at its start."""
    exception = exc_info()[1]
    span = node()
    try:
        del node.unended
    except AttributeError:
        return
    try:
        values = values_of(node.store)
        if span is not None and (
            node.run is not None
            or node.heads is not None
            or MANIFEST in values
            or (node.above is None and node.owner._runs.open)
        ):
            end_time = time_ns() if end_time is None else end_time
            _read(node, span, values, end_time, None if exception is in_flight else exception)
    except Exception:
        finding = log_fault("reading a span")
        if node.run is not None:
            node.run.note(finding)
    finally:
        node.store = None
        try:  # noqa: SIM105 (contextlib.suppress would cost more than all the rest)
            del span.end  # type: ignore[union-attr]
        except AttributeError:
            pass
        end(end_time)


def _read(node: Node, span: Span, values: sdk.Values, end: int, exception: BaseException | None) -> None:
    run, heads = node.run, node.heads
    if heads is None and MANIFEST in values:
        heads = node.owner._freeze(node, span, None, end, LATE)
    if run is None and heads is None:
        _note_orphan(node, span, values, end)
        return

    name, status, events = at_end(span)
    failed = status is _ERROR
    if (exception is not None or events) and (how := ended_by(exception, events, failed)):
        values[wire.REPLAY_ENDED_BY] = how
    if run is None:
        above, _, scope, start = begun(span)
        wanted, sharing = NOTHING, heads.sharing if heads else None
    else:
        above, _, scope, start = node.begun
        wanted, sharing = run.wanted, run.sharing
        if node.kept:
            values.update({key: value for key, value in node.kept.items() if key not in values})
    if sharing is not None:
        sharing.stamp(values, end)
    try:
        step = read_step(node.id, above, name, scope, start, end, failed, values, wanted)
        if (
            scope in CLUES
            and not failed
            and (how := ended_unseen(step, CLUES[scope], values.get(wire.REPLAY_ENDED_BY)))
        ):
            values[wire.REPLAY_ENDED_BY] = how
            step = read_step(node.id, above, name, scope, start, end, failed, values, wanted)
    except Exception:
        step, finding = Step(node.id, above, name, start, end), log_fault("reading a span")
        for each in filter(None, (run, heads)):
            each.note(finding)

    if heads is not None:
        step.inner = False
        try:
            step.inner = heads.runs.finish(heads, span, step, values).state is State.COMPLETE
        except Exception:
            log_fault("reporting a run")
    if run is not None:
        _add(run, node, step, values)


def _add(run: Run, node: Node, step: Step, values: sdk.Values) -> None:
    heartbeat = node.heartbeat
    if heartbeat is not None and heartbeat.users and (step.tool or step.branch or run.minds(step)):
        values[REPLAY_STALLS] = step.stalls = heartbeat.id, node.stalled, heartbeat.stalled()
    if run.accepting or run.journal is not None:
        run.log.append(step)
    if run.sharing is not None:
        run.sharing.ended(step)
        if run.entry is node:
            run.release()


def _note_orphan(node: Node, span: Span, values: sdk.Values, end: int) -> None:
    """A root span that could be a branch may be one that lost its trace context."""
    runs = node.owner._runs
    above, name, scope, start = begun(span)
    if above is None and (name in runs.span_names or not IDENTITY_KEYS.isdisjoint(values)):
        runs.recent_orphans.append(read_step(node.id, None, name, scope, start, end, False, values, runs.wanted))
