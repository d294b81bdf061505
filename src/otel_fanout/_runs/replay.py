"""Judges the runs in a set of traces, as the processor would have."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from .. import attributes as wire
from .._dialects.reading import read_record
from .._judge.judge import judge, unjudged
from .._model.history import refusal
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.snapshot import Snapshot
from .._model.span import Span
from .._model.text import clip, printable, quote
from .._model.values import read_integer
from .._model.verdict import Finding, Outcome, State, Verdict
from .._sources.traces import TraceError, Traces
from .assembly import Assembly, declared_by, outcome_of, with_outcome
from .catalog import Catalog
from .cut_short import doubt_calls_cut_short
from .evaluation import record_of
from .gaps import bridge_gaps
from .links import follow_links
from .orphans import Orphans
from .recorded import SEEN_LIVE
from .survey import Parent, Survey, running_at_end

_NO_MANIFESTS = Catalog()
_ROUNDING = 1000
"""Jaeger and the console round to microseconds, while a recorded freeze is exact."""


class JudgedRun(msgspec.Struct):
    trace_id: int | None
    span_id: int | None
    verdict: Verdict
    deadline_at: int | None = None
    started_at: int = 0
    service: str | None = None
    agent: str | None = None


class Watch(msgspec.Struct, frozen=True):
    """What a receiver knows beyond the spans."""

    now: int
    loss: Callable[[int, int, FrozenManifest], Finding | None]
    """Takes a run's trace, its freeze time and its manifest. Gives the reason why spans of it may be lacking."""


def judge_runs(
    traces: Traces, catalog: Catalog, progress: Callable[[str], None] = lambda doing: None, watch: Watch | None = None
) -> list[JudgedRun]:
    surveys = {id: _survey(traces, id, catalog) for id in traces.by_id}
    # A file was chosen for its manifest. A receiver gets every trace, and most roots are no runs.
    fallback = None if watch else _unused_single_manifest(catalog, surveys)
    for id, survey in surveys.items():
        if root_manifest := fallback or (catalog.auto if catalog.auto and _has_tools_but_no_run(survey) else None):
            # If no span was selected the first time, none need be read for that again.
            surveys[id] = _survey(traces, id, catalog if survey.parents else _NO_MANIFESTS, root_manifest)
    follow_links(surveys)
    replay = _Replay(list(surveys.values()), watch)
    judged = [JudgedRun(*crash) for crash in bridge_gaps(list(surveys.values()), catalog, fallback)]
    runs = replay.runs()
    for number, parents in enumerate(runs):
        if not number % 1000:
            progress(f"judging run {number + 1:,} of {len(runs):,}")
        judged += replay.judge_run(parents)
    return judged


def _survey(traces: Traces, id: int, catalog: Catalog, fallback: FrozenManifest | None = None) -> Survey:
    try:
        return Survey(traces.by_id[id], catalog, fallback)
    except TraceError as error:
        raise TraceError(f"{traces.files[id]}: {error}") from None


def _unused_single_manifest(catalog: Catalog, surveys: dict[int, Survey]) -> FrozenManifest | None:
    given = [manifest for manifest in catalog.manifests if manifest is not catalog.auto]
    used = (it.manifests[-1].name for survey in surveys.values() for it in survey.parents if it.manifests)
    return given[0] if len(given) == 1 and given[0].name not in used else None


def _has_tools_but_no_run(survey: Survey) -> bool:
    records = map(read_record, survey.trace.values())
    return not survey.parents and any(
        record.tool or (record.model and record.model.finish == "tool_calls") for record in records
    )


