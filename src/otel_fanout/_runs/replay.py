"""Judges the runs in a set of finished traces, as the processor would have. `check` and `serve` both come here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import msgspec

from .. import attributes as wire
from .._dialects.reading import read_record
from .._judge.judge import judge, unjudged
from .._model.history import refusal
from .._model.manifest import FrozenManifest
from .._model.snapshot import Snapshot
from .._model.span import Span
from .._model.verdict import Finding, Verdict
from .._sources.traces import TraceError, Traces
from .assembly import outcome_of
from .catalog import Catalog
from .gaps import bridge_gaps
from .implied_parents import implied_parents
from .links import attach_links, link_targets
from .lost_context import LostCalls, LostSpans, has_no_context
from .membership import name_of_parent
from .replayed_run import ReceiverView, ReplayedRun, own_outcome, seen_live, spans_of
from .trace_tree import Parent, TraceTree

__all__ = ["Basis", "JudgedRun", "ReceiverView", "judge_runs"]


class JudgedRun(msgspec.Struct):
    """Ledgers store it, so a new field needs a default."""

    trace_id: int | None
    span_id: int | None
    verdict: Verdict
    deadline_at: int | None = None
    started_at: int = 0
    """The start of the parent span, in Unix nanoseconds."""
    service: str | None = None
    agent: str | None = None
    """The name of the parent's agent, or else of the parent span."""


class Basis(msgspec.Struct, frozen=True):
    """What a verdict was based on."""

    spans: list[Span]
    """The run's parents, and the spans that belong to the run. Of an inner run, only its parent is among them."""
    snapshot: Snapshot | None
    """None if the spans were never held against a manifest."""


def judge_runs(
    traces: Traces,
    catalog: Catalog,
    progress: Callable[[str], None] = lambda doing: None,
    watch: ReceiverView | None = None,
    *,
    lost: LostSpans | None = None,
    inspect: Callable[[JudgedRun, Basis], None] | None = None,
) -> list[JudgedRun]:
    """Judge every run. A trace's verdicts depend on other traces only by links, a run id or lost context.

    Args:
        watch: What a receiver knows beyond the spans.
        lost: The spans for which `may_be_lost_call` holds, where the input has further traces than these.
        inspect: Is called with each run, and with what its verdict was based on.
    """
    trees = _trees_of(traces, catalog)
    judged = []
    for span, missing_id, verdict in bridge_gaps(list(trees.values()), catalog):
        judged.append(JudgedRun(span.trace, missing_id, verdict, started_at=span.start, service=span.service))
        if inspect:
            inspect(judged[-1], Basis(list(trees[span.trace].gaps[missing_id].spans), None))
    parents = [parent for tree in trees.values() for parent in tree.parents]
    replay = _Replay(_lost_calls(trees, parents, catalog, lost), traces.partial, watch, inspect)
    runs = _parents_by_run(parents)
    for number, run in enumerate(runs):
        if not number % 1000:
            progress(f"judging run {number + 1:,} of {len(runs):,}")
        judged += replay.judge_run(run)
    return judged


def _trees_of(traces: Traces, catalog: Catalog) -> dict[int, TraceTree]:
    trees = {}
    for id, trace in traces.by_id.items():
        try:
            tree = TraceTree(trace, catalog)
        except TraceError as error:
            raise TraceError(f"{traces.files[id]}: {error}") from None
        trees[id] = TraceTree(trace, catalog, implied) if (implied := implied_parents(tree, catalog)) else tree
    # Spans that a link ties to a run need no parent of their own.
    targets = link_targets(trees)
    for id in {root.span.trace for root in targets}:
        tree = trees[id]
        if needless := {parent.span.id for parent in tree.parents if parent.gap in targets} & tree.implied.keys():
            trees[id] = TraceTree(tree.trace, catalog, {it: tree.implied[it] for it in tree.implied.keys() - needless})
    attach_links(trees)
    return trees


def lost_roots(traces: Traces, catalog: Catalog) -> list[Span]:
    """The spans that `judge_runs` takes for calls without trace context."""
    return _lost_roots(_trees_of(traces, catalog), catalog)


def _lost_roots(trees: Mapping[int, TraceTree], catalog: Catalog) -> list[Span]:
    parents = ((tree, parent.span) for tree in trees.values() for parent in tree.parents)
    # The processor would not take a root for a parent merely because only one manifest is loaded.
    taken = {id(span) for tree, span in parents if tree.implied.get(span.id) in (None, catalog.auto)}
    return [root for tree in trees.values() for root in tree.roots if id(root) not in taken and has_no_context(root)]


