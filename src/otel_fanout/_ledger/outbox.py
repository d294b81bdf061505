"""Messages that must leave the ledger at least once: exports, notifications and verdicts to write back.

A message is added in the transaction that gives rise to it, and deleted once it has been sent. Claiming it only moves
its due time ahead, so it comes up again if its sender fails or dies.
"""

from collections.abc import Iterable

from .connection import Transaction

_OLDEST = "SELECT id, kind, created_at FROM fanout_outbox ORDER BY id LIMIT 500"
WAITING_SINCE = f"SELECT min(created_at) FROM ({_OLDEST}) AS oldest"
"""A query for the time at which the oldest message first became due."""


def enqueue(transaction: Transaction, kind: str, bodies: Iterable[str], due_at: int = 0) -> None:
    """`kind` names the destination. A message is not sent before `due_at`, and its age counts from then."""
    due_at = max(due_at, transaction.now)
    rows = [(kind, due_at, due_at, body) for body in bodies]
    transaction.insert("fanout_outbox (kind, due_at, created_at, body)", rows)


def claim(transaction: Transaction, kind: str, limit: int, lease: int) -> dict[int, str]:
    """Return the oldest messages that are due, by id. No other process gets them for `lease` nanoseconds."""
    due = "SELECT id, body FROM fanout_outbox WHERE kind = ? AND due_at <= ? ORDER BY due_at, id LIMIT ?"
    messages = dict(transaction.select(due + transaction.database.lock_or_skip, kind, transaction.now, limit))
    postpone(transaction, messages, lease)
    return messages


def postpone(transaction: Transaction, ids: Iterable[int], delay: int) -> None:
    transaction.execute_in("UPDATE fanout_outbox SET due_at = ? WHERE id IN (...)", ids, transaction.now + delay)


def delete(transaction: Transaction, ids: Iterable[int]) -> None:
    transaction.execute_in("DELETE FROM fanout_outbox WHERE id IN (...)", ids)


def expire(transaction: Transaction, before: int) -> list[str]:
    """Give up some of the messages that are older than `before`, and return the kind of each."""
    old = {id: kind for id, kind, created_at in transaction.select(_OLDEST) if created_at < before}
    delete(transaction, old)
    return list(old.values())
