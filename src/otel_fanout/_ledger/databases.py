"""What differs between SQLite and PostgreSQL: the URL, connecting, running statements, and a few phrases of SQL."""

import os
import re
import selectors
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import chain, count
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol
from urllib.parse import unquote

from .._faults import warn
from .._model.text import clip, printable
from .base import MEMORY, Cursor, LedgerError

Row = tuple[str, str | None, str]
"""A run's key, the fact's key (None for a span record) and the fact as JSON."""
Statement = tuple[str, Sequence[object]]
"""SQL with a `?` for each value, and the values."""
Role = Literal["processor", "receiver", "command"]
"""Who uses a ledger. It decides how long to wait for the database, and a command creates none."""

PATIENCE = 1.0
"""How long, in seconds, a server may stay silent before a processor connects anew."""
_RECEIVER_PATIENCE = 20.0
_LOCK_SECONDS = 3
"""How long a receiver or a command waits for a lock. A sender gives a request ten seconds."""
_MIGRATION_SECONDS = 600
_MIGRATION_LOCK_SECONDS = 60
"""How long a receiver or a command waits for SQLite's lock when it opens a ledger that may be migrating."""
_ROWS_PER_INSERT = 500


class ManyRows(list[Sequence[object]]):
    """Stands for the values of a SQLite statement that is run once for each row."""


class Result(NamedTuple):
    rows: list[Any]
    changed: int


class Database(Protocol):
    label: str
    """The URL without its secrets."""
    survives_fork: bool
    """Whether a connection may stay open while the process forks."""
    facts_table: Sequence[str]
    has_schema: str
    now: str
    """The ledger's clock, in Unix nanoseconds."""
    clock_step: int
    one_writer: bool
    """Whether a transaction locks the whole database."""
    errors: tuple[type[Exception], ...]
    """What the driver raises."""
    begin: Sequence[str]
    begin_migration: Sequence[str]
    lock: str
    """Makes a query lock its rows until the transaction ends."""
    lock_or_skip: str
    """Makes a query lock its rows, and skip those that another transaction has locked."""
    least: str
    greatest: str
    serial_key: str
    clustered: str
    """Makes a table with short rows store them in the order of its primary key."""

    def connect(self, *, create: bool) -> Any: ...

    def patiently(self, connection: Any) -> AbstractContextManager[None]:
        """Wait for locks and answers as long as a migration may take."""

    def insert_many(self, table: str, rows: Sequence[Sequence[object]], on_conflict: str) -> list[Statement]: ...

    def query(self, connection: Any, statements: Sequence[Statement]) -> list[Result]:
        """Run statements in one round trip."""

    def commit(self, connection: Any, statements: Sequence[Statement], durable: bool) -> list[Result]:
        """Run statements as one transaction, in one round trip. If `durable`, it must reach the disk."""

    def insert(self, rows: Sequence[Row]) -> Statement:
        """Return a statement that adds the rows whose key is new."""

    def insert_then(self, row: Row, follow_up: Statement) -> list[Statement]:
        """Return statements that add the row if its key is new. Only then does the follow-up find a row in `added`."""

    def since(self, run: str, cursor: Cursor) -> Statement:
        """Selects `key, body, NULL` for each fact past the cursor, and `NULL, NULL, next cursor`, at one moment."""

    def explain(self, error: Exception) -> str: ...


def database_for(url: str, role: Role = "processor") -> Database:
    if url == MEMORY:
        return SQLite(None, role)
    scheme, separator, address = url.partition("://")
    # SQLAlchemy's URLs also name a driver, as in postgresql+psycopg://.
    kind = scheme.lower().partition("+")[0] if separator else None
    if kind == "sqlite" and address.startswith("/") and address.partition("?")[0] not in ("/", "/:memory:"):
        return SQLite(address[1:], role)
    if kind in ("postgresql", "postgres"):
        return PostgreSQL(address, role)
    raise LedgerError(
        "the ledger URL is not understood; write sqlite:///relative/path, sqlite:////absolute/path or postgresql://..."
    )


