"""`serve --from ... --write-back`: verdicts wait in the outbox until the backend has taken them."""

from collections.abc import Callable, Sequence

from .._emit.write_back import writer_for
from .._faults import warn
from .._ledger import outbox
from .._ledger.connection import Connection, Transaction
from .._ledger.verdicts import VerdictStore
from .._sources.backends.base import Backend
from .._sources.backends.client import StatusError
from .._sources.traces import TraceError
from .delivery import Announcement


class WriteBack:
    """A destination of the outbox."""

    batch_size = 32

    def __init__(self, backend: Backend, connection: Callable[[], Connection]) -> None:
        self._connection = connection
        self.kind = f"write-back:{backend.address}"
        self._address, self._writer = backend.address, writer_for(backend)

    def enqueue(self, transaction: Transaction, announcements: Sequence[Announcement]) -> None:
        outbox.enqueue(
            transaction, self.kind, [f"{it.run.trace_id or 0} {it.run.span_id or 0}" for it in announcements]
        )

    def send(self, bodies: list[str]) -> bool:
        # A message only names its run, so one that is retried cannot overwrite a later correction.
        verdicts = VerdictStore(self._connection())
        runs = [verdicts.get(*map(int, body.split())) for body in dict.fromkeys(bodies)]
        try:
            sum(self._writer.write(run for run in runs if run is not None))
        except TraceError as error:
            # The trace has been deleted, or came over OTLP and was never there.
            if len(bodies) == 1 and isinstance(error, StatusError) and error.status == 404:
                warn(f"{self._address} has no trace for a verdict: {error}", f"{self.kind} absent")
                return True
            warn(f"{self._address}: verdicts were not written back, and are tried again: {error}", self.kind)
            return False
        return True
