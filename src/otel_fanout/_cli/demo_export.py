"""Sends the demo's telemetry where the standard OTEL_* variables say, and tells what became of it.

The SDK's processors retry for a long time, log each try and keep the result to themselves. So the telemetry is held
until the stories are over, and each exporter then gets one try.
"""

import logging
import re
import threading
import time
from collections.abc import Sequence
from typing import Any

from .._emit.exporters import load_exporter, place_of, without_secrets
from .._model.text import clip

PATIENCE = 10.0
"""Seconds for all answers together."""

_ABSENT = "not accepted there ({})"
# What the exporters log differs by version and protocol, and can be a screen long.
_CAUSES = {
    r"code: (40[45]|415|501)": _ABSENT.format(r"HTTP \1"),
    r"(UNIMPLEMENTED)": _ABSENT.format(r"\1"),
    r"(?:code: |StatusCode\.)(40[13]|UNAUTHENTICATED|PERMISSION_DENIED)": r"\1; see OTEL_EXPORTER_OTLP_HEADERS",
    r"code: (\d{3})": r"HTTP \1",
    r"(Service Unavailable|Bad Gateway|Gateway Timeout|Too Many Requests)": r"it answered \1; try again later",
    r"SSL|TLS": "TLS failed; check http:// against https://, and OTEL_EXPORTER_OTLP_CERTIFICATE",
    r"No connection adapters|No scheme|Invalid URL": "the endpoint must be a URL that starts with http:// or https://",
    r"BadStatusLine|Connection aborted": "no HTTP answer; for a gRPC port, set OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
    r"timed out|DEADLINE_EXCEEDED": "no answer in time",
    r"NewConnectionError|NameResolutionError|UNAVAILABLE": "cannot connect; is the backend up at this address?",
}


class Destination:
    """Stands in for one signal's exporter, and holds what it is given."""

    def __init__(self, signal: str, name: str) -> None:
        self.signal, self.place = signal, place_of(signal, name)
        self._exporter = load_exporter(signal, name)
        self._held: Any = []
        self.problem: str | None = f"no answer within {PATIENCE:g} s"
        self.settled = threading.Event()

    def __getattr__(self, name: str) -> Any:
        # A metric reader asks its exporter for the temporality and the aggregation that it prefers.
        return getattr(self._exporter, name)

    def export(self, batch: Any, **options: object) -> None:
        self._held = [*self._held, *batch] if isinstance(batch, Sequence) else batch

    def shutdown(self, **options: object) -> None:
        """The real exporter has yet to send."""

    def send(self) -> None:
        try:
            result = self._exporter.export(self._held)
            self.settle(None if result.name == "SUCCESS" else "the exporter gave up")
        except Exception as error:
            self.settle(repr(error))

    def settle(self, complaint: str | None) -> None:
        if not self.settled.is_set():
            self.problem = complaint and _cause(complaint)
            self.settled.set()


def _cause(complaint: str) -> str:
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, complaint):
            return found.expand(cause)
    return clip(without_secrets(complaint.partition(", retrying")[0]), 120)


class _Complaints(logging.Handler):
    """An exporter's first warning is the result of its first try."""

    def __init__(self, senders: dict[threading.Thread, Destination]) -> None:
        super().__init__(logging.WARNING)
        self._senders = senders

    def emit(self, record: logging.LogRecord) -> None:
        if destination := self._senders.get(threading.current_thread()):
            destination.settle(record.getMessage())


def deliver(destinations: Sequence[Destination]) -> list[str]:
    """Send to all at once. Returns a line for each outcome."""
    senders = {threading.Thread(target=each.send, daemon=True): each for each in destinations}
    # It stays, as an exporter that is still retrying would otherwise write to the terminal.
    logging.getLogger().addHandler(_Complaints(senders))
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry.exporter."):
            # A filter for repeats would take one signal's complaint for a repeat of another's.
            logging.getLogger(name).filters.clear()
    for thread in senders:
        thread.start()
    give_up = time.monotonic() + PATIENCE
    outcomes: dict[tuple[str, str | None], list[str]] = {}
    for each in destinations:
        each.settled.wait(max(give_up - time.monotonic(), 0))
        each.settled.set()
        outcomes.setdefault((each.place, each.problem), []).append(each.signal)
    return [_describe(signals, place, problem) for (place, problem), signals in outcomes.items()]


def _describe(signals: list[str], place: str, problem: str | None) -> str:
    what = " and ".join(", ".join(signals).rsplit(", ", 1))
    if problem is None:
        return f"Sent {what} to {place}."
    line = f"Could not send {what} to {place}: {problem}"
    if problem.startswith(_ABSENT.partition("(")[0]):
        switches = " ".join(f"OTEL_{signal.upper()}_EXPORTER=none" for signal in signals)
        line += "; check the path and the protocol" if "traces" in signals else f"; to leave them out, set {switches}"
    return line
