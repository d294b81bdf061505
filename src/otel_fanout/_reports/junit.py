"""The report for CI. What is inconclusive is an error and no failure, since a skipped test would pass a gate."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from .._model.text import MS, SECOND, printable
from .._model.verdict import GroupOverlap, Status
from .._runs.replay import JudgedRun
from .report import Report
from .summary import duration, subject_of

_TAGS: dict[Status, str] = {"fail": "failure", "inconclusive": "error"}


class _Case(NamedTuple):
    family: str
    name: str
    status: Status
    kind: str
    message: str
    text: str
    nanos: float = 0
    file: str | None = None


def junit_chunks(report: Report) -> Iterator[bytes]:
    statuses = Counter(case.status for case in _cases(report))
    # A run's groups lie within its own time.
    milliseconds = report.summary.total.total_ms + sum(group.overlap.group_ms for group in report.groups)
    totals = (
        f'time="{_seconds(milliseconds * MS)}" tests="{statuses.total()}" failures="{statuses["fail"]}" '
        f'errors="{statuses["inconclusive"]}"'
    )
    yield b"<?xml version='1.0' encoding='utf-8'?>\n"
    yield f'<testsuites {totals}><testsuite name="otel-fanout" {totals}>'.encode()
    yield from map(_as_xml, _cases(report))
    yield b"</testsuite></testsuites>"


def _cases(report: Report) -> Iterator[_Case]:
    if problem := report.problem:
        message = printable(problem.message)
        yield _Case("otel-fanout", "input", "inconclusive", problem.code, message, message)
    for run in report.runs:
        yield from _of_run(run, report.source_of(run))
    for group in report.groups:
        place = f" in trace {group.trace_id:032x}" if group.trace_id else ""
        yield _of_group("contract", f"overlap {group.overlap.name}{place}", group.overlap)


def _of_run(run: JudgedRun, source: str | None) -> Iterator[_Case]:
    verdict = run.verdict
    family = subject_of(run).label if verdict.manifest else "otel-fanout"
    name = f"run {verdict.run_id}" if verdict.run_id else f"trace {run.trace_id or 0:032x} span {run.span_id or 0:016x}"
    # A complete run's groups are cases of their own.
    status = "pass" if verdict.state.status == "pass" else verdict.status
    text = "" if status == "pass" else str(verdict)
    yield _Case(family, name, status, verdict.state.value, verdict.summary, text, duration(verdict), source)
    for group in () if status == "inconclusive" else verdict.overlap.groups:
        yield _of_group(family, f"{name}, overlap {group.name}", group)


def _of_group(family: str, name: str, group: GroupOverlap) -> _Case:
    messages = [finding.message for finding in group.findings]
    return _Case(family, name, group.status, "overlap", "; ".join(messages), "\n".join(messages), group.group_ms * MS)


def _as_xml(case: _Case) -> bytes:
    names = {"classname": printable(case.family), "name": printable(case.name), "time": _seconds(case.nanos)}
    element = Element("testcase", names | ({"file": case.file} if case.file else {}))
    if case.status in _TAGS:
        SubElement(element, _TAGS[case.status], type=case.kind, message=case.message).text = case.text
    return tostring(element, encoding="unicode").encode(errors="xmlcharrefreplace")


def _seconds(nanos: float) -> str:
    return f"{nanos / SECOND:.3f}"
