"""The receiver's HTML pages."""

from aiohttp import web

from .._ledger.verdicts import RunFilter
from .._model import limits
from .._model.verdict import Finding
from .._reports.html import as_html
from .._reports.report import Report
from .site import HEADERS, Site

_NO_RUNS = Finding("nothing_to_check", None, "no runs yet; each is listed once it has been quiet for --settle")


def add_routes(app: web.Application, site: Site) -> None:
    async def overview(request: web.Request) -> web.Response:
        runs = await site.read(lambda verdicts: verdicts.page(RunFilter(), limits.LISTED_RUNS).runs)
        return _html(await site.read(lambda _: as_html(Report(runs, problem=None if runs else _NO_RUNS))))

    async def one_run(request: web.Request) -> web.Response:
        trace, span = (int(request.match_info[key], 16) for key in ("trace", "span"))
        if (run := await site.read(lambda verdicts: verdicts.get(trace, span))) is None:
            raise web.HTTPNotFound
        return _html(await site.read(lambda _: as_html(Report([run]))))

    app.router.add_get("/", overview)
    app.router.add_get("/runs/{trace:[0-9a-fA-F]{32}}/{span:[0-9a-fA-F]{16}}", one_run)


def _html(body: bytes) -> web.Response:
    return web.Response(body=body, headers=HEADERS | {"Content-Type": "text/html; charset=utf-8"})
