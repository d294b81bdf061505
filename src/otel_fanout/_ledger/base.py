"""What every ledger offers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from .._model.decisions import Decision
from .._model.history import Fact, Freeze, Report
from .._model.record import SpanRecord

ENVIRONMENT_VARIABLE = "OTEL_FANOUT_LEDGER"
FINAL = 2
"""The last stage of a `Listing`."""

Cursor = Any
"""How far a reader has got in a run. It starts at 0; any other value is the ledger's own."""


class LedgerError(Exception):
    """A ledger that cannot be used. The message never holds a password."""


class Listing(NamedTuple):
    """A run's line in the index, which is derived from its facts."""

    run_id: str
    manifest: str
    version: int
    stage: int
    """0 while open, 1 once reported at its deadline, 2 once final. A line never goes back."""
    state: str
    reason: str
    due_at: int | None
    updated_at: int


class Entry(NamedTuple):
    """A fact of which only the first with its key is kept, and the index line that follows from it."""

    fact: Freeze | Report | Decision
    listing: Listing | None = None


class Ledger(Protocol):
    shared: bool
    """Whether other processes see it."""
    down: bool
    """Whether it has failed to answer, and not answered since."""
    offset: int
    """How far this process's clock is ahead of the ledger's."""

    def append(self, run: str, records: Sequence[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        """Store records, or keep them until the ledger is back. False if they had to be given up."""

    def exchange(self, run: str, entry: Entry | None, cursor: Cursor | None) -> tuple[Sequence[Fact], Cursor]:
        """Store the entry, then read at least the facts past the cursor (None: no records). Raises LedgerError."""

    def read_all(self, runs: Sequence[str], cursor: Cursor | None) -> dict[str, Sequence[Fact]]:
        """The facts of several runs in one round trip. A run with a damaged fact is left out. Raises LedgerError."""

    def overdue(self, grace: int) -> Sequence[str]:
        """The runs whose deadline passed more than `grace` ago, and that nobody has reported."""

    def flush(self, timeout: float) -> bool: ...

    def close(self) -> None: ...
