"""The report for a pull request or a job summary. Its length is bounded, however many runs there are."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from urllib.parse import quote

from .._model.text import clip, plural, printable
from .._runs.replay import JudgedRun
from .report import Report, status_of
from .summary import ManifestSummary, subject_of
from .wording import COLUMNS, GAPS_HEADING, branch_cells, counted, describe_gap, highlights, outcomes, qualifier

MOST_MANIFESTS = 5
MOST_ROWS = 10
MOST_BYTES = 60_000
"""GitHub takes a comment of 65,536 characters."""
_PLAIN_WORD = re.compile(r"['(]*(?!www\.|gh-[0-9])[^\W_]+(?:[_.,'-][^\W_]+)*['),.:;%]*", re.IGNORECASE).fullmatch


def as_markdown(report: Report) -> bytes:
    text = "\n".join(_lines(report)).strip().encode()
    if len(text) > MOST_BYTES:
        return text[:MOST_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest is left out; `--format json` has it all."
    return text


def _lines(report: Report) -> Iterator[str]:
    yield from (f"## otel-fanout: {report.status.upper()}", "", _prose(report.totals()), "")
    if baseline := report.baseline:
        yield from (f"**{baseline.headline}**", "")
        yield from _bullets([f"{_code(each.manifest)}: {_prose(each.message)}" for each in baseline.worse])
    summaries = report.summary.manifests
    for summary in summaries[:MOST_MANIFESTS]:
        yield from _of_manifest(summary)
    if len(summaries) > MOST_MANIFESTS:
        yield from (f"And {plural(len(summaries) - MOST_MANIFESTS, 'more manifest')}.", "")
    if problems := _problems(report):
        yield from ("### What to change", "", *_bullets(problems))
    if gaps := report.summary.gaps:
        yield from (f"### {GAPS_HEADING}", "", *_bullets([_prose(describe_gap(gap)) for gap in gaps]))
    yield from _bullets([f"Note: {_prose(note.message)}" for note in report.notes])


def _of_manifest(summary: ManifestSummary) -> Iterator[str]:
    yield from (f"### {_code(summary.label)}", "", counted(outcomes(summary), "run"), "")
    yield from _bullets([f"**{each.label}:** {_prose(each.text)}" for each in highlights(summary)])
    if summary.branches:
        yield _row(COLUMNS)
        yield _row(["---", *["---:"] * (len(COLUMNS) - 1)])
        yield from (_row([_code(branch.id), *branch_cells(branch)]) for branch in summary.branches[:MOST_ROWS])
        if len(summary.branches) > MOST_ROWS:
            yield _row([f"and {len(summary.branches) - MOST_ROWS:,} more"])
        yield ""


def _problems(report: Report) -> list[str]:
    """Runs that failed in one way share a line, which names the worst of them."""
    worst: dict[object, JudgedRun] = {}
    counts: Counter[object] = Counter()
    for run in takewhile(lambda item: status_of(item) == "fail", report.worst_first()):
        if isinstance(run, JudgedRun):
            verdict = run.verdict
            way = subject_of(run), verdict.state, qualifier(verdict), verdict.findings[0].branch
            worst.setdefault(way, run)
            counts[way] += 1
    lines = [_problem(report, run, counts[way] - 1) for way, run in worst.items()]
    messages = dict.fromkeys(finding.message for group in report.groups for finding in group.overlap.findings)
    return lines + [f"**contract:** {_prose(message)}" for message in messages]


def _problem(report: Report, run: JudgedRun, others: int) -> str:
    verdict, source = run.verdict, report.source_of(run)
    place = _code(verdict.run_id or f"{run.trace_id or 0:032x}")
    if link := report.link_of(run):
        place = f"[{place}]({quote(link, safe=':/?#=&%+,;@')})"
    place += f" in {_code(source)}" if source else ""
    more = f" and {plural(others, 'more run')}" if others else ""
    return f"**{verdict.state}** ({qualifier(verdict)}), {place}{more}: {_prose(verdict.summary)}"


def _bullets(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"- {line}" for line in lines[:MOST_ROWS])
    if len(lines) > MOST_ROWS:
        yield f"- and {len(lines) - MOST_ROWS:,} more"
    if lines:
        yield ""


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _prose(text: str) -> str:
    """A word that could be taken for markup, a link or a mention is set as code."""
    words = re.findall(r"`[^`]+`[,.;)]*(?!\S)|\S+", printable(clip(text, 500)))
    return " ".join(map(_word, words))


def _word(word: str) -> str:
    if quoted := re.fullmatch(r"`([^`]+)`([,.;)]*)", word):
        return _code(quoted[1]) + quoted[2]
    return word if _PLAIN_WORD(word) else _code(word)


def _code(name: str) -> str:
    name = clip(printable(name), 100)
    if re.fullmatch(r"[\w@./:=' -]+", name):
        return f"`{name}`"
    return "<code>" + re.sub(r"[!-/:-@[-`{-~]", lambda mark: f"&#{ord(mark[0])};", name) + "</code>"
