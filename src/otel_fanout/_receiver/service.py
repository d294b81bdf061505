"""Puts the receiver together, and runs it until a signal comes."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress

from .._emit.verdict_spans import own_resource
from .._ledger.base import MEMORY, LedgerError
from .._ledger.connection import Connection
from .._ledger.verdicts import VerdictStore
from .._model.text import SECOND
from .._runs.catalog import Catalog
from .._sources.backends.links import TraceUrl
from .._sources.traces import Item
from .access import Address
from .decoding import Refusal
from .delivery import DeliveryThread, Destination
from .exports import Export
from .http_server import HttpServer
from .intake import Intake
from .scheduler import Scheduler
from .settings import Settings
from .site import Site
from .telemetry import Telemetry

_STOP_SECONDS = 5
_LONGEST_TURN_SECONDS = 1.0


class Receiver:
    def __init__(
        self,
        ledger: str,
        catalog: Catalog,
        settings: Settings,
        exporters: Sequence[tuple[str, str]],
        destinations: Iterable[Destination] = (),
        trace_url: TraceUrl = lambda trace_id: None,
    ) -> None:
        """`exporters` are signals, each with an exporter's name. Raises LedgerError if the ledger cannot be written."""
        self._ledger, self._catalog, self._settings, self._trace_url = ledger, catalog, settings, trace_url
        self._connection = Connection(ledger, "receiver")
        self.ledger_label = self._connection.database.label
        self._connection.set_clock()
        self._verdicts = VerdictStore(self._connection if ledger == MEMORY else self._new_connection())

        resource = own_resource()
        pushing_metrics = [name for signal, name in exporters if signal == "metrics"]
        self._telemetry = Telemetry(pushing_metrics, resource, catalog, self._verdicts)
        exports = [Export(signal, name, resource) for signal, name in exporters if signal != "metrics"]
        all_destinations: list[Destination] = [*exports, *destinations]
        self._deliveries = [DeliveryThread(destination, self.connect()) for destination in all_destinations]

        self._worker = ThreadPoolExecutor(1, "otel-fanout worker")
        self._intake = Intake(self._worker, self._connection, catalog, settings, self._telemetry)
        self._scheduler = Scheduler(
            self._connection, catalog, settings, self._intake, self._telemetry, all_destinations, self._wake_deliveries
        )
        self._scheduler.beat()

    def connect(self) -> Connection:
        """Return a connection for the transactions of another thread. On SQLite, all threads take turns at one."""
        return self._connection if self._connection.database.one_writer else self._new_connection()

    def _new_connection(self) -> Connection:
        connection = Connection(self._ledger, "receiver")
        connection.offset = self._connection.offset
        return connection

    def feed(self, items: Sequence[Item]) -> None:
        """Commit whole traces from a backend, which are judged at once. Any thread may call it. Raises LedgerError."""
        try:
            self._intake.submit_polled(items).result()
        except Refusal as refusal:
            raise LedgerError(str(refusal)) from None

    def _wake_deliveries(self) -> None:
        for delivery in self._deliveries:
            delivery.wake()

    async def run(
        self, http: Address, grpc: Address | None, token: str | None, ready: Callable[[Address, Address | None], None]
    ) -> None:
        """`ready` gets the addresses with the ports that were bound. Stopping judges nothing early."""
        stop = _stop_on_signal()
        async with AsyncExitStack() as servers:
            site = Site(self._verdicts, self._catalog, self._settings, http, self._trace_url)
            http_server = HttpServer(site, token, self._intake, self._telemetry)
            servers.push_async_callback(http_server.stop)
            http = await http_server.start()
            if grpc is not None:
                from .grpc_server import GrpcServer

                grpc_server = GrpcServer(grpc, token, self._intake)
                grpc = await grpc_server.start()
                servers.push_async_callback(grpc_server.stop)
            for delivery in self._deliveries:
                delivery.start()
            ready(http, grpc)
            await self._schedule(stop)
        self._finish()

    async def _schedule(self, stop: asyncio.Event) -> None:
        """Give the scheduler turns on the worker. When it is behind, it works four times as long as it waited.

        Judging a span takes about three times as long as taking it in, so senders slow down before a backlog builds up.
        """
        pause = min(max(self._settings.settle / SECOND / 4, 0.01), 0.25)

        def turn(asked_at: float) -> bool:
            return self._scheduler.take_turn(min(4 * (time.monotonic() - asked_at), _LONGEST_TURN_SECONDS))

        while not stop.is_set():
            if not await asyncio.wrap_future(self._worker.submit(turn, time.monotonic())):
                with suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(stop.wait(), pause)

    def _finish(self) -> None:
        """Send what can be sent in a few seconds. The rest stays in the ledger for the next receiver."""
        self._worker.submit(self._intake.record_refusals).result()
        give_up = time.monotonic() + _STOP_SECONDS
        flushing = threading.Thread(target=self._telemetry.flush, daemon=True)
        flushing.start()
        for delivery in self._deliveries:
            delivery.stop()
        for thread in (*self._deliveries, flushing):
            thread.join(max(give_up - time.monotonic(), 0))
        # SQLite then moves its log into the main file, which can be copied alone.
        for connection in (self._verdicts.connection, self._connection):
            connection.close_when_free()


def _stop_on_signal() -> asyncio.Event:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def handle_with(handler: Callable[..., None] | signal.Handlers) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        handle_with(signal.SIG_DFL)  # A second signal ends the process at once.
        loop.call_soon_threadsafe(stop.set)

    handle_with(on_signal)
    return stop
