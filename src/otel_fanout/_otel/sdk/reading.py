"""Turns a span that is ending into a step of its run, or into the end of the run that it is the parent of."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import time_ns
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import StatusCode

from ..._dialects.reading import IDENTITY_KEYS
from ..._faults import log_fault
from ..._model.record import SpanRecord
from ..._model.verdict import Finding, State
from ...attributes import MANIFEST, REPLAY_ENDED_BY, REPLAY_STALLS, STATE
from ..ending import ended_by
from ..run import NOTHING
from ..runs import Runs
from ..tree import Node, read_step
from . import attributes_of, describe

exception_in_flight: Callable[[], BaseException | None] = getattr(sys, "exception", lambda: sys.exc_info()[1])
_ERROR = StatusCode.ERROR
_LATE = Finding(
    "manifest_late", None, "fanout.manifest was first seen at the parent's end; set it before the work is dispatched"
)
_UNREAD = Finding("internal_error", None, "an interrupt kept otel-fanout from reading a span")


def read_and_end(
    held: tuple[Node, Any, Callable[[int], None], BaseException | None], end_time: int | None = None
) -> None:
    """`held` has the node, the span, its own `end`, and the exception that was being handled at its start."""
    node, span, own_end, handled = held
    end = time_ns() if end_time is None else end_time
    try:
        del node.shadowed
    except AttributeError:
        return
    run, heads, id = node.run, node.heads, node.id
    try:
        values = span._attributes._dict
        if heads is None and MANIFEST in values:
            heads = node.owner.freeze(node, span, None, end, _LATE)
        if run is not None:
            above, wanted, sharing = node.above_id, run.wanted, run.sharing
            if node.kept is not None and not node.kept.keys() <= values.keys():
                values.update(node.kept | values)
        elif heads is not None:
            above, wanted, sharing = None, NOTHING, heads.sharing
        else:
            return
        host = None if sharing is None else sharing.stamp(values, end)

        failed, exception = span._status._status_code is _ERROR, exception_in_flight()
        if (exception is not None or span._events._dq) and (
            how := ended_by(
                None if exception is handled else exception, span._events._dq, failed, values.get(REPLAY_ENDED_BY)
            )
        ):
            values[REPLAY_ENDED_BY] = how
        scope = span._instrumentation_scope
        scope = scope._name if scope is not None else ""
        try:
            step = read_step(id, above, span._name, scope, span._start_time, end, failed, values, wanted, host)
        except Exception:
            step, finding = SpanRecord(id, above, span._name, span._start_time, end), log_fault("reading a span")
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
        # In this order, a thread that judges the run meanwhile finds the span either running or in the log.
        if run.accepting or run.journal is not None:
            run.log.append(step)
        node.store = None
        if sharing is not None:
            sharing.ended(step)
            if run.entry is node:
                run.leave()
    except Exception:
        finding = log_fault("reading a span")
        if run is not None:
            run.note(finding)
    finally:
        if run is not None and node.store is not None:
            run.note(_UNREAD)
        node.store = node.held = node.kept = None
        # The shadow and the span refer to each other.
        try:  # noqa: SIM105 (contextlib.suppress would cost more than all the rest)
            del span.end
        except AttributeError:
            pass
        own_end(end)


def note_orphan(runs: Runs, span: ReadableSpan) -> None:
    """A root span that could be a branch may be one that lost its trace context."""
    values = attributes_of(span)
    fits = (runs.span_names and span.name in runs.span_names) or not IDENTITY_KEYS.isdisjoint(values)
    if fits and STATE not in values:
        try:
            _, name, scope, start = describe(span)
            runs.recent_orphans.append(read_step(0, None, name, scope, start, start, False, values, runs.wanted))
        except Exception:
            log_fault("reading a span")
