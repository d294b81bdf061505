"""Judges the runs in a set of traces, as the processor would have."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

import msgspec

from .. import attributes as wire
from .._dialects.reading import read_record
from .._judge.judge import Situation, declared_by, judge, outcome_of, unjudged
from .._judge.tally import Tally
from .._model.history import refusal
from .._model.manifest import FrozenManifest
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import clip, printable, quote
from .._model.values import read_integer
from .._model.verdict import Finding, Outcome, State, Verdict
from .._readers.traces import TraceError, Traces
from .catalog import Catalog
from .gaps import bridge_gaps
from .survey import Parent, Survey, running_at_end

# Only the processor could see these, so a replay takes its word.
_SEEN_LIVE = (
    "manifest_late",
    "manifest_changed",
    "run_finalized",
    "limit_exceeded",
    "ledger_unavailable",
    "internal_error",
)
_ROUNDING = 1000
"""Jaeger and the console round to microseconds, while a recorded freeze is exact."""
_ORPHANS_PER_RUN = 256


class JudgedRun(msgspec.Struct):
    trace_id: int | None
    span_id: int | None
    verdict: Verdict
    tally: Tally | None = None
    end: int = 0


def judge_runs(
    traces: Traces, catalog: Catalog, progress: Callable[[str], None] = lambda doing: None
) -> list[JudgedRun]:
    surveys = _survey(traces, catalog, None)
    fallback = None
    if len(catalog.manifests) == 1:
        name = catalog.manifests[0].name
        if not any(
            parent.manifests and parent.manifests[-1].name == name for each in surveys for parent in each.parents
        ):
            fallback = catalog.manifests[0]
            surveys = _survey(traces, catalog, fallback)
    replay = _Replay(surveys)
    judged = [JudgedRun(*crash) for crash in bridge_gaps(surveys, catalog, fallback)]
    runs = replay.runs()
    for number, parents in enumerate(runs):
        if not number % 1000:
            progress(f"judging run {number + 1:,} of {len(runs):,}")
        judged += replay.judge_run(parents)
    return judged


def _survey(traces: Traces, catalog: Catalog, fallback: FrozenManifest | None) -> list[Survey]:
    surveys = []
    for id, trace in traces.by_id.items():
        try:
            surveys.append(Survey(trace, catalog, fallback))
        except TraceError as error:
            raise TraceError(f"{traces.files[id]}: {error}") from None
    return surveys


class _Replay:
    def __init__(self, surveys: list[Survey]) -> None:
        self._surveys = surveys
        self._parents = [parent for survey in surveys for parent in survey.parents]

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
        members = set(everyone)
        log = [step for each in everyone for step in _steps(each, manifest, members)]
        if running := running_at_end(span):
            ids = {step.id for step in running}
            log = [step for step in log if step.id not in ids] + running
        now = own.end if own.end is not None else max([own.start, *(step.end or step.start for step in log)])
        first = own if everyone[0] is parent else read_record(everyone[0].span)
        frozen_at, slack = (parent.frozen_at, _ROUNDING) if parent.frozen_at else (first.start, 0)
        # A span below the parent began after it, whatever another host's clock says.
        if frozen_at <= first.start and any(step.host != own.host and step.start < frozen_at for step in log):
            slack = manifest.skew_ns
        moment = read_integer(attributes[wire.REPLAY_JUDGED_AT]) if wire.REPLAY_JUDGED_AT in attributes else None
        tally = Tally(manifests, frozen_at, log, slack).as_of(moment or now)
        notes = tuple(note for each in everyone for note in each.notes)
        same = attributes.get(wire.RUN_MANIFEST_DIGEST) == manifest.digest
        if seen := _seen_live(parent, "clock_untrusted" if same else None):
            notes += (seen,)
        situation = Situation(parent.run_id or "", outcome_of(own, attributes, tally.log), now, notes, self._orphans)
        verdict = judge(tally, situation)
        if verdict.state is State.COMPLETE:
            doubt = None
            if same and attributes.get(wire.STATE, "complete") != "complete":
                message = (
                    f"the input lacks spans, for the run was {quote(attributes[wire.STATE])} live: {_said(parent)}"
                )
                doubt = Finding("trace_broken", None, message)
            elif (tally.log is not log or tally.too_early) and wire.REPLAY_HOST not in attributes:
                doubt = _hidden_by_skew(tally, log, situation, own.host, late=frozen_at > first.start)
            if doubt:
                verdict = judge(tally, msgspec.structs.replace(situation, notes=(doubt,)))
        parent.verdict = verdict
        return JudgedRun(span.trace, span.id, verdict, tally, now)

    @cached_property
    def _roots(self) -> tuple[list[Span], list[int]]:
        roots = sorted((root for survey in self._surveys for root in survey.roots), key=lambda root: root.start)
        heads = {(parent.span.trace, parent.span.id) for parent in self._parents if parent.spans}
        roots = [root for root in roots if (root.trace, root.id) not in heads]
        return roots, [root.start for root in roots]

    def _orphans(self, since: int, until: int) -> Iterable[SpanRecord]:
        roots, starts = self._roots
        first = bisect_left(starts, since)
        last = min(bisect_right(starts, until), first + _ORPHANS_PER_RUN)
        return [read_record(root, frozenset(root.attributes)) for root in roots[first:last]]


def _hidden_by_skew(
    tally: Tally, log: list[SpanRecord], situation: Situation, home: str | None, late: bool
) -> Finding | None:
    """Whether the run is complete only because another host's clock put a span before the freeze or after the end."""
    limit = situation.now + tally.window.skew
    within = {step.id for step in log if step.host != home and (step.end or step.start) <= limit}
    if not within:
        return None
    counted = [step for step in log if step.id in within] + [step for step in tally.log if step.id not in within]
    slack = (
        tally.slack if late else max(tally.window.frozen_at - min(step.start for step in log if step.id in within), 0)
    )
    other = judge(Tally(tally.manifests, tally.window.frozen_at, counted, slack), situation)
    if other.state is State.COMPLETE:
        return None
    return Finding(
        "clock_untrusted", None, f"with the spans that another host's clock puts outside the run, {other.summary}"
    )


