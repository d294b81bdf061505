"""The result of a check, and its JSON form."""

from collections.abc import Callable
from typing import Any

import msgspec

from .._model.schema import Contract
from .._model.text import plural, quote, to_json
from .._model.verdict import Finding, Status, worst
from .._readers.traces import Traces
from .._runs.catalog import Catalog, NotLoaded
from .._runs.contracts import JudgedGroup, judge_contract
from .._runs.replay import JudgedRun, judge_runs


class Report(msgspec.Struct):
    runs: list[JudgedRun] = []
    groups: list[JudgedGroup] = []
    problem: Finding | None = None
    """Invalid input, or nothing to check."""
    notes: list[Finding] = []
    """What was passed over. These decide nothing."""

    @property
    def status(self) -> Status:
        if self.problem:
            return "inconclusive"
        return worst({*(run.verdict.status for run in self.runs), *(group.overlap.status for group in self.groups)})


def invalid_input(error: Exception) -> Report:
    return Report(problem=Finding("invalid_input", None, str(error)))


def check_traces(
    traces: Traces, catalog: Catalog, contract: Contract | None, progress: Callable[[str], None] = lambda doing: None
) -> Report:
    report = Report(judge_runs(traces, catalog, progress), judge_contract(traces, contract) if contract else [])
    if contract and not catalog.manifests:
        checked = [run for run in report.runs if NotLoaded not in map(type, run.verdict.findings)]
        if left_out := len(report.runs) - len(checked):
            report.runs = checked
            message = f"{plural(left_out, 'run')} not checked; give --manifest for that"
            report.notes.append(Finding("runs_not_checked", None, message))
    elif len(catalog.manifests) == 1 and report.runs:
        (only,) = catalog.manifests
        if not any(run.verdict.manifest_digest == only.digest or run.verdict.revisions for run in report.runs):
            message = f"no run was held against the given {quote(only.label)}: each has a manifest of its own"
            report.notes.append(Finding("manifest_unused", None, message))
    if not report.runs and not report.groups:
        message = f"nothing to check in {plural(traces.count, 'span')}"
        if traces.count:
            message += (
                ": none has fanout.manifest or fits a `parent` selector; give one --manifest for the root spans, "
                "or draft it with `otel-fanout init`"
            )
        report.problem = Finding("nothing_to_check", None, message)
    return report


def as_json(report: Report) -> bytes:
    findings: list[object] = [report.problem] if report.problem else [*report.notes]
    runs: list[dict[str, Any]] = []
    for run in report.runs:
        verdict = run.verdict
        place = {"trace_id": _hex(run.trace_id, 32), "span_id": _hex(run.span_id, 16)}
        runs.append(
            {
                **place,
                "run_id": verdict.run_id or None,
                "manifest": verdict.manifest,
                "state": verdict.state,
                "reason": verdict.reason,
                "summary": verdict.summary,
                "findings": verdict.findings,
                "overlap": verdict.overlap,
            }
        )
        if verdict.status != "pass":
            findings += [msgspec.structs.asdict(finding) | place for finding in verdict.findings]
    groups = [
        {"trace_id": _hex(group.trace_id, 32), **msgspec.structs.asdict(group.overlap)} for group in report.groups
    ]
    for group in groups:
        findings += [msgspec.structs.asdict(each) | {"trace_id": group["trace_id"]} for each in group["findings"]]
    return to_json({"status": report.status, "findings": findings, "runs": runs, "groups": groups})


def _hex(id: int | None, digits: int) -> str | None:
    return None if id is None else f"{id:0{digits}x}"
