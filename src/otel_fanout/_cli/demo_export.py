"""Sends the demo's telemetry where the standard OTEL_* variables say, and tells what became of it.

The SDK's processors keep an exporter's result to themselves. So the telemetry is held until the stories are over, and
each exporter is then called directly. An exporter that fails logs the cause in its own words.
"""

import threading
import time
from collections.abc import Sequence
from typing import Any

from .._emit.exporters import load_exporter, place_of

PATIENCE = 10.0
"""How many seconds the demo waits for all answers together."""


class Destination:
    """Stands in for one signal's exporter, and holds what it is given."""

    def __init__(self, signal: str, name: str) -> None:
        self.signal, self.place = signal, place_of(signal, name)
        self._exporter = load_exporter(signal, name)
        self._held: Any = []
        self.problem: str | None = f"not accepted within {PATIENCE:g} s"

    def __getattr__(self, name: str) -> Any:
        # A metric reader asks its exporter for the temporality and the aggregation that it prefers.
        return getattr(self._exporter, name)

    def export(self, batch: Any, **options: object) -> None:
        self._held = [*self._held, *batch] if isinstance(batch, Sequence) else batch

    def shutdown(self, **options: object) -> None:
        """The real exporter stays open, since it has yet to send."""

    def send(self) -> None:
        try:
            self.problem = None if self._exporter.export(self._held).name == "SUCCESS" else "not accepted"
        except Exception as error:
            self.problem = type(error).__name__


def deliver(destinations: Sequence[Destination]) -> list[str]:
    """Send to all destinations at once, and return a line for each outcome."""
    threads = [threading.Thread(target=each.send, daemon=True) for each in destinations]
    for thread in threads:
        thread.start()
    give_up = time.monotonic() + PATIENCE
    outcomes: dict[tuple[str, str | None], list[str]] = {}
    for each, thread in zip(destinations, threads, strict=True):
        thread.join(max(give_up - time.monotonic(), 0))
        outcomes.setdefault((each.place, each.problem), []).append(each.signal)
    any_was_sent = any(problem is None for _, problem in outcomes)
    return [_describe(signals, place, problem, any_was_sent) for (place, problem), signals in outcomes.items()]


def _describe(signals: list[str], place: str, problem: str | None, any_was_sent: bool) -> str:
    what = " and ".join(", ".join(signals).rsplit(", ", 1))
    if problem is None:
        return f"Sent {what} to {place}."
    if any_was_sent:
        remedy = "to leave them out, set " + " ".join(f"OTEL_{signal.upper()}_EXPORTER=none" for signal in signals)
    else:
        remedy = "is the backend up? Check the address, OTEL_EXPORTER_OTLP_PROTOCOL and OTEL_EXPORTER_OTLP_HEADERS."
    return f"Could not send {what} to {place}: {problem}; {remedy}"
