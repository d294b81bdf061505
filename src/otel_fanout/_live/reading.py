"""Turns a span that is about to end into a step of its run, or into the end of the run that it is the parent of."""

from __future__ import annotations

from collections.abc import Collection

from opentelemetry.sdk.trace import Event, ReadableSpan, Span

from .._core.dialects import CLUES
from .._core.steps import IDENTITY_KEYS, Step, read_step
from .._core.verdict import Finding, State
from ..attributes import MANIFEST, REPLAY_ENDED_BY, REPLAY_STALLS, STATE
from . import sdk
from .ending import ended_by, ended_unseen
from .faults import log_fault
from .run import NOTHING
from .runs import Runs
from .tree import ENDED, Node

_LATE = Finding(
    "manifest_late", None, "fanout.manifest was first seen at the parent's end; set it before the work is dispatched"
)


def read_ended(
    node: Node,
    span: Span,
    values: sdk.Values,
    above: int | None,
    name: str,
    scope: str,
    start: int,
    end: int,
    failed: bool,
    events: Collection[Event],
    exception: BaseException | None,
) -> None:
    run, heads, id = node.run, node.heads, node.id
    if heads is None and MANIFEST in values:
        heads = node.owner.freeze(node, span, None, end, _LATE)
    if (exception is not None or events) and (how := ended_by(exception, events, failed)):
        values[REPLAY_ENDED_BY] = how
    if run is None:
        wanted, sharing = NOTHING, heads.sharing if heads else None
    else:
        wanted, sharing = run.wanted, run.sharing
        if node.kept is not None and not node.kept.keys() <= values.keys():
            values.update(node.kept | values)
    if sharing is not None:
        sharing.stamp(values, end)
    try:
        step = read_step(id, above, name, scope, start, end, failed, values, wanted)
        if scope in CLUES and not failed and (how := ended_unseen(step, CLUES[scope], values.get(REPLAY_ENDED_BY))):
            values[REPLAY_ENDED_BY] = how
            step = read_step(id, above, name, scope, start, end, failed, values, wanted)
    except Exception:
        step, finding = Step(id, above, name, start, end), log_fault("reading a span")
        for each in filter(None, (run, heads)):
            each.note(finding)

    if heads is not None:
        step.inner = False
        try:
            step.inner = heads.runs.finish(heads, span, step, values).state is State.COMPLETE
        except Exception:
            log_fault("reporting a run")
    if run is None:
        return

    heartbeat = node.heartbeat
    if heartbeat is not None and heartbeat.users and (step.tool or step.branch or run.minds(step)):
        values[REPLAY_STALLS] = step.stalls = heartbeat.id, node.stalled, heartbeat.stalled()
    # In this order, a thread that judges or releases the run meanwhile finds the span in one place or the other.
    if run.accepting or run.journal is not None:
        run.log.append(step)
    if run.unseen.pop(node, None) is None:
        run.seen.pop(node, None)
    if heads is None:
        ENDED[id] = run
        if run.parent is None:
            ENDED.pop(id, None)
    if sharing is not None:
        sharing.ended(step)
        if run.entry is node:
            run.release()


def note_orphan(runs: Runs, span: ReadableSpan) -> None:
    """A root span that could be a branch may be one that lost its trace context."""
    values = sdk.attributes_of(span)
    fits = (runs.span_names and span.name in runs.span_names) or not IDENTITY_KEYS.isdisjoint(values)
    if fits and STATE not in values:
        try:
            _, name, scope, start = sdk.describe(span)
            runs.recent_orphans.append(read_step(0, None, name, scope, start, start, False, values, runs.wanted))
        except Exception:
            log_fault("reading a span")
