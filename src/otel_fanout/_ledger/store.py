"""The ledger's tables and queries, the same for every database. One thread at a time uses a store."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from .._model.history import Fact, Freeze, Report
from .._model.record import SpanRecord
from .._model.text import to_json
from .._signals import raised_by_signal_handler
from .base import Entry, LedgerError, Listing
from .databases import Row, database_for

SCHEMA_VERSION = 1
ROWS_PER_STATEMENT = 64

_TABLES = (
    # Steps have no key: one that is stored twice is read once.
    "CREATE UNIQUE INDEX fanout_facts_once ON fanout_facts (run, key) WHERE key IS NOT NULL",
    "CREATE TABLE fanout_runs (run TEXT PRIMARY KEY, run_id TEXT NOT NULL, manifest TEXT NOT NULL,"
    " version BIGINT NOT NULL, stage INTEGER NOT NULL, state TEXT NOT NULL, reason TEXT NOT NULL,"
    " due_at BIGINT, updated_at BIGINT NOT NULL)",
    "CREATE INDEX fanout_runs_due ON fanout_runs (due_at) WHERE due_at IS NOT NULL",
    "CREATE INDEX fanout_runs_updated ON fanout_runs (updated_at)",
    "CREATE TABLE fanout_schema (version INTEGER NOT NULL)",
    f"INSERT INTO fanout_schema VALUES ({SCHEMA_VERSION})",
)
_UPDATE_LISTING = (
    f"INSERT INTO fanout_runs VALUES (?{', ?' * len(Listing._fields)}) ON CONFLICT (run) DO UPDATE SET "
    + ", ".join(f"{field} = excluded.{field}" for field in Listing._fields)
    + " WHERE (excluded.version, excluded.stage) >= (fanout_runs.version, fanout_runs.stage)"
)
_PRUNED_PER_COMMIT = 200
_decode_step = msgspec.json.Decoder(SpanRecord).decode
_decode_keyed = msgspec.json.Decoder(Freeze | Report).decode


class NewerSchemaError(LedgerError):
    pass


class DamagedFactError(LedgerError):
    """It concerns one run, and is no outage."""


def _facts_of(rows: Iterable[Sequence[Any]]) -> list[Fact]:
    try:
        return [(_decode_keyed if key else _decode_step)(body) for key, body, *_ in rows if body]
    except msgspec.DecodeError as error:
        raise DamagedFactError(f"a stored fact of this run cannot be read: {error}") from None


def row_of(run: str, fact: Fact) -> Row:
    return run, None if isinstance(fact, SpanRecord) else fact.key, to_json(fact).decode()


class Store:
    def __init__(self, url: str, *, create: bool = True) -> None:
        self.database = database_for(url)
        self._create = create
        self._connection: Any = None

    @contextmanager
    def session(self) -> Iterator[None]:
        """Connects if need be. Any failure inside drops the connection, and comes out as a LedgerError."""
        try:
            if self._connection is None:
                self._connection = self.database.connect(create=self._create)
                self._prepare()
            yield
            return
        except LedgerError:
            self.close()
            raise
        except Exception as error:
            self.close()
            problem = self.database.explain(error)
        # Raised here so that the driver's error, which could hold a password, is not chained to it.
        raise LedgerError(f"{self.database.label}: {problem}")

    def try_write(self, steps: Sequence[Row], durable: bool) -> bool:
        """One statement, on a connection that is open already: its time has a bound. False if it was not done."""
        if self._connection is None or len(steps) > ROWS_PER_STATEMENT:
            return False
        try:
            self.write(steps, (), durable)
        except BaseException as error:
            self.close()
            if isinstance(error, Exception) and not raised_by_signal_handler():
                return False
            raise
        return True

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(Exception):
                connection.close()

    def disown(self) -> object:
        """Give up the connection without closing it, as a forked child must."""
        connection, self._connection = self._connection, None
        return connection

    def _execute(self, statement: str, *values: object) -> Any:
        return self._connection.execute(statement.replace("?", self.database.placeholder), values)

    def _prepare(self) -> None:
        database = self.database
        if not self._execute(database.has_schema).fetchone()[0]:
            if not self._create:
                raise LedgerError(f"{database.label}: holds no ledger; check the URL")
            self._execute(database.begin)
            self._execute(database.lock_schema)
            if not self._execute(database.has_schema).fetchone()[0]:
                for statement in (*database.facts_table, *_TABLES):
                    self._execute(statement)
            self._execute("COMMIT")
        version = self._execute("SELECT max(version) FROM fanout_schema").fetchone()[0]
        if version > SCHEMA_VERSION:
            raise NewerSchemaError(
                f"{database.label}: its schema is version {version}, newer than the {SCHEMA_VERSION} that this "
                "otel-fanout knows; upgrade otel-fanout"
            )

    def write(self, steps: Sequence[Row], entries: Sequence[tuple[str, Entry]], durable: bool) -> None:
        """In one commit."""
        database, connection = self.database, self._connection
        database.relax(connection, durable)
        if not entries and len(steps) <= ROWS_PER_STATEMENT:
            database.insert(connection, steps, durable)
            return
        self._execute(database.begin)
        for first in range(0, len(steps), ROWS_PER_STATEMENT):
            database.insert(connection, steps[first : first + ROWS_PER_STATEMENT], durable)
        # In one order for all writers, so that two cannot lock each other out.
        for run, entry in sorted(entries, key=lambda pair: pair[0]):
            if database.insert(connection, [row_of(run, entry.fact)], durable):
                self._execute(_UPDATE_LISTING, run, *entry.listing)
        self._execute("COMMIT")

    def read(self, run: str, cursor: int | None) -> tuple[list[Fact], int]:
        """The facts from the cursor on (None: all but the steps), and the next cursor."""
        if cursor is None:
            rows = self._execute("SELECT key, body FROM fanout_facts WHERE run = ? AND key IS NOT NULL", run).fetchall()
            return _facts_of(rows), 0
        # One statement, so that the horizon and the facts are of one moment.
        statement = (
            f"SELECT NULL, NULL, {self.database.horizon}"
            " UNION ALL SELECT key, body, 0 FROM fanout_facts WHERE run = ? AND seq >= ?"
        )
        rows = self._execute(statement, run, run, cursor).fetchall()
        return _facts_of(rows), max(horizon for _, _, horizon in rows)

    def clock_offset(self) -> int:
        """How far this process's clock is ahead of the ledger's, at least."""
        before = time.time_ns()
        theirs = int(self._execute(f"SELECT {self.database.now}").fetchone()[0])
        after = time.time_ns()
        if before - self.database.clock_step <= theirs <= after + self.database.clock_step:
            return 0
        return before - theirs if theirs < before else after - theirs

    def overdue(self, grace: int) -> list[str]:
        statement = (
            f"SELECT run FROM fanout_runs WHERE due_at < (SELECT {self.database.now}) - ? ORDER BY due_at LIMIT 100"
        )
        return [run for (run,) in self._execute(statement, grace).fetchall()]

    def listings(self, states: Sequence[str], manifest: str | None, limit: int) -> list[Listing]:
        """The most recently changed first. `manifest` is a name or `name@version`."""
        conditions, values = ["1 = 1"], [*states]
        if states:
            conditions.append(f"state IN ({', '.join('?' * len(states))})")
        if manifest:
            conditions.append("? IN (manifest, manifest || '@' || version)")
            values.append(manifest)
        statement = f"SELECT {', '.join(Listing._fields)} FROM fanout_runs WHERE {' AND '.join(conditions)}"
        return [Listing(*row) for row in self._execute(f"{statement} ORDER BY updated_at DESC LIMIT ?", *values, limit)]

    def prune(self, age: int, *, dry_run: bool = False) -> int:
        """Delete the runs that were finalized, or reported at their deadline, longer ago than `age`."""
        old = "FROM fanout_runs WHERE due_at IS NULL AND updated_at < ?"
        before = time.time_ns() - self.clock_offset() - age
        if dry_run:
            return int(self._execute(f"SELECT count(*) {old}", before).fetchone()[0])
        pruned = 0
        while True:
            self._execute(self.database.begin)
            runs = self._execute(f"SELECT run {old} LIMIT {_PRUNED_PER_COMMIT}", before).fetchall()
            for (run,) in runs:
                # Asked again, since a revision may have reopened it meanwhile.
                if self._execute(f"DELETE {old} AND run = ?", before, run).rowcount:
                    self._execute("DELETE FROM fanout_facts WHERE run = ?", run)
                    pruned += 1
            self._execute("COMMIT")
            if not runs:
                return pruned
