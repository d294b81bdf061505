"""What the pages and `/api/runs` know of their receiver."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .._ledger.verdicts import VerdictStore
from .._runs.catalog import Catalog
from .._sources.backends.links import TraceUrl
from .access import Address
from .settings import Settings

Result = TypeVar("Result")

HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
"""These headers go on every response that shows runs."""


class Site:
    def __init__(
        self, verdicts: VerdictStore, catalog: Catalog, settings: Settings, address: Address, trace_url: TraceUrl
    ) -> None:
        self.trace_url = trace_url
        self._verdicts, self.catalog, self.settings = verdicts, catalog, settings
        self.address = address
        """Once the server has started, it has the port that was bound."""
        self._reader = ThreadPoolExecutor(1, "otel-fanout reader")

    async def read(self, job: Callable[[VerdictStore], Result]) -> Result:
        """Run the job off the event loop. Jobs take turns, which bounds their memory. A LedgerError becomes a 503."""
        return await asyncio.wrap_future(self._reader.submit(job, self._verdicts))
