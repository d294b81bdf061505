"""Makes a span a part of a run, and reads a span that is in none."""

from contextvars import ContextVar

from opentelemetry.sdk.trace import Span as SdkSpan

from ... import _sdk as sdk
from ..._dialects.reading import read_record
from ..._model.record import SpanRecord
from ..._model.span import Span
from ...attributes import REPLAY_SUPERSTEPS
from ..state.lifecycle import Stage
from ..state.open_span import OpenSpan
from ..state.registry import RUN_OF_SPAN
from ..state.run import Run
from .freezing import count_from_late_freeze
from .tree import Node

SUPERSTEPS: ContextVar[tuple[str, ...]] = ContextVar("otel_fanout_supersteps", default=())
"""The tasks of graphs that the code runs in, outermost first, each as `superstep/task`."""


def join(node: Node, run: Run, span: SdkSpan, parent_id: int, attributes: sdk.AttributeDict) -> None:
    node.run = run
    if run.stage is Stage.FREEZING:
        run.await_freeze()
    if not run.collects(span) or (member := run.spans.admit(span, node.key, parent_id, attributes)) is None:
        return
    node.open_span, node.id = member, member.id
    if run.late_freeze is not None:
        count_from_late_freeze(run.late_freeze, member, int(span.start_time or 0))
    if (supersteps := SUPERSTEPS.get()) and _may_have_join(run):
        member.write({REPLAY_SUPERSTEPS: supersteps})
    if run in node.registry.open or run.stage is Stage.FREEZING or run.id in node.registry.suspended:
        RUN_OF_SPAN[node.key] = run


def _may_have_join(run: Run) -> bool:
    manifest = run.assembly.manifest
    return manifest is None or manifest.join is not None  # A worker may not have the manifest yet.


def running_span_of(node: Node) -> Span | None:
    """Read a span as if it were still open, whether it is in a run or not."""
    if (span := node()) is None or node.attributes is None:
        return None
    return OpenSpan(span, node.id, None, node.attributes).as_running()


def running_record_of(node: Node, wanted: frozenset[str] = frozenset()) -> SpanRecord | None:
    """`wanted` are the attributes to keep."""
    return read_record(running, wanted) if (running := running_span_of(node)) else None
