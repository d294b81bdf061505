"""`otel-fanout explain`: one trace's runs, as the judge saw them. It is the only command that shows content."""

from argparse import Namespace
from collections.abc import Collection
from functools import partial

from .._files import load_catalog
from .._model.text import plural, quote
from .._reports.explanation import explain_run, explain_trace
from .._reports.summary import STATUS_ORDER
from .._reports.terminal import progress, show, tell
from .._runs.replay import Basis, JudgedRun, judge_runs
from .._sources.inputs import load, load_around
from .._sources.traces import TraceError
from .sources import Sources, digits_of


def explain(arguments: Namespace) -> int:
    judged: list[tuple[JudgedRun, Basis]] = []
    with progress() as doing:
        sources = Sources(arguments, doing)
        catalog = load_catalog(arguments.manifest, arguments.auto, arguments.ignore)
        if arguments.trace_id is None:
            traces, trace_id, is_whole = load(sources.traces, doing), None, True
        else:
            traces, is_whole = load_around(sources.traces, partial(_may_mean, digits_of(arguments.trace_id)), doing)
            trace_id = _find_trace(arguments.trace_id, traces.by_id)
        judge_runs(traces, catalog, doing, inspect=lambda run, basis: judged.append((run, basis)))
    tell(*sources.notes())
    if not is_whole:
        tell("the input is too large to hold, so links, run ids and calls without context in other traces are left out")
    if not traces.by_id:
        raise TraceError("the input holds no span")
    if trace_id is None:
        trace_id = _trace_of_worst([run for run, _ in judged]) or next(iter(traces.by_id))
        if others := len(traces.by_id) - 1:
            tell(f"the input has {plural(others, 'more trace')}; choose one with --trace-id")
    chosen = sorted((pair for pair in judged if pair[0].trace_id == trace_id), key=lambda pair: pair[0].started_at)
    if not chosen:
        show(explain_trace(trace_id, list(traces.by_id[trace_id].values()), whole=arguments.all))
        return 2
    for number, (run, basis) in enumerate(chosen):
        show([*[[]] * bool(number), *explain_run(run, basis, whole=arguments.all)])
    return 0


def _trace_of_worst(runs: list[JudgedRun]) -> int | None:
    """Of equally bad runs, the latest is chosen."""
    worst = min(runs, key=lambda run: (STATUS_ORDER.index(run.verdict.status), -run.started_at), default=None)
    return None if worst is None else worst.trace_id


def _is_id(digits: str, trace_id: int) -> bool:
    """Jaeger leaves out the leading zeros of an id."""
    return digits in (f"{trace_id:032x}", f"{trace_id:016x}", f"{trace_id:x}")


def _may_mean(digits: str, trace_id: int) -> bool:
    """An id may be shortened to its start."""
    return _is_id(digits, trace_id) or (bool(digits) and f"{trace_id:032x}".startswith(digits))


def _find_trace(given: str, trace_ids: Collection[int]) -> int:
    digits = digits_of(given)
    found = [id for id in trace_ids if _is_id(digits, id)] or [id for id in trace_ids if _may_mean(digits, id)]
    if len(found) == 1:
        return found[0]
    problem = f"fits {len(found):,} traces; give more of the id" if found else "fits no trace of the input"
    raise TraceError(f"--trace-id {quote(given)} {problem}")
