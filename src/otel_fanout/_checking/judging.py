"""From a command's arguments to its report, in memory or through partitions as the input's size demands."""

from collections.abc import Iterable
from itertools import chain, islice

from .._model import limits
from .._model.schema import Contract
from .._model.text import plural, quote
from .._model.verdict import Finding
from .._reports.report import Report
from .._reports.terminal import Progress
from .._runs.catalog import Catalog
from .._runs.contracts import judge_undecided
from .._sources.inputs import Argument, Input, Stream, open_inputs, read_inputs
from .._sources.scratch import Scratch
from .._sources.traces import Traces
from .results import Results, judge_traces

SMALL_BYTES = 16 * 2**20
"""Up to this size, starting worker processes would take longer than they save."""
_BYTES_OF_ITEM = 2000
"""What one span of a stream is taken to add to the size of the input."""


def _silent(doing: str, done: int = 0, total: int = 0) -> None:
    """Show no progress."""


def check_arguments(
    arguments: Iterable[Argument], catalog: Catalog, contract: Contract | None, progress: Progress = _silent
) -> Report:
    with Scratch() as scratch:
        inputs, size = _measured(open_inputs(arguments, scratch, limits.INPUT_BYTES, progress))
        if size <= SMALL_BYTES:
            return check_traces(read_inputs(inputs, progress), catalog, contract, progress)
        from .large import judge_large

        return _report(judge_large(inputs, scratch.folder, catalog, contract, progress), catalog)


def check_traces(traces: Traces, catalog: Catalog, contract: Contract | None, progress: Progress = _silent) -> Report:
    results = judge_traces(traces, catalog, contract, progress)
    if contract:
        results.groups = [*results.groups, *judge_undecided(results.totals.undecided, contract)]
    return _report(results, catalog)


def _measured(inputs: list[Input]) -> tuple[list[Input], int]:
    """The inputs and their size. A stream is read ahead until it ends, or until the input is known to be large."""
    size = sum(each.size for each in inputs if not isinstance(each, Stream))
    measured: list[Input] = []
    for each in inputs:
        if isinstance(each, Stream) and size <= SMALL_BYTES:
            rest = iter(each.items)
            first = list(islice(rest, (SMALL_BYTES - size) // _BYTES_OF_ITEM + 1))
            size += len(first) * _BYTES_OF_ITEM
            measured.append(Stream(each.label, chain(first, rest)))
        else:
            measured.append(each)
    return measured, size


def _report(results: Results, catalog: Catalog) -> Report:
    totals = results.totals
    notes, problem = [], None
    given = [manifest for manifest in catalog.manifests if manifest is not catalog.auto]
    if totals.runs_left_out:
        message = f"{plural(totals.runs_left_out, 'run')} not checked; give --manifest for that"
        notes.append(Finding("runs_not_checked", None, message))
    if len(given) == 1 and results.runs and not totals.uses_given_manifest:
        message = f"no run was held against the given {quote(given[0].label)}: each has a manifest of its own"
        notes.append(Finding("manifest_unused", None, message))
    if not results.runs and not results.groups:
        message = f"nothing to check in {plural(totals.spans, 'span')}"
        problem = Finding("nothing_to_check", None, f"{message}: {_why_no_run(catalog)}" if totals.spans else message)
    return Report(
        results.runs, results.groups, problem, notes, results.sources, traces_without_run=totals.traces_without_run
    )


def _why_no_run(catalog: Catalog) -> str:
    if catalog.auto:
        return (
            "no agent or tool was recognized; switch on the framework's tracing, or draft a manifest from the spans' "
            "names with `otel-fanout init`"
        )
    return (
        "none has fanout.manifest or fits a `parent` selector; add --auto to check the calls that the model asked for, "
        "give one --manifest for the root spans, or draft it with `otel-fanout init`"
    )
