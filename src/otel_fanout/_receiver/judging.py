"""Judges stored traces as `check` would, adding what only a receiver knows: the time, and which spans it lacks."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .. import attributes as wire
from .._faults import log_fault
from .._judge.judge import unjudged
from .._model.manifest import FrozenManifest
from .._model.span import Span
from .._model.verdict import Finding, Verdict
from .._runs.catalog import Catalog, NotLoaded, has_manifest
from .._runs.lost_context import LostSpans
from .._runs.replay import Basis, JudgedRun, ReceiverView, judge_runs
from .._sources.traces import TraceError, Traces
from .batches import POLLED
from .families import LoadedFamily, SpanKey
from .fingerprints import Condition, conditions_of, restore, unanswered
from .live_verdict import live_verdict
from .losses import FINDINGS, Cause
from .lost_calls import FoundCalls
from .notes import EarlierVerdict
from .outages import Outage
from .redaction import inline_manifests

_REMEDY = "give `serve` a --manifest with the same branches and expressions"
_CAME_LATE = f". If it was recorded, it came before this inline manifest, and a receiver keeps no content: {_REMEDY}"
_TOO_MANY_LOST = Finding(
    "limit_exceeded",
    None,
    "too many calls came without any trace context during the run to tell whether one of them was its own; give such "
    "spans a parent",
)
_NOT_SELECTED = Finding(
    "content_unavailable",
    None,
    f"a selector needs text of a span that came before this inline manifest and was not kept: {_REMEDY}",
)


class Judged(NamedTuple):
    run: JudgedRun
    spans: list[Span]
    """The run's parents, and the spans that belong to the run."""
    outage: Cause | None = None
    """The outage that may have cost it spans."""
    is_auto: bool = False

    @property
    def key(self) -> SpanKey:
        return self.run.trace_id or 0, self.run.span_id or 0


