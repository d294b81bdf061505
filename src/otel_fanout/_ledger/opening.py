"""From a URL to its ledger."""

import os

from .base import ENVIRONMENT_VARIABLE, MEMORY, Ledger
from .memory import MemoryLedger

DEFAULT_LEDGER = "sqlite:///otel-fanout.db"
"""The ledger that `serve` uses by default, and that the other commands therefore read."""


def ledger_url(given: str | None) -> str:
    """Return the URL that a command's option or else the environment gives, or "" if neither does."""
    url = (given or os.environ.get(ENVIRONMENT_VARIABLE, "")).strip()
    return MEMORY if url and is_memory(url) else url


def open_ledger(url: str | None) -> Ledger:
    if is_memory(url):
        return MemoryLedger()
    # A program without a durable ledger loads no database driver.
    from .store import Store
    from .writer import SharedLedger

    return SharedLedger(Store(str(url)))


def is_memory(url: str | None) -> bool:
    return url in (None, "", MEMORY, "memory:", "memory://")