def _outcome(parent: Parent) -> Outcome:
    """Going by its own spans alone."""
    own, steps = read_record(parent.span), (read_record(span) for span in parent.spans)
    # Another host's clock does not tell whether a step ended after the parent.
    in_time = [step for step in steps if (step.end or 0) <= (own.end or 0) or step.host != own.host]
    return outcome_of(own, parent.span.attributes, in_time)


def _steps(parent: Parent, manifest: FrozenManifest, everyone: set[Parent]) -> list[SpanRecord]:
    wanted = manifest.attribute_keys
    steps = [read_record(span, wanted) for span in parent.spans if wire.PLACEHOLDER_BRANCH not in span.attributes]
    if wire.MERGED_DIGESTS in parent.span.attributes:
        steps += declared_by(read_record(parent.span))
    if not parent.inner:
        return steps
    inner = {each.span.id: each for each in parent.inner}
    for step in steps:
        if each := inner.get(step.id):
            step.inner = each.verdict is not None and each.verdict.state is State.COMPLETE
    # A parent that resumes a run from within that run's own context is no step of it.
    return [step for step in steps if step.id not in inner or inner[step.id] not in everyone]


def _seen_live(parent: Parent, also: str | None = None) -> Finding | None:
    reason = parent.span.attributes.get(wire.REASON)
    return Finding(reason, None, _said(parent)) if reason and (reason in _SEEN_LIVE or reason == also) else None


def _said(parent: Parent) -> str:
    attributes = parent.span.attributes
    return printable(clip(str(attributes.get(wire.SUMMARY, attributes.get(wire.REASON))), 500))
