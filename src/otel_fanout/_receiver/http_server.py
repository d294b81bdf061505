"""OTLP over HTTP, and who may see the receiver's pages."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from google.protobuf import json_format
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status

from .._faults import log_fault
from .._ledger.base import LedgerError
from .._model import limits
from . import api, pages
from .access import TOKEN_VARIABLE, Address, has_token, is_own_name
from .answers import response_to, sender_of
from .decoding import DECOMPRESSORS, JSON, PROTOBUF, Payload, Refusal, too_large
from .delivery import warn_of_ledger
from .intake import RETRY_AFTER, CommitResult, Intake
from .site import HEADERS, Site
from .telemetry import Telemetry

_TRACES = "/v1/traces"
_SMALL_BODY = 2**20
_LARGE_AT_ONCE = 2
_BODY_SECONDS = 30


class HttpServer:
    def __init__(self, site: Site, token: str | None, intake: Intake, telemetry: Telemetry) -> None:
        self._site, self._token, self._intake, self._telemetry = site, token, intake, telemetry
        self._large_bodies = asyncio.Semaphore(_LARGE_AT_ONCE)

        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            return await self._guard(request, handler)

        app = web.Application(middlewares=[guard])
        app.router.add_post(_TRACES, partial(self._export, intake.submit_spans))
        app.router.add_post("/v1/logs", partial(self._export, intake.submit_logs))
        app.router.add_post("/v1/metrics", _discard)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/healthz", _alive)
        api.add_routes(app, site)
        pages.add_routes(app, site)
        # aiohttp logs a malformed request with its headers, and so with the token.
        silent = logging.getLogger(__name__)
        silent.disabled = True
        # After a refusal, aiohttp reads the body to its end. It must not decompress all that.
        self._runner = web.AppRunner(app, access_log=None, logger=silent, shutdown_timeout=2, auto_decompress=False)

    async def start(self) -> Address:
        await self._runner.setup()
        await web.TCPSite(self._runner, *self._site.address).start()
        self._site.address = Address(self._site.address.host, self._runner.addresses[0][1])
        return self._site.address

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if request.path != "/healthz":
                self._admit(request)
            return await handler(request)
        except Refusal as refusal:
            status, message = refusal.status, str(refusal)
        except LedgerError as error:
            warn_of_ledger(error)
            status, message = 503, "the receiver cannot read its ledger; try again"
        except web.HTTPException as error:
            status, message = error.status, f"{error.reason}; send spans to POST /v1/traces, and see runs at GET /"
        except Exception:
            status, message = 500, log_fault("serving a request").message
        if request.method == "GET" and "text/html" in request.headers.get("Accept", ""):
            response = pages.refusal_page(status, message)
        else:
            response = _encoded(request, Status(message=message), status)
        if status == 401:  # Basic makes a browser ask for the token.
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
        elif request.method != "POST" and not is_own_name(request.host, self._site.address):
            raise Refusal(403, f"ask for localhost or an IP address, or set {TOKEN_VARIABLE}")

    async def _export(
        self, submit: Callable[[Payload, str], Future[CommitResult]], request: web.Request
    ) -> web.Response:
        headers = request.headers
        sender = sender_of(request.remote or "", headers.get("X-Forwarded-For", ""), headers.get("User-Agent", ""))
        async with AsyncExitStack() as turn:
            try:
                submitted = submit(await self._payload(request, turn), sender)
            except Refusal as refusal:
                if request.path != _TRACES:
                    raise
                submitted = self._intake.submit_refused(refusal, sender)
            return _encoded(request, await response_to(submitted))

    async def _payload(self, request: web.Request, turn: AsyncExitStack) -> Payload:
        if request.content_type not in (JSON, PROTOBUF):
            raise Refusal(415, f"the Content-Type must be {PROTOBUF} or {JSON}")
        if (compression := request.headers.get("Content-Encoding", "").lower() or "identity") not in DECOMPRESSORS:
            raise Refusal(415, "the Content-Encoding must be gzip, deflate or zstd, or be left out")
        try:
            body = await asyncio.wait_for(self._body(request, turn), _BODY_SECONDS)
        except asyncio.TimeoutError:
            raise Refusal(503, f"the body did not arrive within {_BODY_SECONDS} s") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal(400, "the body is cut short") from None
        return Payload(body, request.content_type, compression)

    async def _body(self, request: web.Request, turn: AsyncExitStack) -> bytes:
        """Large bodies take turns, which bounds their memory."""
        if (request.content_length or 0) > limits.REQUEST_BYTES:
            raise too_large()
        chunks, size = [], 0
        while chunk := await request.content.readany():
            if size <= _SMALL_BODY < size + len(chunk):
                await turn.enter_async_context(self._large_bodies)
            chunks.append(chunk)
            if (size := size + len(chunk)) > limits.REQUEST_BYTES:
                chunks.clear()
                raise too_large()
        return b"".join(chunks)

    async def _scrape(self, request: web.Request) -> web.Response:
        body = await self._site.read(lambda _: self._telemetry.scrape())
        return web.Response(body=body, headers=HEADERS | {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


async def _alive(request: web.Request) -> web.Response:
    return web.Response(text="ok\n")


async def _discard(request: web.Request) -> web.Response:
    """An SDK that is given one endpoint sends its metrics there too."""
    await request.release()
    return _encoded(request, Empty())


def _encoded(request: web.Request, message: Message, status: int = 200) -> web.Response:
    """OTLP asks for an answer in the request's own encoding."""
    if request.content_type == PROTOBUF:
        return web.Response(body=message.SerializeToString(), status=status, content_type=PROTOBUF)
    return web.Response(body=json_format.MessageToJson(message, indent=None).encode(), status=status, content_type=JSON)
