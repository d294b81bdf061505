"""Judges whole traces that are in memory, and adds up the results for the parts of an input."""

from collections.abc import Callable, Sequence

import msgspec

from .._model.schema import Contract
from .._runs.catalog import Catalog, NotLoaded
from .._runs.contracts import JudgedGroup, Undecided, judge_contract
from .._runs.lost_context import LostSpans
from .._runs.replay import JudgedRun, judge_runs
from .._sources.traces import Traces


class Totals(msgspec.Struct):
    """What a report needs to know besides the runs and the groups. Its size does not grow with their number."""

    spans: int = 0
    traces_without_run: int = 0
    runs_left_out: int = 0
    """With a contract alone, the runs that name a manifest are not checked."""
    uses_given_manifest: bool = False
    """Some run was held against a manifest that the command was given."""
    undecided: Undecided = msgspec.field(default_factory=Undecided)

    def add(self, other: "Totals") -> None:
        self.spans += other.spans
        self.traces_without_run += other.traces_without_run
        self.runs_left_out += other.runs_left_out
        self.uses_given_manifest |= other.uses_given_manifest
        self.undecided.add(other.undecided)


class Results(msgspec.Struct):
    runs: Sequence[JudgedRun]
    groups: Sequence[JudgedGroup]
    sources: dict[int, str]
    """For each trace that has a run, the input in which the trace began."""
    totals: Totals


def judge_traces(
    traces: Traces,
    catalog: Catalog,
    contract: Contract | None,
    progress: Callable[[str], None] = lambda doing: None,
    lost: LostSpans | None = None,
) -> Results:
    """If the traces are only a part of the input, `lost` has the calls without trace context of all of it."""
    runs = judge_runs(traces, catalog, progress, lost=lost)
    sources = {run.trace_id: traces.files[run.trace_id] for run in runs if run.trace_id is not None}
    totals = Totals(traces.count, len(traces.by_id) - len(sources))
    if contract and not catalog.manifests:
        checked = [run for run in runs if NotLoaded not in map(type, run.verdict.findings)]
        runs, totals.runs_left_out = checked, len(runs) - len(checked)
    given = {manifest.digest for manifest in catalog.manifests if manifest is not catalog.auto}
    totals.uses_given_manifest = any(run.verdict.manifest_digest in given or run.verdict.revisions for run in runs)
    groups: list[JudgedGroup] = []
    if contract:
        groups, totals.undecided = judge_contract(traces, contract)
    return Results(runs, groups, sources, totals)
