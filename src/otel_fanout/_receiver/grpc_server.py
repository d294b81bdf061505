"""OTLP over gRPC."""

import grpc

from .._model import limits
from .access import TOKEN_VARIABLE, Address, SetupError, has_token
from .http_server import response_to
from .intake import PROTOBUF, Intake, Refusal

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


class GrpcServer:
    def __init__(self, address: Address, token: str | None, intake: Intake) -> None:
        self._address, self._token, self._intake = address, token, intake
        # By default, gRPC would share its port with another receiver, and each would get a part of a trace.
        options = [("grpc.max_receive_message_length", limits.REQUEST_BYTES), ("grpc.so_reuseport", 0)]
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Export": grpc.stream_unary_rpc_method_handler(self._export)
        }
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler(_SERVICE, methods)], options=options
        )

    async def start(self) -> Address:
        try:
            port = self._server.add_insecure_port(str(self._address))
        except RuntimeError:
            raise SetupError(f"cannot listen on {self._address}; is the port in use?") from None
        await self._server.start()
        return Address(self._address.host, port)

    async def stop(self) -> None:
        await self._server.stop(2)

    async def _export(self, requests: object, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        """Served as a stream of one message, so that the token is checked before the message is read."""
        authorization = dict(context.invocation_metadata() or ()).get("authorization", "")
        if self._token and not has_token(str(authorization), self._token):
            await context.abort(
                grpc.StatusCode.UNAUTHENTICATED, f"send the secret of {TOKEN_VARIABLE} as a bearer token"
            )
        try:
            if not isinstance(body := await context.read(), bytes):
                raise Refusal(400, "the call has no message")
            return response_to(self._intake.take(body, PROTOBUF)).SerializeToString()
        except Refusal as refusal:
            await context.abort(_CODES[refusal.status], str(refusal))
