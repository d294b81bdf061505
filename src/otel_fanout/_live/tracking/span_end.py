"""A span is about to end. It is read, and finishes the run that it is the parent of, or goes to the run above it."""

import sys
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace
from opentelemetry.sdk.trace import Span as SdkSpan

from ... import _sdk as sdk
from ... import attributes as wire
from ..._dialects.content import digest_attributes
from ..._dialects.reading import read_record
from ..._dialects.table import EXCEPTION
from ..._faults import log_fault
from ..._model.record import SpanRecord
from ..._model.span import Span
from ..._model.verdict import Finding, State
from ..._runs.evaluation import outcome_attributes, parent_record_of, record_of
from ..state.lifecycle import Stage
from ..state.open_span import OpenSpan
from ..state.run import Run
from .freezing import freeze
from .tree import Node, node_of

UNSEEN_SCOPES: set[str] = set()
"""The scopes of frameworks whose integration could not attach. Their tools are `ending_unseen`."""
_LATE = Finding(
    "manifest_late", None, "fanout.manifest was first seen at the parent's end; set it before the work is dispatched"
)
_UNREAD = Finding("internal_error", None, "an interrupt kept otel-fanout from reading a span")


def hook_end(node: Node, span: SdkSpan, handled: BaseException | None = None) -> None:
    """Have the span read just before it ends.

    `handled` is the exception that was being handled when the span started, which says nothing of how the span ends.
    """
    if not node.is_hooked:
        node.is_hooked = True
        sdk.replace_end(span, _EndHook(node, span, span.end, handled))


class _EndHook(msgspec.Struct, eq=False):
    """Takes the place of one span's method `end`."""

    node: Node
    span: SdkSpan
    own_end: Callable[[int], None]
    handled: BaseException | None

    def __call__(self, end_time: int | None = None) -> None:
        end = time.time_ns() if end_time is None else end_time
        try:
            own_end = self.own_end
            del self.own_end  # If several threads end the span at once, only one gets past this.
        except AttributeError:
            return
        try:
            exception = sys.exc_info()[1]
            read(self.node, self.span, end, None if exception is self.handled else exception)
        finally:
            sdk.restore_end(self.span)  # The span and its hook refer to each other.
            own_end(end)

    def __repr__(self) -> str:
        return f"<otel-fanout's hook for the end of {self.span!r}>"


def read(node: Node, span: SdkSpan, end: int, exception: BaseException | None) -> None:
    """Read an ending span once. This raises no exception of its own: a fault makes the span's run `uncertain`."""
    if node.is_read:
        return
    node.is_read = True
    run, member = node.run, node.open_span
    problem: Finding | None = _UNREAD
    try:
        if node.own_run is None and wire.MANIFEST in sdk.attributes_of(span):
            freeze(node, span, None, end, refusal=_LATE)
        inner_run_is_complete = None
        if node.own_run is not None:
            inner_run_is_complete = _end_of_parent(node, node.own_run, span, end, exception)
        if run is not None and member is not None:
            _end_of_member(node, run, member, span, end, exception, inner_run_is_complete)
        problem = None
    except Exception:
        problem = log_fault("reading a span")
    finally:
        node.attributes = node.open_span = None
        if problem is not None and run is not None:
            run.assembly.note(problem)
            run.spans.forget(node.id)
        if node.when_over is not None:
            node.when_over()


def parent_record(run: Run, span: SdkSpan, end: int, exception: BaseException | None) -> SpanRecord:
    assert run.parent is not None
    try:
        ended = run.spans.read_ended(run.parent, span, end, exception)
        record = parent_record_of(ended, run.assembly.manifest)
        if record.readings:
            run.parent.write(outcome_attributes(record, ended))
        return record
    except Exception:
        run.assembly.note(log_fault("reading a span"))
        return SpanRecord(run.parent.id, None, "", int(span.start_time or 0), int(end))


def _end_of_parent(node: Node, run: Run, span: SdkSpan, end: int, exception: BaseException | None) -> bool:
    """Finish the run, and return whether it is complete."""
    node.parent = None  # A span that starts below it from now on belongs to no outer run.
    _catch_up(run, end)
    verdict = node.registry.finish(run, span, parent_record(run, span, end, exception), int(end))
    return verdict.state is State.COMPLETE


def _catch_up(run: Run, end: int) -> None:
    """Keep a span that is as good as over from being taken for one that runs."""
    if run.stage is not Stage.OPEN or not run.spans.open:
        return
    run.spans.await_futures(end)
    for member in run.spans.open.copy().values():
        # Something has called the class's `end`, or replaced the hook.
        if (span := member.span()) is not None and span.end_time is not None and (node := node_of(span)) is not None:
            read(node, span, span.end_time, None)


def _end_of_member(
    node: Node, run: Run, member: OpenSpan, span: SdkSpan, end: int, exception: BaseException | None, inner: bool | None
) -> None:
    """`inner` says whether the span's own run is complete, if it is the parent of one."""
    ended = run.spans.read_ended(member, span, end, exception)
    if ended.scope in UNSEEN_SCOPES and node.registry.integrations and read_record(ended).tool:
        member.attributes[wire.REPLAY_DOUBT] = ended.attributes[wire.REPLAY_DOUBT] = "ending_unseen"
    manifest = run.assembly.manifest
    if manifest is not None or inner is not None or not run.spans.postpone(ended):
        record = record_of(ended, manifest or run.assembly.manifest)  # A worker may have got it just now.
        if inner is not None:
            record = replace(record, inner=inner)
        if record.evaluation.name or record.readings or member.content:
            member.attributes.update(_findings_in_content(record, ended))
        if record.model or (record.arguments and member.content):
            member.attributes.update(digest_attributes(record))
        if (member.heartbeat is not None or record.traits.hides_ending) and member.was_backdated(ended.start, int(end)):
            record = replace(record, timing=replace(record.timing, backdated=True))
            member.attributes[wire.REPLAY_BACKDATED] = True
        elif member.heartbeat is not None:
            record = run.spans.with_stalls(member, record)
        run.spans.add(record)
    if run.span_has_ended(ended.start, end):
        node.registry.correct(run)


def _findings_in_content(record: SpanRecord, span: Span) -> sdk.AttributeDict:
    """The content is dropped now, so a replay must find on the span what it showed."""
    findings = outcome_attributes(record, span)
    if record.doubt:
        findings[wire.REPLAY_DOUBT] = record.doubt
    if record.failed and not span.failed and not span.attributes.get(wire.REPLAY_ENDED_BY):
        findings[wire.REPLAY_ENDED_BY] = EXCEPTION
    return findings
