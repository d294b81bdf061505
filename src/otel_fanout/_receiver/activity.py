"""What has arrived so far, for a page that has no run to show yet."""

from typing import NamedTuple

from .._ledger.connection import Connection, Transaction
from .._ledger.state import read_state, write_state

_LAST_SPAN = "last span"
_MOST_COUNTED = 100_000


class Activity(NamedTuple):
    last_span_at: int | None
    """When a span last came to any receiver on the ledger. It lags by about a second."""
    awaiting_parent: int
    """The traces of which no span so far could be the parent of a run."""
    waiting: int
    """The traces that are settling, or wait for further spans."""
    finished: int
    """The traces that have been judged, whether or not they had a run. They are counted until they are deleted."""


def note_last_span(transaction: Transaction, at: int) -> None:
    if at > int(read_state(transaction, _LAST_SPAN) or 0):
        write_state(transaction, _LAST_SPAN, str(at))


def read_activity(connection: Connection) -> Activity:
    last = connection.select("SELECT value FROM fanout_state WHERE key = ? AND value <> ''", _LAST_SPAN)
    some = f"(SELECT has_parent + finished AS stage FROM fanout_traces LIMIT {_MOST_COUNTED}) AS traces"
    counts = dict(connection.select(f"SELECT stage, count(*) FROM {some} GROUP BY stage"))
    return Activity(int(last[0][0]) if last else None, counts.get(0, 0), counts.get(1, 0), counts.get(2, 0))
