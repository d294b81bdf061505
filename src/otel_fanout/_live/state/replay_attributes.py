"""Writes on a run's parent span what a trace file could not otherwise show, so that a replay gives the same verdict."""

from opentelemetry.sdk.trace import Span

from ... import _sdk as sdk
from ... import attributes as wire
from ..._model.text import to_json
from .run import Run

RUNNING_RECORDED = 200
"""The most unfinished spans that are written on a parent."""


def write_replay_attributes(span: Span, run: Run) -> None:
    attributes, assembly, conclusion = sdk.attributes_of(span), run.assembly, run.conclusion
    if run.journal is not None or assembly.frozen_at != span.start_time:
        head_start = run.late_freeze.head_start if run.late_freeze else 0
        attributes[wire.REPLAY_FROZEN_AT] = assembly.frozen_at - head_start
    if conclusion is None or (snapshot := conclusion.snapshot) is None:
        return
    if conclusion.until != snapshot.now:
        attributes[wire.REPLAY_JUDGED_AT] = conclusion.until
    if len(snapshot.manifests) > 1:
        attributes[wire.REPLAY_MANIFESTS] = tuple(manifest.to_json() for manifest in snapshot.manifests)
    # A span that never ends is never exported.
    if running := [record for record in snapshot.records.values() if record.end is None]:
        rows = [row for row in conclusion.verdict.branches if row.status != "covered"]
        deciding = {attempt.span_id for row in rows for attempt in row.attempts}
        running.sort(key=lambda record: record.id not in deciding)
        attributes[wire.REPLAY_RUNNING] = tuple(to_json(record).decode() for record in running[:RUNNING_RECORDED])
