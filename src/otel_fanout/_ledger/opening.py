"""From a URL to its ledger."""

from .base import Ledger
from .memory import MemoryLedger


def open_ledger(url: str | None) -> Ledger:
    if is_memory(url):
        return MemoryLedger()
    # A program without a durable ledger loads no database driver.
    from .store import Store
    from .writer import SharedLedger

    return SharedLedger(Store(str(url)))


def is_memory(url: str | None) -> bool:
    return url in (None, "", "memory", "memory:", "memory://")
