"""`--notify`: tells of the first failed run at once, and of later ones as a count, at most every ten minutes.

Runs are counted in the ledger, by service, manifest and reason. The outbox holds only a reminder to report a count. So
several receivers share the throttle, a restart forgets nothing, and an endpoint that was down gets one message.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b

import msgspec

from .._emit.notifications import Channel, Failure, compose
from .._faults import warn
from .._ledger import outbox
from .._ledger.connection import Connection, Transaction
from .._ledger.state import read_state, write_state
from .._model.text import SECOND, to_json
from .._runs.replay import JudgedRun
from .delivery import Announcement

QUIET_PERIOD = 600 * SECOND


class _PendingCount(msgspec.Struct):
    count: int = 0
    """The runs that no message has told of yet."""
    example: Failure | None = None
    due_at: int = 0
    """No message is sent before then."""


class Notifier:
    """A destination of the outbox."""

    batch_size = 1

    def __init__(
        self,
        channel: Channel,
        links_of: Callable[[JudgedRun], list[str]],
        connection: Callable[[], Connection],
    ) -> None:
        self.kind = f"notify:{channel.id}"
        self._channel, self._links_of, self._connection = channel, links_of, connection

    def enqueue(self, transaction: Transaction, announcements: Sequence[Announcement]) -> None:
        groups: dict[str, list[Failure]] = {}
        for run in (each.run for each in announcements if each.run.verdict.status == "fail"):
            failure = Failure.of(run, self._links_of(run))
            groups.setdefault(self._key_of(failure), []).append(failure)
        # Every receiver locks the keys in the same order.
        for key, failures in sorted(groups.items()):
            pending = _read(transaction, key)
            # A reminder that is long overdue may have been given up.
            if not pending.count or transaction.now > pending.due_at + QUIET_PERIOD:
                pending.due_at = max(pending.due_at, transaction.now)
                outbox.enqueue(transaction, self.kind, [key], pending.due_at)
            _write(transaction, key, _PendingCount(pending.count + len(failures), failures[-1], pending.due_at))

    def _key_of(self, failure: Failure) -> str:
        names = to_json([failure.service, failure.manifest, failure.reason])
        return f"{self.kind} {blake2b(names, digest_size=16).hexdigest()}"

    def send(self, bodies: list[str]) -> bool:
        return all(map(self._report, bodies))

    def _report(self, key: str) -> bool:
        with self._connection().transaction() as transaction:
            told = _read(transaction, key)
            if told.example is None or transaction.now < told.due_at:
                return True
        if not self._channel.send(*compose(told.example, told.count)):
            warn(f"{self._channel.name} did not take a message; it waits in the ledger and is tried again")
            return False
        with self._connection().transaction() as transaction:
            # More runs may have failed while the message was on its way.
            pending = _read(transaction, key)
            rest, due_at = max(pending.count - told.count, 0), transaction.now + QUIET_PERIOD
            _write(transaction, key, _PendingCount(rest, pending.example if rest else None, due_at))
            if rest:
                outbox.enqueue(transaction, self.kind, [key], due_at)
        return True


def _read(transaction: Transaction, key: str) -> _PendingCount:
    return msgspec.json.decode(read_state(transaction, key) or "{}", type=_PendingCount)


def _write(transaction: Transaction, key: str, pending: _PendingCount) -> None:
    write_state(transaction, key, to_json(pending).decode())
