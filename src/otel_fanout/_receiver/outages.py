"""Times in which spans of any trace may have been lost: while no receiver was up, or in a request that was refused."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from .._ledger.connection import Transaction
from .._ledger.state import read_state, write_state
from .._ledger.verdicts import MINUTE
from .._model.text import SECOND
from .losses import Cause

EVERY_SENDER = ""
_SENDERS_RETRY_FOR = 10 * SECOND
_HEARTBEAT = "heartbeat"


class Outage(NamedTuple):
    sender: str
    opened_at: int
    closed_at: int
    cause: Cause

    def concerns(self, began: int, ended: int, senders: Collection[str], give_up: int) -> bool:
        """Return True if it may have cost a run with these times and senders a span."""
        in_time = began < self.closed_at and ended > self.opened_at - give_up
        return in_time and (self.sender == EVERY_SENDER or self.sender in senders)


def beat(transaction: Transaction) -> None:
    """Note that a receiver is up, and record an outage if none has been for longer than senders retry."""
    last, now = int(read_state(transaction, _HEARTBEAT) or 0), transaction.now
    if not last:
        add_outages(transaction, [Outage(EVERY_SENDER, now, now, "new_ledger")])
    elif now - last > _SENDERS_RETRY_FOR:
        add_outages(transaction, [Outage(EVERY_SENDER, last, now, "downtime")])
    write_state(transaction, _HEARTBEAT, str(max(last, now)))


def add_outages(transaction: Transaction, outages: Iterable[Outage]) -> None:
    """Each must be of a different sender. A sender's outages of one minute share a row."""
    transaction.insert(
        "fanout_outages (minute, sender, opened_at, closed_at, cause)",
        [(outage.closed_at // MINUTE, *outage) for outage in sorted(outages)],
        "ON CONFLICT (sender, minute) DO UPDATE"
        f" SET closed_at = {transaction.database.greatest}(fanout_outages.closed_at, excluded.closed_at)",
    )


def find_outages(transaction: Transaction, senders: Iterable[str], since: int) -> list[Outage]:
    sql = "SELECT sender, opened_at, closed_at, cause FROM fanout_outages WHERE minute >= ? AND sender IN (...)"
    return [Outage(*row) for row in transaction.select_in(sql, {EVERY_SENDER, *senders}, since // MINUTE)]


def prune_outages(transaction: Transaction, before: int) -> None:
    transaction.execute("DELETE FROM fanout_outages WHERE closed_at < ?", before)
