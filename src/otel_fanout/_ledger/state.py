"""Small values that the processes on a ledger share, such as a poller's position."""

from .connection import Transaction


def read_state(transaction: Transaction, key: str) -> str:
    """Return the value, which is empty at first. Other processes wait for the key until the transaction ends."""
    transaction.insert("fanout_state", [(key, "")], "ON CONFLICT DO NOTHING")
    return str(
        transaction.select(f"SELECT value FROM fanout_state WHERE key = ?{transaction.database.lock}", key)[0][0]
    )


def write_state(transaction: Transaction, key: str, value: str) -> None:
    transaction.insert("fanout_state", [(key, value)], "ON CONFLICT (key) DO UPDATE SET value = excluded.value")