class SQLite:
    # A child would inherit SQLite's record of locks that it does not hold.
    survives_fork = False
    facts_table: Sequence[str] = (
        "CREATE TABLE fanout_facts (run TEXT NOT NULL, seq INTEGER NOT NULL, key TEXT,"
        " body TEXT NOT NULL, PRIMARY KEY (run, seq)) WITHOUT ROWID",
    )
    has_schema = "SELECT count(*) FROM sqlite_master WHERE name = 'fanout_schema'"
    now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000000"
    clock_step = 2 * 10**6
    one_writer = True
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
    begin: Sequence[str] = ("BEGIN IMMEDIATE",)
    begin_migration = begin
    lock = lock_or_skip = ""
    least, greatest = "min", "max"
    serial_key = "INTEGER PRIMARY KEY AUTOINCREMENT"
    clustered = " WITHOUT ROWID"
    _LAST = "(SELECT coalesce(max(seq), 0) FROM fanout_facts WHERE run = ?)"

    def __init__(self, address: str | None, role: Role) -> None:
        self._role = role
        # A processor waits only briefly for a lock. It then retries, and can give way to a fork in between.
        self._timeout = 0.1 if role == "processor" else _LOCK_SECONDS
        self._path = None if address is None else _sqlite_path(address)
        self.label = MEMORY if address is None else printable(f"sqlite:///{self._path}")
        if self._path and not self._path.parent.is_dir():
            raise LedgerError(
                f"{self.label}: the folder does not exist; create it (an absolute path takes four slashes: sqlite:////)"
            )

    def connect(self, *, create: bool) -> Any:
        address = f"{self._path.as_uri()}?mode={'rwc' if create else 'rw'}" if self._path else ":memory:"
        connection = sqlite3.connect(
            address, timeout=self._timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            if create:
                self._use_write_ahead_log(connection)
            if self._role == "receiver":
                connection.executescript(_RECEIVER_SETTINGS)
        except sqlite3.Error:
            connection.close()
            raise
        self._durable: bool | None = None
        return connection

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        """If two processes ask for it at once, SQLite refuses one of them without waiting for the lock."""
        give_up = time.monotonic() + (self._timeout if self._role == "receiver" else 0)
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() >= give_up:
                    raise
            time.sleep(0.02)

    @contextmanager
    def patiently(self, connection: Any) -> Iterator[None]:
        if self._role != "processor":
            connection.execute(f"PRAGMA busy_timeout = {_MIGRATION_LOCK_SECONDS * 1000}")
        yield
        connection.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")

    def insert_many(self, table: str, rows: Sequence[Sequence[object]], on_conflict: str) -> list[Statement]:
        if not rows:
            return []
        return [(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))}) {on_conflict}", ManyRows(rows))]

    def query(self, connection: Any, statements: Sequence[Statement]) -> list[Result]:
        cursors = (
            (connection.executemany if isinstance(values, ManyRows) else connection.execute)(sql, values)
            for sql, values in statements
        )
        return [Result(cursor.fetchall(), cursor.rowcount) for cursor in cursors]

    def commit(self, connection: Any, statements: Sequence[Statement], durable: bool) -> list[Result]:
        if durable != self._durable:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        if len(statements) == 1:
            return self.query(connection, statements)
        return self.query(connection, [("BEGIN IMMEDIATE", ()), *statements, ("COMMIT", ())])[1:-1]

    def insert(self, rows: Sequence[Row]) -> Statement:
        lines = ", ".join(f"(?, {self._LAST} + {number}, ?, ?)" for number in range(1, len(rows) + 1))
        values = [value for run, key, body in rows for value in (run, run, key, body)]
        return f"INSERT INTO fanout_facts VALUES {lines} ON CONFLICT DO NOTHING", values

    def insert_then(self, row: Row, follow_up: Statement) -> list[Statement]:
        return [self.insert([row]), (f"WITH added AS (SELECT 1 WHERE changes()) {follow_up[0]}", follow_up[1])]

    def since(self, run: str, cursor: Cursor) -> Statement:
        facts = "SELECT key, body, NULL FROM fanout_facts WHERE run = ? AND seq > ?"
        return f"{facts} UNION ALL SELECT NULL, NULL, {self._LAST}", (run, cursor, run)

    def explain(self, error: Exception) -> str:
        is_forbidden = "readonly" in str(error) or "unable to open" in str(error)
        advice = "; check that this user may write the file and its folder, or name another ledger" * is_forbidden
        return printable(f"{error}{advice}")


