"""The report for a person: problems first, then a summary."""

from collections import Counter
from collections.abc import Iterator

from .._model.text import clip, plural, printable
from .._model.verdict import State, Status, describe_overlap
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from . import timeline
from .report import Report
from .terminal import Line

MOST_IN_FULL = 20
STYLES: dict[Status, str] = {"fail": "bold red", "inconclusive": "bold yellow", "pass": "bold green"}
_ORDER = list(STYLES)


def report_lines(report: Report, everything: bool = False) -> Iterator[Line]:
    items: list[tuple[Status, JudgedRun | JudgedGroup]] = [(run.verdict.status, run) for run in report.runs]
    items += [(group.overlap.status, group) for group in report.groups]
    items.sort(key=lambda item: _ORDER.index(item[0]))
    most = None if everything else MOST_IN_FULL
    for _, item in items[:most]:
        yield from run_lines(item, everything) if isinstance(item, JudgedRun) else _group_lines(item, everything)
        yield []
    if rest := items[len(items) if everything else MOST_IN_FULL :]:
        for status, item in rest:
            if status != "pass":
                yield [*_heading(item), (f"  {item.verdict.summary}" if isinstance(item, JudgedRun) else "", "")]
        yield [(f"{len(rest):,} more are not shown in full; --all shows them", "dim")]
        yield []
    yield from ([(f"note: {note.message}", "yellow")] for note in report.notes)
    yield _summary(report)


def _heading(item: JudgedRun | JudgedGroup) -> Line:
    trace = f"  trace {item.trace_id:032x}" if item.trace_id is not None else ""
    if isinstance(item, JudgedGroup):
        status = item.overlap.status
        return [(status, STYLES[status]), (f"  group {printable(clip(item.overlap.name, 80))}", "bold"), (trace, "dim")]
    verdict = item.verdict
    run = f"  run {printable(clip(verdict.run_id, 80))}" if verdict.run_id else ""
    return [
        (verdict.state.value, STYLES[verdict.state.status]),
        (f" ({verdict.reason})" if verdict.state is not State.COMPLETE else "", ""),
        (f"  {printable(clip(verdict.manifest, 80))}" if verdict.manifest else "", "bold"),
        (run + trace, "dim"),
    ]


def run_lines(run: JudgedRun, everything: bool = False, attempts: bool = False) -> Iterator[Line]:
    yield _heading(run)
    yield from ([(line, "")] for line in run.verdict.lines(len(run.verdict.findings) + 10 if everything else 10))
    yield from timeline.of_run(run.verdict, None if everything else timeline.MOST_ROWS, attempts)


def _group_lines(group: JudgedGroup, everything: bool) -> Iterator[Line]:
    yield _heading(group)
    yield from ([(f"  - {finding.message}", "")] for finding in group.overlap.findings)
    if group.members:
        yield [(f"  {describe_overlap(group.overlap, None)}", "")]
        yield from timeline.of_group(group.members, None if everything else timeline.MOST_ROWS)


def _summary(report: Report) -> Line:
    parts = [report.problem.message] if report.problem else []
    groups = [
        each.status
        for run in report.runs
        if run.verdict.state.status != "inconclusive"
        for each in run.verdict.overlap.groups
    ]
    groups += [group.overlap.status for group in report.groups]
    for noun, values in (("run", [run.verdict.state.value for run in report.runs]), ("overlap group", groups)):
        if values:
            counts = ", ".join(f"{count:,} {value}" for value, count in Counter(values).most_common())
            parts.append(f"{plural(len(values), noun)}: {counts}")
    return [(report.status.upper(), STYLES[report.status]), (f"  {'; '.join(parts)}", "")]
