"""Tells the runs of this process of the calls and checks that have no trace context. See _runs/lost_context.py."""

import time

from opentelemetry.sdk.trace import ReadableSpan

from ... import _sdk as sdk
from ..._model.record import Evidence, SpanRecord
from ..._model.span import Span
from ..._runs.lost_context import has_no_context
from ..state.ending import ending_attributes
from ..state.open_span import scope_of
from ..state.registry import RunRegistry


def note_root_span(registry: RunRegistry, root: ReadableSpan) -> None:
    """A span without a parent has ended. It may be a call that lost its context."""
    lost_calls, attributes = registry.lost_calls, sdk.attributes_of(root)
    serving = list(registry.processes.serving)
    for run in serving:
        lost_calls.watch(run.assembly.manifest)
    if not lost_calls.may_matter(attributes):
        return
    if sdk.has_events(root):
        attributes = ending_attributes(root, None) | attributes
    start, end, failed = int(root.start_time or 0), int(root.end_time or 0), not root.status.is_ok
    span = Span(0, root.context.span_id, None, str(root.name), scope_of(root), start, end, failed, attributes)
    span.links = tuple(sdk.key_of(link.context) for link in root.links) if sdk.has_links(root) else ()
    if has_no_context(span) and lost_calls.add(span):
        # These runs are judged in other processes, which learn of the failure only through the ledger.
        for run in serving:
            run.take_lost_calls(lost_calls)


def note_failed_check(registry: RunRegistry, branch: str | None) -> None:
    """`verify` names its branch. `attest` does not, so it may have been meant for any call that is in progress."""
    now, serving = time.time_ns(), list(registry.processes.serving)

    def check_of(branch: str) -> SpanRecord:
        return SpanRecord(0, None, "check", now, now, evidence=Evidence(verified=False), check=branch, orphan=True)

    if branch is not None:
        registry.lost_calls.add_failure(check_of(branch))
        for run in serving:
            run.take_lost_calls(registry.lost_calls)
        return
    for run in (*registry.open.copy(), *serving):
        if run.spans.open and (manifest := run.assembly.manifest) is not None:
            for running in set(map(manifest.branch_of, run.spans.running())):
                if running is not None:
                    run.add_lost_call(check_of(running))