_RECEIVER_SETTINGS = """
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -16384;
    PRAGMA wal_autocheckpoint = 8192;
    PRAGMA journal_size_limit = 67108864;
"""
_DRIVER_OPTIONS = ("timeout", "check_same_thread", "isolation_level", "detect_types", "cached_statements")
"""What an application's URL may tell its own driver. The ledger sets these itself."""


def _sqlite_path(address: str) -> Path:
    whole = Path(os.path.abspath(os.path.expanduser(address)))
    if not (match := re.fullmatch(r"(.+?)\?(\w+=.*)", address)):
        return whole
    if os.path.isfile(whole):
        warn(printable(f"the ledger is the file '{whole}', with the URL's options in its name, because that exists"))
        return whole
    if any(option.partition("=")[0] not in _DRIVER_OPTIONS for option in match[2].split("&")):
        raise LedgerError("the ledger URL has an option that is not supported; write sqlite:///path without the ?...")
    return Path(os.path.abspath(os.path.expanduser(match[1])))


class PostgreSQL:
    """It keeps nothing in the server's session, so a pooler may give each transaction a different session."""

    survives_fork = True
    # `seq` is the id of the transaction that wrote the fact. A sequence's numbers could commit out of order.
    facts_table: Sequence[str] = (
        "CREATE TABLE fanout_facts (run TEXT NOT NULL,"
        " seq BIGINT NOT NULL DEFAULT pg_current_xact_id()::text::bigint, key TEXT, body TEXT NOT NULL)",
        "CREATE INDEX fanout_facts_by_run ON fanout_facts (run, seq)",
    )
    has_schema = "SELECT count(*) FROM pg_tables WHERE tablename = 'fanout_schema' AND schemaname = current_schema()"
    now = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000"
    clock_step = 10**6
    one_writer = False
    begin: Sequence[str] = (
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        # The second setting frees the locks of a receiver that has frozen. The third stops the planner from scanning
        # the queues, whose statistics are always out of date.
        f"SELECT set_config('lock_timeout', '{_LOCK_SECONDS}s', true),"
        " set_config('idle_in_transaction_session_timeout', '60s', true),"
        " set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)",
    )
    begin_migration: Sequence[str] = (begin[0], "SELECT 1 FROM pg_advisory_xact_lock(hashtext('fanout_schema'))")
    lock, lock_or_skip = " FOR UPDATE", " FOR UPDATE SKIP LOCKED"
    least, greatest = "least", "greatest"
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    clustered = ""

    def __init__(self, address: str, role: Role) -> None:
        self._role = role
        try:
            from psycopg import Error
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            raise LedgerError("a PostgreSQL ledger needs the extra: pip install 'otel-fanout[postgres]'") from None
        self.errors: tuple[type[Exception], ...] = (Error, OSError)
        before_options = address.partition("?")[0]
        try:
            # libpq would take part of such a password for the host, and name it in its errors.
            if (
                before_options.count("@") > 1
                or "/" in before_options.rpartition("@")[0]
                or re.match(r"[^/@]*:[^/@]*\?[^=]*@", address)
            ):
                raise ValueError
            given = conninfo_to_dict("postgresql://" + address)
        except Exception:
            given = None
        if given is None:
            raise LedgerError("the PostgreSQL URL is not valid; check its options, and percent-encode its password")
        self._secrets = [str(value) for key, value in given.items() if "password" in key and value]
        self._options: dict[str, Any] = {
            "connect_timeout": 5,
            "tcp_user_timeout": 10_000,
            "keepalives_idle": 10,
            "application_name": "otel-fanout",
            **given,
        }
        port = f":{given['port']}" if "port" in given else ""
        self.label = printable(unquote(f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"))

    def connect(self, *, create: bool) -> Any:
        import psycopg

        self._patience = {"processor": PATIENCE, "receiver": _RECEIVER_PATIENCE}.get(self._role)
        connection = psycopg.connect(autocommit=True, **{**self._options, "client_encoding": "UTF8"})
        connection.pgconn.enter_pipeline_mode()
        return connection

    @contextmanager
    def patiently(self, connection: Any) -> Iterator[None]:
        usual, self._patience = self._patience, _MIGRATION_SECONDS
        yield
        self._patience = usual

    def insert_many(self, table: str, rows: Sequence[Sequence[object]], on_conflict: str) -> list[Statement]:
        statements: list[Statement] = []
        for first in range(0, len(rows), _ROWS_PER_INSERT):
            some = rows[first : first + _ROWS_PER_INSERT]
            lines = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            statements.append((f"INSERT INTO {table} VALUES {lines} {on_conflict}", [*chain.from_iterable(some)]))
        return statements

    def query(self, connection: Any, statements: Sequence[Statement]) -> list[Result]:
        # This uses libpq itself, as psycopg's `execute` cannot give up on a server that hangs.
        server = connection.pgconn
        for sql, values in statements:
            server.send_query_params(_numbered(sql), [None if each is None else str(each).encode() for each in values])
        server.pipeline_sync()
        results = []
        for _ in statements:
            results.append(_result_of(connection, self._receive(server)))
            self._receive(server)  # the end of this statement's results
        # The commit comes last, and can still fail.
        _result_of(connection, self._receive(server))
        return results

    def _receive(self, server: Any) -> Any:
        while (unsent := server.flush()) or server.is_busy():
            with _Selector() as selector:
                selector.register(server.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
                if not selector.select(self._patience):
                    raise TimeoutError(f"no answer within {self._patience:g} s")
            server.consume_input()
        return server.get_result()

    def commit(self, connection: Any, statements: Sequence[Statement], durable: bool) -> list[Result]:
        # A pipeline is one transaction.
        relax = [] if durable else [("SELECT set_config('synchronous_commit', 'off', true)", ())]
        return self.query(connection, [*statements, *relax])[: len(statements)]

    def insert(self, rows: Sequence[Row]) -> Statement:
        lines = ", ".join(["(?, ?, ?)"] * len(rows))
        values = [value for row in rows for value in row]
        return f"INSERT INTO fanout_facts (run, key, body) VALUES {lines} ON CONFLICT DO NOTHING", values

    def insert_then(self, row: Row, follow_up: Statement) -> list[Statement]:
        sql, values = self.insert([row])
        return [(f"WITH added AS ({sql} RETURNING 1) {follow_up[0]}", [*values, *follow_up[1]])]

    def since(self, run: str, cursor: Cursor) -> Statement:
        # The cursor is the last read's snapshot. New facts are from the transactions that were running then, and from
        # later ones. So a transaction that stays open, in whichever database, makes nothing be read twice.
        snapshot, facts = cursor or "1:1:", "SELECT key, body, NULL::text FROM fanout_facts WHERE run = ?"
        sql = (
            f"{facts} AND seq = ANY (ARRAY(SELECT pg_snapshot_xip(?)::text::bigint))"
            f" UNION ALL {facts} AND seq >= pg_snapshot_xmax(?)::text::bigint"
            " UNION ALL SELECT NULL, NULL, pg_current_snapshot()::text"
        )
        return sql, (run, snapshot, run, snapshot)

    def explain(self, error: Exception) -> str:
        message = " ".join(str(error).split())
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return printable(clip(message, 300))


_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


@lru_cache
def _numbered(sql: str) -> bytes:
    first, *rest = sql.split("?")
    return (first + "".join(map("${}{}".format, count(1), rest))).encode()


def _result_of(connection: Any, answer: Any) -> Result:
    from psycopg.adapt import Transformer

    if answer.error_message:
        raise OSError(answer.error_message.decode(errors="replace").partition("\n")[0])
    if not answer.ntuples:
        return Result([], answer.command_tuples or 0)
    loader = Transformer(connection)
    loader.set_pgresult(answer)
    return Result(loader.load_rows(0, answer.ntuples, tuple), 0)