class _Replay:
    def __init__(self, surveys: list[Survey], watch: Watch | None) -> None:
        self._watch = watch
        self._parents = [parent for survey in surveys for parent in survey.parents]
        self._orphans = Orphans(surveys)

    def runs(self) -> list[list[Parent]]:
        """The parents of each run. Inner runs come first, since their verdicts are checks of outer ones."""
        runs: dict[object, list[Parent]] = {}
        for parent in sorted(self._parents, key=lambda parent: parent.span.start):
            # Two processes without a shared ledger may each have had a run of one id. Then the freezes differ.
            recorded = wire.STATE in parent.span.attributes
            id = parent.run_id if parent.frozen_at or not recorded else None
            runs.setdefault(parent if id is None else (id, parent.frozen_at), []).append(parent)
        return sorted(runs.values(), key=lambda parents: -parents[-1].depth)

    def judge_run(self, parents: list[Parent]) -> Iterator[JudgedRun]:
        """One verdict for the run as it last stood, and one for each parent that was refused."""
        accepted: list[tuple[Parent, list[FrozenManifest]]] = []
        for parent in parents:
            if problem := self._refusal(parent, accepted):
                yield self._unjudged(parent, problem)
            elif accepted and wire.STATE not in parent.span.attributes:
                manifests = accepted[-1][1]
                accepted.append(
                    (parent, manifests if parent.manifests[-1] in manifests else manifests + parent.manifests)
                )
            else:
                accepted.append((parent, parent.manifests))
        losers = {parent for parent, _ in accepted if parent.span.attributes.get(wire.REASON) == "run_finalized"}
        everyone = [parent for parent, _ in accepted]
        if len(accepted) > 1:
            accepted.sort(key=lambda pair: (pair[0] not in losers, pair[0].span.end or 2**63))
        for parent, manifests in accepted:
            if parent is accepted[-1][0] or parent in losers:
                yield self._judge(parent, manifests, everyone)
            elif isinstance(parent.outer, Parent) and _outcome(parent) == "success":
                self._judge(parent, manifests, everyone)  # the outer run asks whether it was complete

    def _refusal(self, parent: Parent, accepted: list[tuple[Parent, list[FrozenManifest]]]) -> Finding | None:
        attributes = parent.span.attributes
        if parent.problem:
            return _seen_live(parent) or parent.problem
        if wire.STATE in attributes:
            return None if wire.PROOF in attributes else _seen_live(parent)
        if not accepted:
            return None
        earlier, manifests = accepted[-1]
        return refusal(manifests, parent.manifests[-1], _outcome(earlier) in ("success", "failure"))

    def _unjudged(self, parent: Parent, problem: Finding) -> JudgedRun:
        span = parent.span
        outcome = outcome_of(read_record(span), span.attributes, ())
        parent.verdict = unjudged(
            parent.run_id or "", outcome, problem, parent.manifests[-1] if parent.manifests else None
        )
        return JudgedRun(span.trace, span.id, parent.verdict)

    def _judge(self, parent: Parent, manifests: list[FrozenManifest], everyone: list[Parent]) -> JudgedRun:
        span, manifest = parent.span, manifests[-1]
        attributes, own = span.attributes, read_record(span)
        records = _records(parent, manifest, everyone)
        now = own.end if own.end is not None else max([own.start, *(each.end or each.start for each in records)])
        if wire.STATE not in attributes:
            records = doubt_calls_cut_short(own, records, now)
        began = own.start if everyone[0] is parent else read_record(everyone[0].span).start
        frozen_at, slack = (parent.frozen_at, _ROUNDING) if parent.frozen_at else (began, 0)
        foreign = [record for record in records if record.timing.host != own.timing.host]
        # A span below the parent began after it, whatever another host's clock says.
        if frozen_at <= began and any(record.start < frozen_at for record in foreign):
            slack = manifest.skew_ns

        assembly = Assembly(parent.run_id or "", manifests, frozen_at)
        for record in records + self._orphans.between(frozen_at, now, judged_live=wire.STATE in attributes):
            assembly.add(record)
        same = attributes.get(wire.RUN_MANIFEST_DIGEST) == manifest.digest
        notes = [note for each in everyone for note in each.notes]
        notes += filter(None, (_seen_live(parent, "clock_untrusted" if same else None), _lost_identity(parent)))
        if self._watch and (loss := self._watch.loss(span.trace, frozen_at, manifest)):
            notes.insert(0, loss)
        until = read_integer(attributes.get(wire.REPLAY_JUDGED_AT)) or now
        snapshot = with_outcome(assembly.snapshot("open", now, until=until, notes=notes, slack=slack), own, attributes)
        if self._watch and snapshot.outcome == "suspended" and now <= assembly.deadline_at < self._watch.now:
            expiry = assembly.deadline_at + 1
            snapshot = assembly.snapshot("suspended", expiry, until=expiry, notes=notes, slack=slack)

        verdict = judge(snapshot)
        doubt = None
        if verdict.state is State.COMPLETE and same and attributes.get(wire.STATE, "complete") != "complete":
            message = f"the input lacks spans, for the run was {quote(attributes[wire.STATE])} live: {_said(parent)}"
            doubt = Finding("trace_broken", None, message)
        elif verdict.state is State.COMPLETE and foreign and wire.REPLAY_HOST not in attributes:
            doubt = _hidden_by_skew(snapshot, foreign, late_freeze=frozen_at > began)
        parent.verdict = judge(replace(snapshot, notes=(doubt,))) if doubt else verdict
        return JudgedRun(span.trace, span.id, parent.verdict, deadline_at=assembly.deadline_at)


