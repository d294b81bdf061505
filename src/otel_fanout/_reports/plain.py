"""The report for a person: the sums, then the runs with the worst first, then the result."""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from .._model.text import clip, printable
from .._model.verdict import describe_overlap
from .._runs.contracts import JudgedGroup
from .._runs.replay import JudgedRun
from . import timeline
from .baseline import Comparison
from .report import Report, status_of
from .summary import ManifestSummary, SetupGap, subject_of
from .terminal import STYLES, Line, left_out
from .wording import (
    COLUMNS,
    GAPS_HEADING,
    branch_cells,
    counted,
    describe_gap,
    describe_serial_work,
    highlights,
    outcomes,
    qualifier,
)

MOST_IN_FULL = 20


def report_lines(report: Report, everything: bool = False) -> Iterator[Line]:
    most = None if everything else MOST_IN_FULL
    if len(report.runs) > 1:
        summaries = report.summary.manifests
        for summary in summaries[:most]:
            yield from (*_summary_lines(summary, most), [])
        yield from left_out(len(summaries), most, "manifest")
        yield from _gap_lines(report.summary.gaps, most)
    if report.baseline:
        yield from (*_baseline_lines(report.baseline, most), [])
    yield from _item_lines(report, everything)
    yield from ([(f"note: {note.message}", "yellow")] for note in report.notes)
    yield [(report.status.upper(), STYLES[report.status]), (f"  {report.totals()}", "")]


def _item_lines(report: Report, everything: bool) -> Iterator[Line]:
    """Show the worst runs and groups in full, and give each other one that failed a line."""
    # With one file, the reader knows which it is.
    sources = report.sources if len(set(report.sources.values())) > 1 else {}
    items = report.worst_first()
    needs_heading = len(report.runs) > 1
    for item in islice(items, None if everything else MOST_IN_FULL):
        if needs_heading and status_of(item) == "inconclusive":
            needs_heading = False
            yield from (
                [("Inconclusive: these could not be judged, and count as no fault", STYLES["inconclusive"])],
                [],
            )
        if isinstance(item, JudgedRun):
            link = report.link_of(item)
            yield from run_lines(item, everything, source=sources.get(item.trace_id or 0))
            yield from [[(f"  {link}", "dim")]] if link else []
        else:
            yield from _group_lines(item, everything)
        yield []
    if not everything and (rest := len(report.runs) + len(report.groups) - MOST_IN_FULL) > 0:
        for item in takewhile(lambda item: status_of(item) == "fail", items):
            sentence = f"  {item.verdict.summary}" if isinstance(item, JudgedRun) else ""
            yield [*_heading(item, sources.get(item.trace_id or 0)), (sentence, "")]
        yield from ([(f"{rest:,} more are not shown in full; --all shows them", "dim")], [])


def _gap_lines(gaps: Sequence[SetupGap], most: int | None) -> Iterator[Line]:
    if gaps:
        yield [(GAPS_HEADING, STYLES["inconclusive"])]
        yield from ([(f"  {printable(describe_gap(gap))}", "")] for gap in gaps[:most])
        yield from (*left_out(len(gaps), most, "gap"), [])


def _summary_lines(summary: ManifestSummary, most: int | None) -> Iterator[Line]:
    yield [(printable(clip(summary.label, 120)), "bold"), (f"  {counted(outcomes(summary), 'run')}", "")]
    for label, text, status in highlights(summary):
        yield [(f"  {label + ':':21}", STYLES[status]), (text, "")]
    if not summary.branches:
        return
    table = [[timeline.short_label(branch.id), *branch_cells(branch)] for branch in summary.branches[:most]]
    table.insert(0, [column.lower() for column in COLUMNS])
    first, *widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    yield []
    for number, (id, *cells) in enumerate(table):
        figures = "".join(f"  {cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        yield [(f"  {id:{first}}{figures}", "" if number else "dim")]
    yield from left_out(len(summary.branches), most, "branch")


def _baseline_lines(baseline: Comparison, most: int | None) -> Iterator[Line]:
    yield [(baseline.headline, STYLES["inconclusive"] if baseline.worse else "bold")]
    yield from ([(f"  {printable(clip(each.manifest, 80))}: {each.message}", "")] for each in baseline.worse[:most])
    yield from left_out(len(baseline.worse), most, "change")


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
        (f"  {printable(clip(subject_of(item).label, 120))}" if verdict.manifest else "", "bold"),
        (run + place, "dim"),
    ]


def run_lines(
    run: JudgedRun, everything: bool = False, attempts: bool = False, source: str | None = None
) -> Iterator[Line]:
    verdict = run.verdict
    yield _heading(run, source)
    yield from ([(line, "")] for line in verdict.lines(len(verdict.findings) + 10 if everything else 10))
    serial = islice(describe_serial_work(verdict.overlap), None if everything else 10)
    yield from ([(f"  {line}", "yellow")] for line in serial)
    yield from timeline.of_run(verdict, None if everything else timeline.MOST_ROWS, attempts)


def _group_lines(group: JudgedGroup, everything: bool) -> Iterator[Line]:
    yield _heading(group)
    yield from ([(f"  - {finding.message}", "")] for finding in group.overlap.findings)
    if group.members:
        yield [(f"  {describe_overlap(group.overlap, None)}", "")]
        yield from timeline.of_group(group.members, None if everything else timeline.MOST_ROWS)
