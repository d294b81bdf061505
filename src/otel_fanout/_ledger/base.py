"""What every ledger offers."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from .._model.decisions import Decision
from .._model.history import Fact, Freeze, ReportedVerdict
from .._model.record import SpanRecord

ENVIRONMENT_VARIABLE = "OTEL_FANOUT_LEDGER"
MEMORY = "memory"
"""The URL of a ledger that has no file."""
FINAL = 2
"""The last stage of a `RunRow`."""

Cursor = Any
"""How far a reader has got in a run. It starts at 0; any other value is the ledger's own."""


class LedgerError(Exception):
    """A ledger that cannot be used. The message never holds a password."""


class RunRow(NamedTuple):
    """A run's row in the table of runs. It is derived from the run's facts."""

    run_id: str
    manifest: str
    version: int
    stage: int
    """It is 0 while the run is open, 1 once it was reported at its deadline, and 2 once final. It never falls."""
    state: str
    reason: str
    due_at: int | None
    updated_at: int


class Entry(NamedTuple):
    """A fact with a key, and the run's row as it then stands. Of two facts with one key, only the first is kept."""

    fact: Freeze | ReportedVerdict | Decision
    listing: RunRow | None = None


class Ledger(Protocol):
    shared: bool
    """Whether other processes see it."""
    down: bool
    """Whether it has failed to answer, and not answered since."""
    offset: int
    """How far this process's clock is ahead of the ledger's."""

    def append(self, run: str, records: Sequence[SpanRecord], *, durable: bool, wait: bool = True) -> bool:
        """Store records, or keep them until the ledger is back. Return False if they had to be given up."""

    def exchange(self, run: str, entry: Entry | None, cursor: Cursor | None) -> tuple[Sequence[Fact], Cursor]:
        """Store the entry, and then read at least the facts past the cursor. Raises LedgerError.

        Without a cursor, span records may be left out.
        """

    def read_all(self, runs: Sequence[str], cursor: Cursor | None) -> dict[str, Sequence[Fact]]:
        """Read several runs in one round trip, leaving out any with a damaged fact. Raises LedgerError."""

    def overdue(self, grace: int) -> Sequence[str]:
        """Return the runs whose deadline passed more than `grace` ago, and that nobody has reported."""

    def flush(self, timeout: float) -> bool: ...

    def close(self) -> None: ...