def _hidden_by_skew(snapshot: Snapshot, foreign: list[SpanRecord], late_freeze: bool) -> Finding | None:
    """Whether the run is complete only because another host's clock put a span before the freeze or after the end."""
    limit = snapshot.now + snapshot.manifests[-1].skew_ns
    outside = {
        each.id: each
        for each in foreign
        if snapshot.records.get(each.id) is not each
        and (each.end or each.start) <= limit
        and not (late_freeze and each.start < snapshot.frozen_at)
    }
    if not outside or (other := judge(replace(snapshot, records={**snapshot.records, **outside}))).ok:
        return None
    return Finding(
        "clock_untrusted", None, f"with the spans that another host's clock puts outside the run, {other.summary}"
    )


def _lost_identity(parent: Parent) -> Finding | None:
    """The processor keeps what a span started with. Without it, the SDK's limit can make a failed call a plain span."""
    for span in () if wire.STATE in parent.span.attributes else parent.spans:
        if span.dropped and _may_be_a_failed_call(span, parent.manifests[-1]):
            message = (
                f"the span {quote(span.name)} failed, and lost attributes that may have named its branch; raise "
                "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, or call install() in the application"
            )
            return Finding("trace_broken", None, message)
    return None


def _may_be_a_failed_call(span: Span, manifest: FrozenManifest) -> bool:
    record = read_record(span, manifest.attribute_keys)
    return record.has_failure and record.is_plain and not record.model and not manifest.selects(record)


def _outcome(parent: Parent) -> Outcome:
    """Going by its own spans alone."""
    own, records = read_record(parent.span), map(read_record, parent.spans)
    # Another host's clock does not tell whether a span ended after the parent.
    in_time = [record for record in records if record.ended_by(own.end or 0) or record.timing.host != own.timing.host]
    return outcome_of(own, parent.span.attributes, in_time)


def _records(last: Parent, manifest: FrozenManifest, everyone: list[Parent]) -> list[SpanRecord]:
    """Of the spans below each parent of one run."""
    records: list[SpanRecord] = []
    for parent in everyone:
        records += [record_of(it, manifest) for it in parent.spans if wire.PLACEHOLDER_BRANCH not in it.attributes]
        if wire.MERGED_DIGESTS in parent.span.attributes:
            records += declared_by(record_of(parent.span, None))
    running = running_at_end(last.span)
    inner = {each.span.id: each.verdict for parent in everyone for each in parent.inner}
    if not inner and not running:
        return records
    is_complete = {id: verdict is not None and verdict.state is State.COMPLETE for id, verdict in inner.items()}
    records = [replace(each, inner=is_complete[each.id]) if each.id in inner else each for each in records]
    # A parent that resumes a run from within that run's own context is no span of it.
    left_out = {record.id for record in running} | {parent.span.id for parent in everyone}
    return [record for record in records if record.id not in left_out] + running


def _seen_live(parent: Parent, also: str | None = None) -> Finding | None:
    reason = parent.span.attributes.get(wire.REASON)
    return Finding(reason, None, _said(parent)) if reason and (reason in SEEN_LIVE or reason == also) else None


def _said(parent: Parent) -> str:
    attributes = parent.span.attributes
    return printable(clip(str(attributes.get(wire.SUMMARY, attributes.get(wire.REASON))), 500))
