"""The queries of a processor's ledger, which are the same for every database. One thread at a time uses a store."""

from collections.abc import Sequence
from typing import Any

import msgspec

from .._model.decisions import Decision
from .._model.history import Fact, Freeze, ReportedVerdict
from .._model.record import SpanRecord
from .._model.stored_record import decode_record
from .._model.text import to_json
from .base import Cursor, Entry, LedgerError, RunRow
from .connection import Connection
from .databases import Role, Row, Statement

ROWS_PER_STATEMENT = 64

_UPDATE_LISTING = (
    # Without a WHERE, SQLite would take the ON for a join's.
    f"INSERT INTO fanout_runs SELECT ?{', ?' * len(RunRow._fields)}, 0 FROM added WHERE true"
    " ON CONFLICT (run) DO UPDATE SET copied = 0, "
    + ", ".join(f"{field} = excluded.{field}" for field in RunRow._fields)
    + " WHERE (excluded.version, excluded.stage) >= (fanout_runs.version, fanout_runs.stage)"
)
_PRUNED_PER_COMMIT = 200
_decode_keyed = msgspec.json.Decoder(Freeze | ReportedVerdict | Decision).decode


class DamagedFactError(LedgerError):
    """A stored fact cannot be read. This concerns only one run, and does not mean that the ledger is down."""


def facts_of(rows: Sequence[Any]) -> tuple[list[Fact], Cursor]:
    """Return the facts and the next cursor from the rows that `Store.fetch` gave for one run."""
    try:
        facts = [(_decode_keyed if key else decode_record)(body) for key, body, _ in rows if body]
    except msgspec.DecodeError as error:
        raise DamagedFactError(f"a stored fact of this run cannot be read: {error}") from None
    return facts, next((cursor for _, _, cursor in rows if cursor), 0)


def row_of(run: str, fact: Fact) -> Row:
    return run, None if isinstance(fact, SpanRecord) else fact.key, to_json(fact).decode()


class Store(Connection):
    def __init__(self, url: str, role: Role = "processor") -> None:
        super().__init__(url, role)

    def write(self, rows: Sequence[Row], entries: Sequence[tuple[str, Entry]], durable: bool) -> None:
        """Store the rows and the entries in one commit."""
        database, starts = self.database, range(0, len(rows), ROWS_PER_STATEMENT)
        statements = [database.insert(rows[start : start + ROWS_PER_STATEMENT]) for start in starts]
        # All writers lock the runs in the same order, so that two cannot wait for each other.
        for run, entry in sorted(entries, key=lambda pair: (pair[0], pair[1].fact.key)):
            row = row_of(run, entry.fact)
            if entry.listing is None:
                statements.append(database.insert([row]))
            else:
                statements += database.insert_then(row, (_UPDATE_LISTING, (run, *entry.listing)))
        database.commit(self._connection, statements, durable)

    def read(self, run: str, cursor: Cursor | None) -> tuple[list[Fact], Cursor]:
        """Return the facts past the cursor, and the next cursor. Without a cursor, span records are left out."""
        return facts_of(self.fetch([(run, cursor)])[0])

    def fetch(self, reads: Sequence[tuple[str, Cursor | None]]) -> list[list[Any]]:
        """Return the rows for several reads, in one round trip."""
        keyed = "SELECT key, body, NULL FROM fanout_facts WHERE run = ? AND key IS NOT NULL"
        statements = [(keyed, [run]) if cursor is None else self.database.since(run, cursor) for run, cursor in reads]
        return [result.rows for result in self.database.query(self._connection, statements)] if reads else []

    def overdue(self, grace: int) -> list[str]:
        statement = (
            f"SELECT run FROM fanout_runs WHERE due_at < (SELECT {self.database.now}) - ? ORDER BY due_at LIMIT 100"
        )
        return [run for (run,) in self._select(statement, grace)]

    def listings(self, states: Sequence[str], manifest: str | None, limit: int) -> list[RunRow]:
        """Return the runs that changed last. `manifest` is a name or `name@version`."""
        conditions, values = ["1 = 1"], [*states]
        if states:
            conditions.append(f"state IN ({', '.join('?' * len(states))})")
        if manifest:
            conditions.append("? IN (manifest, manifest || '@' || version)")
            values.append(manifest)
        statement = f"SELECT {', '.join(RunRow._fields)} FROM fanout_runs WHERE {' AND '.join(conditions)}"
        return [RunRow(*row) for row in self._select(f"{statement} ORDER BY updated_at DESC LIMIT ?", *values, limit)]

    def prune(self, before: int, *, dry_run: bool = False) -> int:
        """Delete the runs that were finalized, or reported at their deadline, before this time."""
        old = "FROM fanout_runs WHERE due_at IS NULL AND updated_at < ?"
        if dry_run:
            return int(self._select(f"SELECT count(*) {old}", before)[0][0])
        unlisted = "FROM fanout_facts WHERE run = ? AND NOT EXISTS (SELECT 1 FROM fanout_runs WHERE run = ?)"
        pruned = 0
        while runs := self._select(f"SELECT run {old} LIMIT {_PRUNED_PER_COMMIT}", before):
            statements: list[Statement] = []
            for (run,) in runs:
                # The age is checked again, since a revision may have reopened the run meanwhile.
                statements += (f"DELETE {old} AND run = ?", (before, run)), (f"DELETE {unlisted}", (run, run))
            pruned += sum(result.changed for result in self.database.commit(self._connection, statements, True)[::2])
        # A worker can store records before it learns that their run is unknown here.
        unknown = "SELECT DISTINCT run FROM fanout_facts EXCEPT SELECT run FROM fanout_runs"
        for (run,) in self._select(unknown):
            self.database.commit(self._connection, [(f"DELETE {unlisted}", (run, run))], False)
        return pruned
