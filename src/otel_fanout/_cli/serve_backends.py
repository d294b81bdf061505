"""The options of `serve` that reach other systems: `--from`, `--write-back`, `--notify` and their links."""

import os
import re
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache

from .._emit.notifications import Channel
from .._ledger.connection import Connection
from .._receiver.access import Address, SetupError
from .._receiver.delivery import Destination
from .._receiver.notifying import Notifier
from .._receiver.service import Receiver
from .._receiver.settings import Settings
from .._runs.replay import JudgedRun
from .._sources.backends.links import links_from
from .._sources.backends.opening import open_backend
from .._sources.backends.window import parse_window

NOTIFY_VARIABLE = "OTEL_FANOUT_NOTIFY"


class BackendOptions:
    """The constructor refuses wrong options. Give `destinations()` to the receiver, and the receiver to `start`."""

    def __init__(self, arguments: Namespace) -> None:
        sources = arguments.source or []
        if len(sources) > 1:
            raise SetupError("--from was given more than once; run a receiver for each backend, on one ledger")
        if not sources and (arguments.write_back or arguments.since is not None):
            raise SetupError(f"{'--write-back' if arguments.write_back else '--since'} needs --from")
        self._backend = open_backend(sources[0]) if sources else None
        self._since = parse_window(arguments.since, None, time.time_ns()).since
        self._template = None if arguments.trace_url is None else links_from(arguments.trace_url)
        self._public_url = None if arguments.public_url is None else _public_url(arguments.public_url)
        self._writes_back: bool = arguments.write_back
        urls = dict.fromkeys(arguments.notify or os.environ.get(NOTIFY_VARIABLE, "").split())
        self._channels = [Channel(url, number) for number, url in enumerate(urls, 1)]
        self._receiver: Receiver | None = None

    def allows_export(self, signal: str) -> bool:
        """Nothing is added to polled traces without `--write-back`, though the exporter's variables may be set."""
        return self._backend is None or signal != "traces"

    def destinations(self) -> list[Destination]:
        found: list[Destination] = [Notifier(each, self._links_of, self._own_connection()) for each in self._channels]
        if self._backend and self._writes_back:
            from .._receiver.writing_back import WriteBack

            found.append(WriteBack(self._backend, self._own_connection()))
        return found

    def trace_url(self, trace_id: int) -> str | None:
        if self._template:
            return self._template(trace_id)
        return self._backend.trace_url(trace_id) if self._backend else None

    def start(self, receiver: Receiver, settings: Settings, listening: Address) -> None:
        """Call it once the receiver listens, and before it judges."""
        self._receiver, self._public_url = receiver, self._public_url or f"http://{listening}"
        if self._backend:
            from .._receiver.polling import Poller

            poller = Poller(self._backend, self._since, settings, receiver.feed, self._own_connection())
            threading.Thread(target=poller.run, name="otel-fanout poller", daemon=True).start()

    def greeting(self) -> Iterator[str]:
        if self._backend:
            written = (
                "Verdicts are written back." if self._writes_back else "To store verdicts there, add --write-back."
            )
            yield f"Polling        {self._backend.address}. {written}"
        for channel in self._channels:
            yield f"Failed runs    go to {channel.name}"

    def _own_connection(self) -> Callable[[], Connection]:
        @cache
        def connection() -> Connection:
            assert self._receiver is not None
            return self._receiver.connect()

        return connection

    def _links_of(self, run: JudgedRun) -> list[str]:
        page = f"{self._public_url}/runs/{run.trace_id or 0:032x}/{run.span_id or 0:016x}"
        trace = self.trace_url(run.trace_id or 0)
        return [f"Run: {page}", f"Trace: {trace}"] if trace else [f"Run: {page}"]


def _public_url(text: str) -> str:
    if not re.fullmatch(r"(?i)https?://[^\s/?#@]+(/[^\s?#]*)?", text.strip()):
        raise SetupError("--public-url must be the URL of the receiver's page, such as https://fanout.example.com")
    return text.strip().rstrip("/")
