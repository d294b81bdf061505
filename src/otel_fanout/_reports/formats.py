"""Writes a report to standard output, piece by piece, so that a large one is never whole in memory."""

import sys
from collections.abc import Iterable

from .plain import report_lines
from .report import Report
from .terminal import progress, show


def write(report: Report, format: str, everything: bool) -> None:
    with progress() as doing:
        doing("adding up the runs")
        report.totals()
    if format == "text":
        show(report_lines(report, everything))
    else:
        sys.stdout.buffer.writelines(_chunks(report, format))
        sys.stdout.buffer.write(b"\n")


def _chunks(report: Report, format: str) -> Iterable[bytes]:
    """These writers are loaded here, because the text report needs none of their libraries."""
    from . import html, json_report, junit, markdown

    match format:
        case "json":
            return json_report.json_chunks(report)
        case "junit":
            return junit.junit_chunks(report)
        case "markdown":
            return [markdown.as_markdown(report)]
        case _:
            return [html.as_html(report)]
