"""Pages that need no other file: the report, and the receiver's pages, which share its templates.

A template draws the sums. The runs go into the page as JSON, and its script draws only those that are asked for, so a
page of 10,000 runs opens about as fast as a page of ten.
"""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any
from urllib.parse import urlencode

from .._extras import require
from .._model.text import plural, show_duration, show_time, to_json
from .._runs.replay import JudgedRun
from . import wording
from .entries import Entry, entry_of_group, entry_of_run, shown_name, shown_time
from .report import Report

MOST_RUNS = 10_000


def as_html(report: Report) -> bytes:
    entries = list(islice(_entries(report), MOST_RUNS))
    left_out = len(report.runs) + len(report.groups) - len(entries)
    return render("report.html", entries, report=report, left_out=left_out)


def render(template: str, entries: Sequence[Entry] = (), **values: object) -> bytes:
    # No text in a script element can end it, or open a comment in it, without this character.
    data = to_json(entries).decode().replace("<", "\\u003c")
    page: str = templates().get_template(template).render(entries=data, **values)
    return page.encode(errors="backslashreplace")


@cache
def templates() -> Any:
    """Raises `MissingExtraError`, so a caller can learn that before it does the work."""
    jinja2 = require("jinja2", "the HTML report")
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        name=shown_name,
        time=shown_time,
        rfc3339=lambda nanos: show_time(min(nanos, 2**63)),
        step=show_duration,
        plural=plural,
        ms=wording.show_ms,
        share=wording.show_share,
        number="{:,}".format,
    )
    environment.globals.update(wording=wording, asset=_asset, script=_script, query=_query)
    return environment


def _entries(report: Report) -> Iterator[Entry]:
    for item in report.worst_first():
        if isinstance(item, JudgedRun):
            yield entry_of_run(item, report.source_of(item), report.link_of(item))
        else:
            yield entry_of_group(item, report.link_of(item))


@cache
def _asset(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _script(name: str) -> tuple[str, str]:
    """Return a page's own script behind the one that draws runs, and the hash by which its policy allows them."""
    text = _asset("runs.js") + _asset(name)
    return text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _query(*given: dict[str, object], **changes: object) -> str:
    values = {key: value for each in (*given, changes) for key, value in each.items()}
    return urlencode({key: value for key, value in values.items() if value}, errors="replace")
