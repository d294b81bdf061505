"""The receiver's HTML pages: the overview, a page for each run, and the news that the overview asks for."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from aiohttp import web

from .._ledger.verdicts import FOREVER, Page, RunFilter, VerdictStore
from .._model.text import plural, show_duration, to_json
from .._reports.entries import Entry, entry_of_run, shown_time
from .._reports.html import render
from .._runs.replay import JudgedRun
from .._sources.traces import TraceError, read_id
from .activity import Activity, read_activity
from .api import parse_filter, parse_position
from .overview import read_overview
from .site import HEADERS, Site

RUNS_PER_PAGE = 50
_MOST_ROWS = 200
"""A run's own page has the rest of its rows."""
_MOST_NEWS = 1000
_MOST_SUBJECTS = 1000
_FILTERS = ("since", "until", "status", "state", "service", "manifest", "agent", "reason", "branch", "search")


def add_routes(app: web.Application, site: Site) -> None:
    async def overview(request: web.Request) -> web.Response:
        address = f"{request.scheme}://{request.host}"
        return _html(await site.read(partial(_overview, site, request.query, address)))

    async def one_run(request: web.Request) -> web.Response:
        trace, span = (int(request.match_info[key], 16) for key in ("trace", "span"))
        if (run := await site.read(lambda verdicts: verdicts.get(trace, span))) is None:
            keep = show_duration(site.settings.keep)
            return refusal_page(404, f"the ledger has no such run; it may not be judged yet, or be older than {keep}")
        return _html(await site.read(lambda _: _run_page(site, run)))

    async def news(request: web.Request) -> web.Response:
        body = await site.read(partial(_news, site, request.query))
        return web.Response(body=body, headers=HEADERS | {"Content-Type": "application/json; charset=utf-8"})

    app.router.add_get("/", overview)
    app.router.add_get("/runs/{trace:[0-9a-fA-F]{32}}/{span:[0-9a-fA-F]{16}}", one_run)
    app.router.add_get("/news", news)


def refusal_page(status: int, message: str) -> web.Response:
    """Say in a page what the receiver says to a program in JSON."""
    return _html(render("refusal.html", status=status, message=message), status)


def _html(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, headers=HEADERS | {"Content-Type": "text/html; charset=utf-8"})


def _chosen(query: Mapping[str, str]) -> dict[str, str]:
    chosen = {key: query[key] for key in _FILTERS if query.get(key)}
    return chosen | {"search": query["trace_id"]} if query.get("trace_id") else chosen


def _overview(site: Site, query: Mapping[str, str], address: str, verdicts: VerdictStore) -> bytes:
    chosen = _chosen(query)
    wanted = parse_filter(chosen)
    # This is read first, so that a run which comes while the page is being made is announced.
    seen = verdicts.latest_change()
    if (stored := verdicts.extent()) is None:
        progress = _progress(site, read_activity(verdicts.connection))
        return render("empty.html", address=address, progress=progress, seen=seen)
    search = chosen.get("search", "").strip()
    page = (
        _found(verdicts, search) if search else verdicts.page(wanted, RUNS_PER_PAGE, parse_position(query.get("after")))
    )
    entries = [_entry(site, run, _MOST_ROWS) for run in page.runs]
    return render(
        "live.html",
        [entry | {"page": f"runs/{entry['trace']}/{entry['span']}"} for entry in entries],
        chosen=chosen,
        subjects=verdicts.subjects(_MOST_SUBJECTS),
        overview=None if search else read_overview(verdicts, wanted, stored),
        following=page.next,
        is_first="after" not in query,
        seen=seen,
    )


def _run_page(site: Site, run: JudgedRun) -> bytes:
    entry = _entry(site, run)
    return render("run.html", [entry], run=entry)


def _found(verdicts: VerdictStore, search: str) -> Page:
    """Find runs by a trace id or a run id, whatever the other filters say."""
    if run := verdicts.find(search):
        return Page([run], None)
    with suppress(TraceError):
        return verdicts.page(RunFilter(trace_id=read_id(search, 16, "trace id")), 20 * RUNS_PER_PAGE)
    return Page([], None)


def _entry(site: Site, run: JudgedRun, most_rows: int | None = None) -> Entry:
    return entry_of_run(run, link=site.trace_url(run.trace_id) if run.trace_id else None, most_rows=most_rows)


def _news(site: Site, query: Mapping[str, str], verdicts: VerdictStore) -> bytes:
    """Say how many runs that fit the page's filters have come or changed since the page was made."""
    seen = query.get("seen", "")
    moment = min(int(seen), FOREVER) if seen.isdecimal() and len(seen) < 20 else FOREVER
    count = 0 if query.get("search") else verdicts.count_changes(parse_filter(_chosen(query)), moment, _MOST_NEWS)
    runs = f"{plural(count, 'new or corrected run')}{' or more' if count == _MOST_NEWS else ''}" if count else ""
    progress = "" if moment else _progress(site, read_activity(verdicts.connection))
    return to_json({"runs": runs, "progress": progress})


def _progress(site: Site, activity: Activity) -> str:
    """Say whether spans have arrived, and why none of them is a run yet."""
    if activity.last_span_at is None:
        return "No span has arrived yet."
    sentences = [f"Spans have arrived, the last at {shown_time(activity.last_span_at)}."]
    if activity.waiting:
        settle = show_duration(site.settings.settle)
        sentences.append(f"Waiting for {plural(activity.waiting, 'trace')} to be quiet for {settle} (--settle).")
    if activity.awaiting_parent:
        traces = plural(activity.awaiting_parent, "trace")
        sentences.append(f"In {traces}, no span so far is the parent of a run, which is sent only when it ends.")
    if activity.finished:
        sentences.append(f"{plural(activity.finished, 'trace')} had no run.")
    if activity.awaiting_parent or activity.finished:
        sentences.append(
            "If no agent, tool or model call is among the spans, switch on the framework's tracing."
            if site.catalog.auto
            else "A parent needs fanout.manifest, or must fit the `parent` of a --manifest; or else add --auto."
        )
    return " ".join(sentences)
