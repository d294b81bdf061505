"""What the HTTP and the gRPC server share: who sent a request, and what it is told."""

import asyncio
from concurrent.futures import Future
from functools import lru_cache
from hashlib import blake2b

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from .decoding import Refusal
from .intake import CommitResult

_COMMIT_SECONDS = 8
"""How long a request waits for its commit. A sender gives up after ten seconds."""


@lru_cache(maxsize=1024)
def sender_of(peer: str, forwarded_for: str, user_agent: str) -> str:
    """Return a short name that is the same for the requests of one exporter."""
    # Behind a proxy, every request comes from the proxy's address.
    address = forwarded_for.partition(",")[0] or peer
    return blake2b(f"{address}\0{user_agent}".encode(errors="backslashreplace"), digest_size=6).hexdigest()


async def response_to(request: Future[CommitResult]) -> ExportTraceServiceResponse:
    """Wait for the commit. An empty response is also the right one for logs and metrics. Raises Refusal."""
    try:
        result = await asyncio.wait_for(asyncio.wrap_future(request), _COMMIT_SECONDS)
    except asyncio.TimeoutError:
        raise Refusal(503, f"the receiver could not commit within {_COMMIT_SECONDS} s; try again") from None
    response = ExportTraceServiceResponse()
    if result.rejected:
        response.partial_success.rejected_spans = result.rejected
        response.partial_success.error_message = result.message
    return response
