"""`GET /api/runs`: a page of runs, in the JSON form of a report."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import get_args
from urllib.parse import urlencode

from aiohttp import web

from .._ledger.verdicts import FOREVER, Position, RunFilter, VerdictStore
from .._model import limits
from .._model.text import listing, parse_duration, parse_time, quote, to_json
from .._model.verdict import Finding, State, Status
from .._reports.json_report import as_json
from .._reports.report import Report
from .._sources.backends.links import TraceUrl
from .._sources.traces import TraceError, read_id
from .decoding import Refusal
from .site import HEADERS, Site

_TEXTS = ("service", "manifest", "agent", "reason", "branch")
_PARAMETERS = ("since", "until", "status", "state", *_TEXTS, "trace_id", "limit", "after")
_NO_RUNS = Finding("nothing_to_check", None, "no runs were found; each is listed once it has been quiet for --settle")


def add_routes(app: web.Application, site: Site) -> None:
    async def runs(request: web.Request) -> web.Response:
        # Several values of one parameter count like one with commas.
        query = {key: ",".join(request.query.getall(key)) for key, value in request.query.items() if value}
        body = await site.read(lambda verdicts: _page(verdicts, query, site.trace_url))
        return web.Response(body=body, headers=HEADERS | {"Content-Type": "application/json; charset=utf-8"})

    app.router.add_get("/api/runs", runs)


def _page(verdicts: VerdictStore, query: Mapping[str, str], trace_url: TraceUrl) -> bytes:
    if unknown := query.keys() - _PARAMETERS:
        raise Refusal(400, f"{quote(min(unknown))} is no parameter; use {listing(_PARAMETERS, len(_PARAMETERS))}")
    runs, position = verdicts.page(parse_filter(query), _limit(query.get("limit")), parse_position(query.get("after")))
    following = position and f"/api/runs?{urlencode({**query, 'after': position})}"
    report = as_json(Report(runs, problem=None if runs else _NO_RUNS, trace_url=trace_url))
    return b'{"next":%b,%b' % (to_json(following), report[1:])


def parse_filter(query: Mapping[str, str]) -> RunFilter:
    """Raises Refusal."""
    service, manifest, agent, reason, branch = (query.get(key) or None for key in _TEXTS)
    try:
        trace_id = read_id(query["trace_id"], 16, "trace_id") if query.get("trace_id") else None
    except TraceError as error:
        raise Refusal(400, str(error)) from None
    return RunFilter(
        since=_moment(query, "since", 0),
        until=_moment(query, "until", FOREVER),
        status=_choices(query, "status", get_args(Status)),
        state=_choices(query, "state", tuple(state.value for state in State)),
        service=service,
        manifest=manifest,
        agent=agent,
        reason=reason,
        branch=branch,
        trace_id=trace_id,
    )


def _moment(query: Mapping[str, str], key: str, default: int) -> int:
    if not (text := query.get(key)):
        return default
    with suppress(ValueError):
        return max(time.time_ns() - parse_duration(text), 0)
    try:
        # An offset's plus sign arrives as a space unless it was escaped.
        return min(max(parse_time(text[:11] + text[11:].replace(" ", "+")), 0), FOREVER)
    except ValueError:
        raise Refusal(400, f"{key}: {quote(text)} is no time; write it like 24h or 2030-01-31T12:00:00Z") from None


def _choices(query: Mapping[str, str], key: str, known: tuple[str, ...]) -> tuple[str, ...]:
    given = tuple(dict.fromkeys(filter(None, query.get(key, "").split(","))))
    if wrong := set(given).difference(known):
        raise Refusal(400, f"{key}: {quote(min(wrong))} is none of {listing(known, len(known))}")
    return given


def _limit(text: str | None) -> int:
    with suppress(ValueError):
        if 1 <= (limit := int(text or limits.LISTED_RUNS)) <= limits.LISTED_RUNS:
            return limit
    raise Refusal(400, f"limit: give a number from 1 to {limits.LISTED_RUNS:,}")


def parse_position(text: str | None) -> Position | None:
    try:
        return Position.parse(text) if text else None
    except ValueError:
        raise Refusal(400, "after: use the address in `next` as it is") from None