def _lost_calls(
    trees: Mapping[int, TraceTree], parents: list[Parent], catalog: Catalog, others: LostSpans | None
) -> list[LostCalls]:
    manifests = [parent.manifests[-1] for parent in parents if parent.manifests]
    return [spans.read_for(manifests) for spans in (others, LostSpans(_lost_roots(trees, catalog))) if spans]


def _parents_by_run(parents: list[Parent]) -> list[list[Parent]]:
    """The parents of each run. Inner runs come first, since their verdicts are checks of outer ones."""
    runs: dict[object, list[Parent]] = {}
    for parent in sorted(parents, key=lambda parent: parent.span.start):
        # Two processes without a shared ledger may each have had a run of one id. Then the freezes differ.
        was_judged_live = wire.STATE in parent.span.attributes
        id = parent.run_id if parent.frozen_at or not was_judged_live else None
        runs.setdefault(parent if id is None else (id, parent.frozen_at), []).append(parent)
    return sorted(runs.values(), key=lambda parents: -parents[-1].depth)


_Accepted = list[tuple[Parent, list[FrozenManifest]]]
"""The parents that began or resumed a run, each with the manifests that the run had by then."""


class _Replay(msgspec.Struct, frozen=True):
    lost_calls: list[LostCalls]
    partial: Mapping[int, str]
    watch: ReceiverView | None
    inspect: Callable[[JudgedRun, Basis], None] | None

    def judge_run(self, parents: list[Parent]) -> Iterator[JudgedRun]:
        """Yields one verdict for the run as it last stood, and one for each parent that was refused."""
        accepted: _Accepted = []
        for parent in parents:
            if problem := _refusal(parent, accepted):
                yield self._unjudged(parent, problem)
            else:
                accepted.append((parent, _manifests_under(parent, accepted)))
        all_parents = [parent for parent, _ in accepted]
        # Where two parents raced to finalize the run, each has a verdict.
        losers = {parent for parent in all_parents if parent.span.attributes.get(wire.REASON) == "run_finalized"}
        if len(accepted) > 1:
            accepted.sort(key=lambda pair: (pair[0] not in losers, pair[0].span.end or 2**63))
        for parent, manifests in accepted:
            run = ReplayedRun(parent, manifests, all_parents)
            if parent is accepted[-1][0] or parent in losers:
                snapshot = run.snapshot(self.lost_calls, self.partial, self.watch)
                yield self._report(parent, judge(snapshot), all_parents, snapshot)
            elif isinstance(parent.outer, Parent) and own_outcome(parent) == "success":
                # The outer run asks whether this one was complete.
                parent.verdict = judge(run.snapshot(self.lost_calls, self.partial, self.watch))

    def _unjudged(self, parent: Parent, problem: Finding) -> JudgedRun:
        outcome = outcome_of(read_record(parent.span), parent.span.attributes, ())
        manifest = parent.manifests[-1] if parent.manifests else None
        return self._report(parent, unjudged(parent.run_id or "", outcome, problem, manifest), [parent], None)

    def _report(
        self, parent: Parent, verdict: Verdict, all_parents: list[Parent], snapshot: Snapshot | None
    ) -> JudgedRun:
        span, parent.verdict = parent.span, verdict
        deadline_at = snapshot.frozen_at + snapshot.manifests[-1].deadline_ns if snapshot else None
        name = verdict.agent or name_of_parent(read_record(span))
        run = JudgedRun(span.trace, span.id, verdict, deadline_at, span.start, span.service, name)
        if self.inspect:
            self.inspect(run, Basis(spans_of(all_parents), snapshot))
        return run


def _refusal(parent: Parent, accepted: _Accepted) -> Finding | None:
    attributes = parent.span.attributes
    if parent.problem:
        return seen_live(parent) or parent.problem
    if wire.STATE in attributes:
        return None if wire.PROOF in attributes else seen_live(parent)
    if not accepted:
        return None
    earlier, manifests = accepted[-1]
    return refusal(manifests, parent.manifests[-1], own_outcome(earlier) in ("success", "failure"))


def _manifests_under(parent: Parent, accepted: _Accepted) -> list[FrozenManifest]:
    """A processor has written all of a run's manifests on the parent. Without one, each parent adds its own."""
    if not accepted or wire.STATE in parent.span.attributes:
        return parent.manifests
    earlier = accepted[-1][1]
    return earlier if parent.manifests[-1] in earlier else earlier + parent.manifests
