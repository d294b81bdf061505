"""The report for a person: the sums, then the runs with the worst first, then the result."""

from collections.abc import Iterator
from itertools import islice

from .._model.text import clip, plural, printable
from .._model.verdict import Status, describe_overlap
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from . import timeline
from .baseline import Comparison
from .report import Report
from .summary import STATUS_ORDER, ManifestSummary
from .terminal import Line
from .wording import COLUMNS, branch_cells, counted, describe_batches, highlights, qualifier

MOST_IN_FULL = 20
STYLES: dict[Status, str] = {"fail": "bold red", "inconclusive": "bold yellow", "pass": "bold green"}


def report_lines(report: Report, everything: bool = False) -> Iterator[Line]:
    most = None if everything else MOST_IN_FULL
    if len(report.runs) > 1:
        summaries = report.summaries()
        for summary in summaries[:most]:
            yield from (*_summary_lines(summary, most), [])
        yield from _left_out(len(summaries), most, "more manifest")
    if report.baseline:
        yield from (*_baseline_lines(report.baseline, most), [])

    items: list[tuple[Status, JudgedRun | JudgedGroup]] = [(run.verdict.status, run) for run in report.worst_first()]
    items += [(group.overlap.status, group) for group in report.groups]
    items.sort(key=lambda item: STATUS_ORDER.index(item[0]))
    # With one file, the reader knows which it is.
    sources = report.sources if len(set(report.sources.values())) > 1 else {}
    for _, item in items[:most]:
        if isinstance(item, JudgedRun):
            yield from run_lines(item, everything, source=sources.get(item.trace_id or 0))
        else:
            yield from _group_lines(item, everything)
        yield []
    if rest := items[len(items) if everything else MOST_IN_FULL :]:
        for status, item in rest:
            if status != "pass":
                summary_text = f"  {item.verdict.summary}" if isinstance(item, JudgedRun) else ""
                yield [*_heading(item, sources.get(item.trace_id or 0)), (summary_text, "")]
        yield [(f"{len(rest):,} more are not shown in full; --all shows them", "dim")]
        yield []
    yield from ([(f"note: {note.message}", "yellow")] for note in report.notes)
    yield [(report.status.upper(), STYLES[report.status]), (f"  {report.totals()}", "")]


def _summary_lines(summary: ManifestSummary, most: int | None) -> Iterator[Line]:
    yield [(printable(clip(summary.label, 80)), "bold"), (f"  {counted(summary.states, 'run')}", "")]
    for label, text, status in highlights(summary):
        yield [(f"  {label + ':':14}", STYLES[status]), (text, "")]
    if not summary.branches:
        return
    table = [[clip(printable(branch.id), 28), *branch_cells(branch)] for branch in summary.branches[:most]]
    table.insert(0, [column.lower() for column in COLUMNS])
    first, *widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield []
    for number, (id, *cells) in enumerate(table):
        figures = "".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        yield [(f"  {id:{first}}{figures}", "" if number else "dim")]
    yield from _left_out(len(summary.branches), most, "more branch")


def _baseline_lines(baseline: Comparison, most: int | None) -> Iterator[Line]:
    yield [(baseline.headline, STYLES["inconclusive"] if baseline.worse else "bold")]
    yield from ([(f"  {printable(clip(each.manifest, 80))}: {each.message}", "")] for each in baseline.worse[:most])
    yield from _left_out(len(baseline.worse), most, "more change")


def _left_out(count: int, most: int | None, noun: str) -> Iterator[Line]:
    if most is not None and count > most:
        yield [(f"  and {plural(count - most, noun)}; --all shows them", "dim")]


def _heading(item: JudgedRun | JudgedGroup, source: str | None = None) -> Line:
    place = f"  trace {item.trace_id:032x}" if item.trace_id is not None else ""
    place += f"  {source}" if source else ""
    if isinstance(item, JudgedGroup):
        status = item.overlap.status
        return [(status, STYLES[status]), (f"  group {printable(clip(item.overlap.name, 80))}", "bold"), (place, "dim")]
    verdict, reason = item.verdict, qualifier(item.verdict)
    run = f"  run {printable(clip(verdict.run_id, 80))}" if verdict.run_id else ""
    return [
        (verdict.state.value, STYLES[verdict.status]),
        (f" ({reason})" if reason else "", ""),
        ("  corrected" if verdict.corrected else "", "yellow"),
        (f"  {printable(clip(verdict.manifest, 80))}" if verdict.manifest else "", "bold"),
        (run + place, "dim"),
    ]


def run_lines(
    run: JudgedRun, everything: bool = False, attempts: bool = False, source: str | None = None
) -> Iterator[Line]:
    verdict = run.verdict
    yield _heading(run, source)
    yield from ([(line, "")] for line in verdict.lines(len(verdict.findings) + 10 if everything else 10))
    batches = islice(describe_batches(verdict.overlap.batches), None if everything else 10)
    yield from ([(f"  {line}", "yellow")] for line in batches)
    yield from timeline.of_run(verdict, None if everything else timeline.MOST_ROWS, attempts)


def _group_lines(group: JudgedGroup, everything: bool) -> Iterator[Line]:
    yield _heading(group)
    yield from ([(f"  - {finding.message}", "")] for finding in group.overlap.findings)
    if group.members:
        yield [(f"  {describe_overlap(group.overlap, None)}", "")]
        yield from timeline.of_group(group.members, None if everything else timeline.MOST_ROWS)
