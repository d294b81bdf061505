"""OTLP over gRPC."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import NoReturn

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from .._model import limits
from .access import TOKEN_VARIABLE, Address, SetupError, has_token
from .answers import response_to, sender_of
from .decoding import Payload, Refusal
from .intake import RETRY_AFTER, CommitResult, Intake

_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}
_NO_MESSAGE = f"the call's message is missing, cut short or larger than {limits.REQUEST_BYTES // 2**20} MiB"
_Submit = Callable[[Payload, str], Future[CommitResult]]


class GrpcServer:
    def __init__(self, address: Address, token: str | None, intake: Intake) -> None:
        self._address, self._token, self._intake = address, token, intake
        services: dict[str, _Submit | None] = {
            "trace.v1.TraceService": intake.submit_spans,
            "logs.v1.LogsService": intake.submit_logs,
            "metrics.v1.MetricsService": None,
        }
        handlers = [
            grpc.method_handlers_generic_handler(
                f"opentelemetry.proto.collector.{name}",
                {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, submit))},
            )
            for name, submit in services.items()
        ]
        # By default, gRPC would silently share its port with another receiver, which may have another ledger.
        options = [("grpc.max_receive_message_length", limits.REQUEST_BYTES), ("grpc.so_reuseport", 0)]
        self._server = grpc.aio.server(handlers=handlers, options=options)

    async def start(self) -> Address:
        try:
            port = self._server.add_insecure_port(str(self._address))
        except RuntimeError:
            raise SetupError(f"cannot listen on {self._address}; is the port in use?") from None
        await self._server.start()
        return Address(self._address.host, port)

    async def stop(self) -> None:
        await self._server.stop(2)

    async def _export(
        self, submit: _Submit | None, requests: object, context: "grpc.aio.ServicerContext[bytes, bytes]"
    ) -> bytes:
        """Serve `Export` as a stream of one message, so that the token is checked before the message is read."""
        metadata = {key: str(value) for key, value in context.invocation_metadata() or ()}
        try:
            if self._token and not has_token(metadata.get("authorization", ""), self._token):
                raise Refusal(401, f"send the secret of {TOKEN_VARIABLE} as a bearer token")
            peer = context.peer().rpartition(":")[0]
            sender = sender_of(peer, metadata.get("x-forwarded-for", ""), metadata.get("user-agent", ""))
            body = await self._body(context, sender, has_spans=submit == self._intake.submit_spans)
            if submit is None:
                return b""
            return (await response_to(submit(Payload(body), sender))).SerializeToString()
        except Refusal as refusal:
            await _abort(context, refusal)

    async def _body(self, context: "grpc.aio.ServicerContext[bytes, bytes]", sender: str, *, has_spans: bool) -> bytes:
        """gRPC itself refuses a message that is too large. The read then gives no message, or is cancelled."""
        body: object = None
        try:
            body = await context.read()
        finally:
            if has_spans and not isinstance(body, bytes):
                self._intake.submit_refused(Refusal(400, _NO_MESSAGE), sender)
        if not isinstance(body, bytes):
            raise Refusal(400, _NO_MESSAGE)
        return body


async def _abort(context: "grpc.aio.ServicerContext[bytes, bytes]", refusal: Refusal) -> NoReturn:
    code = _CODES[refusal.status]
    status = Status(code=code.value[0], message=str(refusal))
    details: tuple[tuple[str, bytes], ...] = ()
    if code is grpc.StatusCode.UNAVAILABLE:
        retry = RetryInfo(retry_delay={"seconds": RETRY_AFTER})
        status.details.add().Pack(retry)
        # The first is where the specification has it. The second is where the Python SDK looks.
        details = (
            ("grpc-status-details-bin", status.SerializeToString()),
            ("google.rpc.retryinfo-bin", retry.SerializeToString()),
        )
    await context.abort(code, status.message, details)
