"""Writes a report to standard output, piece by piece, so that a large one is never whole in memory."""

import sys
from collections.abc import Callable, Iterable

from .html import as_html
from .json_report import json_chunks
from .junit import junit_chunks
from .markdown import as_markdown
from .plain import report_lines
from .report import Report
from .terminal import progress, show

WRITERS: dict[str, Callable[[Report], Iterable[bytes]]] = {
    "json": json_chunks,
    "junit": junit_chunks,
    "markdown": lambda report: [as_markdown(report)],
    "html": lambda report: [as_html(report)],
}


def write(report: Report, format: str, everything: bool) -> None:
    with progress() as doing:
        doing("adding up the runs")
        report.totals()
    if format == "text":
        show(report_lines(report, everything))
    else:
        sys.stdout.buffer.writelines(WRITERS[format](report))
        sys.stdout.buffer.write(b"\n")