class FamilyJudge:
    """Judges one claim of families. `earlier` holds the verdicts that their traces already have."""

    def __init__(
        self,
        catalog: Catalog,
        now: int,
        give_up: int,
        earlier: Mapping[LoadedFamily, Mapping[SpanKey, EarlierVerdict]],
        outages: Sequence[Outage],
        lost_calls: FoundCalls,
    ) -> None:
        self._catalog, self._now, self._give_up = catalog, now, give_up
        self._earlier, self._outages, self._lost_calls = earlier, outages, lost_calls
        self._family_of = {trace: family for family in earlier for trace in family.traces}
        self._causes: dict[SpanKey, Cause] = {}
        self._conditions: dict[str, set[Condition]] = {}

    def runs_by_family(self) -> dict[LoadedFamily, list[Judged]]:
        """Within a family, an inner run comes before the run around it."""
        families = list(self._earlier)
        try:
            judged = self._judge(families)
        except Exception:
            judged = [each for family in families for each in self._judge_alone(family)]
        by_family: dict[LoadedFamily, list[Judged]] = {family: [] for family in families}
        for each in judged:
            by_family[self._family_of[each.key[0]]].append(each)
        return by_family

    def _judge_alone(self, family: LoadedFamily) -> list[Judged]:
        """A trace that cannot be judged costs only its own family their verdicts."""
        try:
            return self._judge([family])
        except TraceError as error:
            problem = Finding("trace_broken", None, str(error))
        except Exception:
            problem = log_fault("judging a trace")
        spans = list(family.spans())
        parents = [span for span in spans if has_manifest(span) or (span.trace, span.id) in self._earlier[family]]
        verdict = unjudged("", "open", problem)
        return [
            Judged(JudgedRun(span.trace, span.id, verdict, started_at=span.start, service=span.service), spans)
            for span in parents or spans[-1:]
        ]

    def _judge(self, families: list[LoadedFamily]) -> list[Judged]:
        traces = Traces()
        traces.by_id = {id: trace for family in families for id, trace in family.traces.items() if trace}
        traces.files = dict.fromkeys(traces.by_id, "received")
        spans = [span for trace in traces.by_id.values() for span in trace.values()]
        inline = [it for span in filter(has_manifest, spans) for it in inline_manifests(span, self._catalog)]
        conditions = {each for it in (*self._catalog.manifests, *inline) for each in self._conditions_of(it)}
        restore([*spans, *self._lost_calls.spans], conditions)

        judged: list[Judged] = []

        def collect(run: JudgedRun, basis: Basis) -> None:
            is_auto = basis.snapshot is not None and basis.snapshot.manifests[-1] is self._catalog.auto
            judged.append(Judged(run, basis.spans, self._causes.get((run.trace_id or 0, run.span_id or 0)), is_auto))

        watch = ReceiverView(self._now, self._possible_loss)
        judge_runs(traces, self._catalog, watch=watch, lost=LostSpans(self._lost_calls.spans), inspect=collect)
        for each in judged:
            if each.run.verdict.findings and (parent := self._family_of[each.key[0]].span(each.key)):
                each.run.verdict = _amended(each.run.verdict, parent)
        return judged

    def _conditions_of(self, manifest: FrozenManifest) -> set[Condition]:
        if manifest.digest not in self._conditions:
            self._conditions[manifest.digest] = conditions_of(manifest)
        return self._conditions[manifest.digest]

    def _possible_loss(self, parent: Span, frozen_at: int, manifest: FrozenManifest) -> Finding | None:
        family = self._family_of[parent.trace]
        if cause := self._outage_of(parent, frozen_at, family):
            self._causes[parent.trace, parent.id] = cause
        for _, loss in family.losses:
            if frozen_at - manifest.skew_ns <= loss.latest_start:
                return FINDINGS[loss.cause]
        if cause:
            return FINDINGS[cause]
        if self._lost_calls.may_lack_a_failure(manifest, frozen_at):
            return _TOO_MANY_LOST
        conditions = self._conditions_of(manifest)
        unselected = unanswered(family.spans(), conditions) if conditions else ()
        return _NOT_SELECTED if any(frozen_at - manifest.skew_ns <= span.start for span in unselected) else None

    def _outage_of(self, parent: Span, began: int, family: LoadedFamily) -> Cause | None:
        """An outage counts only for a run that had no verdict yet, and from then on for good."""
        earlier = self._earlier[family]
        if own := earlier.get((parent.trace, parent.id)):
            return own.notes.outage
        if earlier and (run_id := parent.attributes.get(wire.RUN_ID)):
            for suspended in (each for each in earlier.values() if each.run.verdict.run_id == str(run_id)):
                if suspended.notes.outage:
                    return suspended.notes.outage
                began = parent.start
        outages = self._outages
        if family.is_polled:
            # A polled trace is whole. Only a run that was resumed in it can lack spans, from before the first poll.
            outages = [it for it in outages if it.sender == POLLED and began < parent.start]
        ended = parent.end or self._now
        return next((it.cause for it in outages if it.concerns(began, ended, family.senders, self._give_up)), None)


def is_due_to_loss(verdict: Verdict) -> bool:
    """Return True if the verdict is uncertain for spans that the receiver knows it may lack."""
    return bool(verdict.findings) and verdict.findings[0] in (*FINDINGS.values(), _NOT_SELECTED)


def _amended(verdict: Verdict, parent: Span) -> Verdict:
    if wire.STATE in parent.attributes:
        cannot_judge = isinstance(verdict.findings[0], NotLoaded) or is_due_to_loss(verdict)
        live = live_verdict(parent) if cannot_judge else None
        return verdict if live is None else live
    is_inline = "{" in str(parent.attributes.get(wire.MANIFEST))
    if verdict.reason == "content_unavailable" and is_inline and not is_due_to_loss(verdict):
        return replace(verdict, summary=verdict.summary + _CAME_LATE)
    return verdict
