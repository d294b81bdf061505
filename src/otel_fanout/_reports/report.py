"""The result of a check, and its JSON form."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from .._model.schema import Contract
from .._model.text import MS, plural, quote, to_json
from .._model.verdict import BranchRow, Finding, Status, worst
from .._runs.catalog import Catalog, NotLoaded
from .._runs.contracts import JudgedGroup, judge_contract
from .._runs.replay import JudgedRun, judge_runs
from .._sources.traces import Traces
from .baseline import Comparison
from .summary import ManifestSummary, duration, severity, summarize
from .wording import counted


class Report(msgspec.Struct):
    runs: list[JudgedRun] = []
    groups: list[JudgedGroup] = []
    problem: Finding | None = None
    """Invalid input, or nothing to check."""
    notes: list[Finding] = []
    """What was passed over. These decide nothing."""
    sources: Mapping[int, str] = {}
    """By trace id: the file in which the trace began."""
    baseline: Comparison | None = None

    @property
    def status(self) -> Status:
        if self.problem:
            return "inconclusive"
        return worst({*(run.verdict.status for run in self.runs), *(group.overlap.status for group in self.groups)})

    def source_of(self, run: JudgedRun) -> str | None:
        return self.sources.get(run.trace_id or 0)

    def worst_first(self) -> list[JudgedRun]:
        return sorted(self.runs, key=lambda run: severity(run.verdict))

    def summaries(self) -> list[ManifestSummary]:
        return summarize(run.verdict for run in self.runs)

    def totals(self) -> str:
        """One line on the whole check. The groups of an unfinished run do not count."""
        verdicts = [run.verdict for run in self.runs]
        groups = [each for it in verdicts if it.state.status != "inconclusive" for each in it.overlap.groups]
        groups += [group.overlap for group in self.groups]
        tallies: dict[str, Counter[str]] = {
            "run": Counter(verdict.state.value for verdict in verdicts),
            "overlap group": Counter(group.status for group in groups),
        }
        parts = [counted(dict(own.most_common()), noun) for noun, own in tallies.items() if own]
        return "; ".join([self.problem.message, *parts] if self.problem else parts)


def invalid_input(error: Exception) -> Report:
    return Report(problem=Finding("invalid_input", None, str(error)))


def check_traces(
    traces: Traces, catalog: Catalog, contract: Contract | None, progress: Callable[[str], None] = lambda doing: None
) -> Report:
    report = Report(judge_runs(traces, catalog, progress), sources=traces.files)
    report.groups = judge_contract(traces, contract) if contract else []
    given = [manifest for manifest in catalog.manifests if manifest is not catalog.auto]
    if contract and not catalog.manifests:
        checked = [run for run in report.runs if NotLoaded not in map(type, run.verdict.findings)]
        if left_out := len(report.runs) - len(checked):
            report.runs = checked
            message = f"{plural(left_out, 'run')} not checked; give --manifest for that"
            report.notes.append(Finding("runs_not_checked", None, message))
    elif len(given) == 1 and report.runs:
        (only,) = given
        if not any(run.verdict.manifest_digest == only.digest or run.verdict.revisions for run in report.runs):
            message = f"no run was held against the given {quote(only.label)}: each has a manifest of its own"
            report.notes.append(Finding("manifest_unused", None, message))
    if not report.runs and not report.groups:
        message = f"nothing to check in {plural(traces.count, 'span')}"
        if traces.count:
            message += f": {_why_no_run(catalog)}"
        report.problem = Finding("nothing_to_check", None, message)
    return report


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


def as_json(report: Report) -> bytes:
    findings: list[object] = [report.problem] if report.problem else [*report.notes]
    runs: list[dict[str, Any]] = []
    for run in report.runs:
        verdict = run.verdict
        place = {"trace_id": _hex(run.trace_id, 32), "span_id": _hex(run.span_id, 16)}
        runs.append(
            {
                **place,
                "source": report.source_of(run),
                "run_id": verdict.run_id or None,
                "manifest": verdict.manifest,
                "status": verdict.status,
                "state": verdict.state,
                "reason": verdict.reason,
                "corrected": verdict.corrected,
                "summary": verdict.summary,
                "duration_ms": duration(verdict) / MS,
                "findings": [msgspec.structs.asdict(it) | {"span_id": _hex(it.span_id, 16)} for it in verdict.findings],
                "overlap": verdict.overlap,
                "branches": [_branch(row, verdict.frozen_at) for row in verdict.branches],
            }
        )
        if verdict.status != "pass":
            findings += [msgspec.structs.asdict(finding) | place for finding in verdict.findings]
    groups = [
        {"trace_id": _hex(group.trace_id, 32), **msgspec.structs.asdict(group.overlap)} for group in report.groups
    ]
    for group in groups:
        findings += [msgspec.structs.asdict(each) | {"trace_id": group["trace_id"]} for each in group["findings"]]
    whole = {"status": report.status, "summary": {"manifests": report.summaries()}, "baseline": report.baseline}
    return _escaped(to_json(whole | {"findings": findings, "runs": runs, "groups": groups}))


def _branch(row: BranchRow, origin: int) -> dict[str, Any]:
    attempts = [
        {
            "id": each.id,
            "start_ms": (each.start - origin) / MS,
            "end_ms": None if each.end is None else (each.end - origin) / MS,
            "failed": each.failed,
        }
        for each in row.attempts
    ]
    return {"id": row.id, "status": row.status, "required": row.required, "reasons": row.reasons, "attempts": attempts}


def _escaped(encoded: bytes) -> bytes:
    """JSON lets most control and direction characters stand as they are, and a terminal would obey them."""
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    text = re.sub("[^ -~]+", lambda run: run[0] if run[0].isprintable() else json.dumps(run[0])[1:-1], encoded.decode())
    return text.encode()


def _hex(id: int | None, digits: int) -> str | None:
    return None if id is None else f"{id:0{digits}x}"
