"""Has held traces judged as `check` would judge them, with what only a receiver knows."""

from collections import deque

from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.reading import read_record
from .._faults import log_fault
from .._judge.judge import unjudged
from .._judge.states import RULES
from .._model.manifest import FrozenManifest
from .._model.span import Span
from .._model.text import clip, printable
from .._model.verdict import Finding, GroupOverlap, Outcome, Overlap, State, Verdict
from .._runs.assembly import outcome_of
from .._runs.catalog import Catalog, NotLoaded
from .._runs.replay import JudgedRun, Watch, judge_runs
from .._sources.traces import TraceError, Traces
from .holding import Held
from .losses import LOSSES, Losses
from .redaction import has_manifest, restore_attributes

_ORPHANS = 256
_ENDINGS = {(row.state.value, reason) for row in RULES for reason in row.reasons}
_CAME_LATE = (
    ". If it was recorded, it came before this inline manifest, and a receiver keeps no content: give `serve` a "
    "--manifest with the same branches and expressions"
)


class Judge:
    def __init__(self, catalog: Catalog, losses: Losses) -> None:
        self._catalog, self._losses = catalog, losses
        self._orphans: deque[Span] = deque(maxlen=_ORPHANS)
        """The latest calls that failed without a trace context. Their traces are gone before a run's is judged."""

    def runs_by_trace(self, families: list[list[Held]], now: int) -> dict[int | None, list[JudgedRun]]:
        try:
            runs = self._runs(families, now)
        except Exception:
            runs = [run for family in families for run in self._runs_or_fault(family, now)]
        by_trace: dict[int | None, list[JudgedRun]] = {}
        for run in runs:
            by_trace.setdefault(run.trace_id, []).append(run)
        return by_trace

    def _runs_or_fault(self, family: list[Held], now: int) -> list[JudgedRun]:
        try:
            return self._runs([family], now)
        except TraceError as error:
            problem = Finding("trace_broken", None, str(error))
        except Exception:
            problem = log_fault("judging a trace")
        verdict = unjudged("", "open", problem)
        return [JudgedRun(held.id, id, verdict) for held in family for id in held.reported or [_parent_in(held)]]

    def _runs(self, families: list[list[Held]], now: int) -> list[JudgedRun]:
        traces, losses = Traces(), {}
        for family in families:
            loss = self._losses.latest_of(key for held in family for key in (held.id, *held.ties))
            spans = [span for held in family for span in held.spans.values()]
            restore_attributes(filter(has_manifest, spans), spans, self._catalog)
            for held in family:
                traces.by_id[held.id], traces.files[held.id], losses[held.id] = held.spans, "received", loss
            self._orphans += [span for span in spans if span.parent_id is None and _is_failed_call(span)]
        if self._orphans:
            earliest = min(span.start for trace in traces.by_id.values() for span in trace.values())
            for orphan in (each for each in self._orphans if each.start >= earliest):
                traces.by_id.setdefault(orphan.trace, {orphan.id: orphan})

        def loss_of(parent: Span, frozen_at: int, manifest: FrozenManifest) -> Finding | None:
            return self._losses.finding_for(losses.get(parent.trace), frozen_at, manifest)

        runs = [run for run in judge_runs(traces, self._catalog, watch=Watch(now, loss_of)) if run.trace_id in losses]
        for run in runs:
            if run.verdict.findings and (parent := traces.by_id[run.trace_id or 0].get(run.span_id or 0)):
                run.verdict = self._amended(run.verdict, parent)
        return runs

    def _amended(self, verdict: Verdict, parent: Span) -> Verdict:
        first = verdict.findings[0]
        if wire.STATE in parent.attributes:
            recorded = _as_recorded(parent) if isinstance(first, NotLoaded) or first in LOSSES else None
            return verdict if recorded is None else recorded
        if verdict.reason == "content_unavailable" and "{" in str(parent.attributes.get(wire.MANIFEST)):
            return replace(verdict, summary=verdict.summary + _CAME_LATE)
        return verdict


def _is_failed_call(root: Span) -> bool:
    record = read_record(root)
    return record.has_failure and not (record.is_plain or record.agent or root.links or has_manifest(root))


def _parent_in(held: Held) -> int:
    return next((span.id for span in held.spans.values() if has_manifest(span)), next(iter(held.spans)))


def _as_recorded(parent: Span) -> Verdict | None:
    """The verdict that a processor wrote on the parent, for a run that the receiver cannot judge again."""
    said = {key: printable(clip(value, 1000)) for key, value in parent.attributes.items() if isinstance(value, str)}
    state, reason, summary = (said.get(key, "") for key in (wire.STATE, wire.REASON, wire.SUMMARY))
    if (state, reason) not in _ENDINGS:
        return None
    outcome: Outcome = outcome_of(read_record(parent), parent.attributes, ())
    overlap = Overlap()
    for status in ("fail", "inconclusive"):
        if said.get(wire.OVERLAP_STATUS) == status:
            finding = Finding("overlap", None, said.get(wire.OVERLAP_FINDING, ""))
            overlap = Overlap(status=status, groups=(GroupOverlap(name="", status=status, findings=(finding,)),))
    return Verdict(
        state=State(state),
        reason=reason,
        summary=summary,
        findings=(
            *([] if reason == "covered" else [Finding(reason, None, summary)]),
            *(finding for group in overlap.groups for finding in group.findings),
        ),
        run_id=said.get(wire.RUN_ID, ""),
        outcome=outcome,
        manifest=said.get(wire.RUN_MANIFEST),
        manifest_digest=said.get(wire.RUN_MANIFEST_DIGEST),
        overlap=overlap,
        frozen_at=parent.start,
        judged_at=parent.end or parent.start,
    )
