"""OTLP over HTTP, and the receiver's pages."""

import asyncio
import gzip
import io
import logging
import zlib
from collections.abc import Callable
from contextlib import AsyncExitStack

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from .._faults import log_fault
from .._model import limits
from .._model.verdict import Finding
from .._reports.html import as_html
from .._reports.report import Report, as_json
from .access import TOKEN_VARIABLE, Address, has_token, is_own_name
from .intake import JSON, PROTOBUF, RETRY_AFTER, Intake, Receipt, Refusal
from .listing import Listing
from .outlet import Outlet

_JSON_TYPE, _PROTOBUF_TYPE = "application/json", "application/x-protobuf"
_ENCODINGS = {_JSON_TYPE: JSON, _PROTOBUF_TYPE: PROTOBUF}
_SMALL_BODY = 2**20
_LARGE_AT_ONCE = 2
_BODY_SECONDS = 30
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_RUNS = Finding("nothing_to_check", None, "no runs yet; each is listed once its trace has been quiet for --settle")


def response_to(receipt: Receipt) -> ExportTraceServiceResponse:
    response = ExportTraceServiceResponse()
    if receipt.rejected:
        response.partial_success.rejected_spans = receipt.rejected
        response.partial_success.error_message = receipt.message
    return response


class HttpServer:
    def __init__(self, address: Address, token: str | None, intake: Intake, listing: Listing, outlet: Outlet) -> None:
        self._address, self._token = address, token
        self._intake, self._listing = intake, listing
        self._large_bodies = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._rendering = asyncio.Lock()

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guard(request, handler)

        app = web.Application(middlewares=[guard])
        app.router.add_post("/v1/traces", self._export)
        app.router.add_get("/", self._page("text/html", as_html))
        app.router.add_get("/api/runs", self._page(_JSON_TYPE, as_json))
        app.router.add_get("/metrics", self._page("text/plain; version=0.0.4", lambda _: outlet.scrape()))
        app.router.add_get("/healthz", _alive)
        # aiohttp logs a malformed request with its headers, and so with the token.
        silent = logging.getLogger(__name__)
        silent.disabled = True
        # After a refusal, aiohttp reads the body to its end. It must not decompress all that.
        self._runner = web.AppRunner(app, access_log=None, logger=silent, shutdown_timeout=2, auto_decompress=False)

    async def start(self) -> Address:
        await self._runner.setup()
        await web.TCPSite(self._runner, *self._address).start()
        return Address(self._address.host, self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != "/healthz":
                self._admit(request)
            return await handler(request)
        except Refusal as refusal:
            status, message = refusal.status, str(refusal)
        except web.HTTPException as error:
            status, message = error.status, f"{error.reason}; the receiver takes spans alone, at POST /v1/traces"
        except Exception:
            status, message = 500, log_fault("serving a request").message
        response = _encoded(request, Status(message=message), status)
        if status == 401:  # Basic has a browser ask for the token
            response.headers["WWW-Authenticate"] = (
                f'{"Basic" if request.method == "GET" else "Bearer"} realm="otel-fanout"'
            )
        elif status == 503:
            response.headers["Retry-After"] = str(RETRY_AFTER)
        return response

    def _admit(self, request: web.Request) -> None:
        # A browser names the origin of every POST, and of every request whose answer another site could read.
        origin = request.headers.get("Origin")
        if origin is not None and (request.method == "POST" or origin.partition("://")[2] != request.host):
            raise Refusal(403, "requests from web pages are refused")
        if self._token:
            if not has_token(request.headers.get("Authorization", ""), self._token):
                raise Refusal(
                    401, f"add the header 'Authorization: Bearer SECRET', with the secret of {TOKEN_VARIABLE}"
                )
        elif request.method != "POST" and not is_own_name(request.host, self._address):
            raise Refusal(403, f"ask for localhost or an IP address, or set {TOKEN_VARIABLE}")

    async def _export(self, request: web.Request) -> web.Response:
        if (encoding := _ENCODINGS.get(request.content_type)) is None:
            raise Refusal(415, f"the Content-Type must be {_PROTOBUF_TYPE} or {_JSON_TYPE}")
        if (compression := request.headers.get("Content-Encoding", "").lower()) not in ("", "identity", "gzip"):
            raise Refusal(415, "the Content-Encoding must be gzip, or none")
        async with AsyncExitStack() as turn:
            try:
                body = await asyncio.wait_for(self._body(request, turn), _BODY_SECONDS)
            except asyncio.TimeoutError:
                raise Refusal(503, f"the body did not arrive within {_BODY_SECONDS} s") from None
            except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
                raise Refusal(400, "the body is cut short") from None
            body = self._unzipped(body) if compression == "gzip" else body
            return _encoded(request, response_to(self._intake.take(body, encoding)))

    async def _body(self, request: web.Request, turn: AsyncExitStack) -> bytes:
        """Large ones take turns, which bounds their memory."""
        if (request.content_length or 0) > limits.REQUEST_BYTES:
            raise self._intake.too_large()
        chunks, size = [], 0
        while chunk := await request.content.readany():
            if size <= _SMALL_BODY < size + len(chunk):
                await turn.enter_async_context(self._large_bodies)
            chunks.append(chunk)
            if (size := size + len(chunk)) > limits.REQUEST_BYTES:
                chunks.clear()
                raise self._intake.too_large()
        return b"".join(chunks)

    def _unzipped(self, body: bytes) -> bytes:
        try:
            with gzip.open(io.BytesIO(body)) as file:
                content = file.read(limits.REQUEST_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise Refusal(400, "the body is no valid gzip") from None
        if len(content) > limits.REQUEST_BYTES:
            raise self._intake.too_large()
        return content

    def _page(self, content_type: str, render: Callable[[Report], bytes]) -> Handler:
        async def page(request: web.Request) -> web.Response:
            # On a thread, since ten thousand runs take long enough to hold up intake.
            async with self._rendering:
                runs = self._listing.runs()
                body = await asyncio.to_thread(render, Report(runs, problem=None if runs else _NO_RUNS))
            return web.Response(body=body, headers=_HEADERS | {"Content-Type": f"{content_type}; charset=utf-8"})

        return page


async def _alive(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def _encoded(request: web.Request, message: Message, status: int = 200) -> web.Response:
    """In the request's own encoding, as OTLP asks."""
    if request.content_type == _PROTOBUF_TYPE:
        return web.Response(body=message.SerializeToString(), status=status, content_type=_PROTOBUF_TYPE)
    body = json_format.MessageToJson(message, indent=None).encode()
    return web.Response(body=body, status=status, content_type=_JSON_TYPE)
