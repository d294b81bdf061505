"""Puts the receiver together, and runs it until a signal comes."""

import asyncio
import signal
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress

from .._faults import log_fault
from .._model.text import SECOND
from .._runs.catalog import Catalog
from .access import Address
from .announcer import Announcer
from .holding import Holding
from .http_server import HttpServer
from .intake import Intake
from .keeper import Keeper, Settings
from .outlet import Outlet


def _handle_signals(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


class Receiver:
    def __init__(self, catalog: Catalog, settings: Settings, exporters: Iterable[tuple[str, str]]) -> None:
        holding = Holding()
        self.outlet = Outlet(exporters, lambda: holding.size)
        announcer = Announcer(catalog, holding, self.outlet)
        self.listing = announcer.listing
        self.keeper = Keeper(catalog, settings, holding, announcer, self.outlet)
        self.intake = Intake(self.keeper, self.outlet)

    async def run(
        self, http: Address, grpc: Address | None, token: str | None, ready: Callable[[Address, Address | None], None]
    ) -> None:
        """`ready` gets the addresses with the ports that were bound."""
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(*_: object) -> None:
            _handle_signals(signal.SIG_DFL)  # a second one ends the process at once
            loop.call_soon_threadsafe(stop.set)

        _handle_signals(on_signal)
        async with AsyncExitStack() as servers:
            http_server = HttpServer(http, token, self.intake, self.listing, self.outlet)
            servers.push_async_callback(http_server.stop)
            http = await http_server.start()
            if grpc is not None:
                from .grpc_server import GrpcServer

                grpc_server = GrpcServer(grpc, token, self.intake)
                grpc = await grpc_server.start()
                servers.push_async_callback(grpc_server.stop)
            ready(http, grpc)
            pause = min(max(self.keeper.settings.settle / SECOND / 4, 0.01), 0.25)
            while not stop.is_set():
                await self._sweep()
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(stop.wait(), pause)
        self.keeper.close()

    async def _sweep(self) -> None:
        try:
            for _ in self.keeper.sweep():
                await asyncio.sleep(0)
        except Exception:
            log_fault("reporting runs")
