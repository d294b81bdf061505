"""The report for CI. What is inconclusive is an error, since a skipped test would pass a gate."""

from xml.etree.ElementTree import Element, SubElement, tostring

from .._model.text import MS, SECOND, printable
from .._model.verdict import Status
from .report import Report
from .summary import duration

_TAGS: dict[Status, str] = {"fail": "failure", "inconclusive": "error"}


def as_junit(report: Report) -> bytes:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="otel-fanout")

    def add(family: str, name: str, status: Status, kind: str, message: str, text: str, nanos: float = 0) -> None:
        case = SubElement(suite, "testcase", classname=printable(family), name=printable(name), time=_seconds(nanos))
        if status in _TAGS:
            SubElement(case, _TAGS[status], type=kind, message=message).text = text

    if problem := report.problem:
        add(
            "otel-fanout", "input", "inconclusive", problem.code, printable(problem.message), printable(problem.message)
        )
    for run in report.runs:
        verdict = run.verdict
        family = verdict.manifest or "otel-fanout"
        name = (
            f"run {verdict.run_id}"
            if verdict.run_id
            else f"trace {run.trace_id or 0:032x} span {run.span_id or 0:016x}"
        )
        status = verdict.state.status
        text = "" if status == "pass" else str(verdict)
        add(family, name, status, verdict.state.value, verdict.summary, text, duration(verdict))
        if source := report.source_of(run):
            suite[-1].set("file", source)
        for group in () if status == "inconclusive" else verdict.overlap.groups:
            messages = [finding.message for finding in group.findings]
            add(
                family,
                f"{name}, overlap {group.name}",
                group.status,
                "overlap",
                "; ".join(messages),
                "\n".join(messages),
                group.group_ms * MS,
            )
    for each in report.groups:
        group, messages = each.overlap, [finding.message for finding in each.overlap.findings]
        name = f"overlap {group.name}" + (f" in trace {each.trace_id:032x}" if each.trace_id else "")
        add("contract", name, group.status, "overlap", "; ".join(messages), "\n".join(messages), group.group_ms * MS)
    # A run's groups lie within its own time.
    total = sum(duration(run.verdict) for run in report.runs) + sum(it.overlap.group_ms * MS for it in report.groups)
    for element in (root, suite):
        element.set("time", _seconds(total))
        element.set("tests", str(len(suite)))
        for tag in _TAGS.values():
            element.set(f"{tag}s", str(len(suite.findall(f"testcase/{tag}"))))
    xml: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _seconds(nanos: float) -> str:
    return f"{nanos / SECOND:.3f}"
