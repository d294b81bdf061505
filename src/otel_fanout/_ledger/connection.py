"""A connection to a ledger's database. It connects and migrates on first use, and again after any failure."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from .._background import native
from .base import MEMORY, LedgerError
from .databases import Role, Statement, database_for
from .schema import SCHEMA_VERSION, migration

_KEYS_PER_STATEMENT = 900
"""Old versions of SQLite take no more than 999 values."""


class NewerSchemaError(LedgerError):
    pass


class Connection:
    """One thread at a time may use `session`. Any thread may use `transaction` and `select`."""

    def __init__(self, url: str, role: Role) -> None:
        self.database = database_for(url, role)
        self._role = role
        self._connection: Any = None
        self._lock = native.RLock()
        self.offset = 0
        """How far this process's clock was ahead of the ledger's when `set_clock` was last called."""

    def session(self) -> AbstractContextManager[None]:
        """Connect if need be. Any failure inside drops the connection, and comes out as a LedgerError."""
        return self._translating(Exception)

    @contextmanager
    def transaction(self) -> Iterator["Transaction"]:
        """Everything is on disk when the block ends. If it raises, either all was written or nothing."""
        with self._lock, self._translating(*self.database.errors):
            transaction = Transaction(self)
            yield transaction
            transaction.commit()

    def select(self, sql: str, *values: object) -> list[Any]:
        """Run one query on its own."""
        with self._lock, self._translating(*self.database.errors):
            return self._select(sql, *values)

    @contextmanager
    def _translating(self, *errors: type[Exception]) -> Iterator[None]:
        try:
            if self._connection is None:
                self._connection = self.database.connect(create=self._role != "command")
                self._migrate()
            yield
            return
        except BaseException as error:
            self._roll_back()
            if isinstance(error, LedgerError) or not isinstance(error, errors):
                raise
            problem = self.database.explain(error)
        # It is raised here so that the driver's error, which could hold a password, is not chained to it.
        raise LedgerError(f"{self.database.label}: {problem}")

    def _roll_back(self) -> None:
        """Closing is the surest way, but would be the end of a ledger that has no file."""
        if self.database.label == MEMORY and self._connection is not None:
            self._connection.rollback()
        else:
            self.close()

    def close(self) -> None:
        if (connection := self.disown()) is not None:
            with suppress(Exception):
                connection.close()

    def close_when_free(self) -> None:
        """Wait for the transaction of another thread to end, and then close."""
        with self._lock:
            self.close()

    def disown(self) -> Any:
        """Give up the connection without closing it, as a forked child must."""
        connection, self._connection = self._connection, None
        return connection

    def run(self, statements: Sequence[Statement]) -> list[Any]:
        """Run statements in one round trip, within a session. Return the rows of the last."""
        return self.database.query(self._connection, statements)[-1].rows

    def _select(self, sql: str, *values: object) -> list[Any]:
        return self.run([(sql, values)])

    def _migrate(self) -> None:
        database, version = self.database, self._version()
        if not version and self._role == "command":
            raise LedgerError(f"{database.label}: holds no ledger; check the URL")
        if version < SCHEMA_VERSION:
            with database.patiently(self._connection):
                self.run([(sql, ()) for sql in database.begin_migration])
                # Another process may have migrated it while this one waited for the lock.
                version = self._version()
                steps = migration(database, version) if version < SCHEMA_VERSION else []
                self.run([(sql, ()) for sql in (*steps, "COMMIT")])

    def _version(self) -> int:
        if not self._select(self.database.has_schema)[0][0]:
            return 0
        version = int(self._select("SELECT max(version) FROM fanout_schema")[0][0])
        if version > SCHEMA_VERSION:
            raise NewerSchemaError(
                f"{self.database.label}: its schema is version {version}, newer than the {SCHEMA_VERSION} that this "
                "otel-fanout knows; upgrade otel-fanout"
            )
        return version

    def clock_offset(self) -> int:
        """Return the least amount by which this process's clock is ahead of the ledger's. It needs a session."""
        before = time.time_ns()
        theirs = int(self._select(f"SELECT {self.database.now}")[0][0])
        after = time.time_ns()
        if before - self.database.clock_step <= theirs <= after + self.database.clock_step:
            return 0
        return before - theirs if theirs < before else after - theirs

    def set_clock(self) -> None:
        with self._lock, self.session():
            self.offset = self.clock_offset()

    def now(self) -> int:
        """Return the time by the ledger's clock, which all of its processes share."""
        return time.time_ns() - self.offset


class Transaction:
    """Writes wait for the next query or the commit, and then go to the database in the same round trip."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self.database = connection, connection.database
        self._pending: list[Statement] = [(sql, ()) for sql in self.database.begin]
        self.now = connection.now()
        """When the transaction began, by the ledger's clock."""

    def execute(self, sql: str, *values: object) -> None:
        self._pending.append((sql, values))

    def insert(self, table: str, rows: Sequence[Sequence[object]], on_conflict: str = "") -> None:
        self._pending += self.database.insert_many(table, rows, on_conflict)

    def select(self, sql: str, *values: object) -> list[Any]:
        statements, self._pending = [*self._pending, (sql, values)], []
        return self._connection.run(statements)

    def execute_in(self, sql: str, keys: Iterable[object], *values: object) -> None:
        """The keys take the place of `(...)` in the SQL, which must come after the other values."""
        for expanded, some in _expand(sql, keys):
            self.execute(expanded, *values, *some)

    def select_in(self, sql: str, keys: Iterable[object], *values: object) -> list[Any]:
        """The keys take the place of `(...)` in the SQL, which must come after the other values."""
        return [row for expanded, some in _expand(sql, keys) for row in self.select(expanded, *values, *some)]

    def commit(self) -> None:
        self.select("COMMIT")


def _expand(sql: str, keys: Iterable[object]) -> Iterator[Statement]:
    every = list(keys)
    for first in range(0, len(every), _KEYS_PER_STATEMENT):
        some = every[first : first + _KEYS_PER_STATEMENT]
        yield sql.replace("(...)", f"(?{', ?' * (len(some) - 1)})"), some
