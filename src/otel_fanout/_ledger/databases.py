"""What differs between SQLite and PostgreSQL: connecting, and a few phrases of SQL."""

import os
import re
import selectors
import sqlite3
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from .._model.text import clip, printable
from .base import LedgerError

Row = tuple[str, str | None, str]
"""A run's key, the fact's key (None for a step) and the fact as JSON."""


PATIENCE = 1.0
"""How long, in seconds, an insert waits for a server. An application's own thread may be the one that waits."""


class Database(Protocol):
    label: str
    """The URL without its secrets."""
    survives_fork: bool
    """Whether a connection may stay open while the process forks."""
    placeholder: str
    facts_table: Sequence[str]
    has_schema: str
    begin: str
    lock_schema: str
    now: str
    """The ledger's clock, in Unix nanoseconds."""
    clock_step: int
    horizon: str
    """A `seq` of run `?` that every fact still to come will reach."""

    def connect(self, *, create: bool) -> Any: ...

    def insert(self, connection: Any, rows: Sequence[Row], durable: bool) -> int:
        """Add the rows whose key is new, in one statement that gives up after `PATIENCE`, and count them."""

    def relax(self, connection: Any, durable: bool) -> None:
        """Say, outside a transaction, whether the next commits must reach the disk."""

    def explain(self, error: Exception) -> str: ...


def database_for(url: str) -> Database:
    scheme = url.partition("://")[0].lower()
    if scheme == "sqlite" and url[6:10] == ":///" and url[10:] not in ("", ":memory:"):
        return SQLite(url)
    if scheme in ("postgresql", "postgres"):
        return PostgreSQL(url)
    raise LedgerError(
        "the ledger URL is not understood; write sqlite:///relative/path, sqlite:////absolute/path or postgresql://..."
    )


class SQLite:
    # A child would inherit SQLite's record of locks that it does not hold.
    survives_fork = False
    placeholder = "?"
    facts_table: Sequence[str] = (
        "CREATE TABLE fanout_facts (run TEXT NOT NULL, seq INTEGER NOT NULL, key TEXT, body TEXT NOT NULL,"
        " PRIMARY KEY (run, seq)) WITHOUT ROWID",
    )
    has_schema = "SELECT count(*) FROM sqlite_master WHERE name = 'fanout_schema'"
    begin = "BEGIN IMMEDIATE"
    lock_schema = "SELECT 1"
    now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000000"
    clock_step = 2 * 10**6
    horizon = "(SELECT coalesce(max(seq), 0) + 1 FROM fanout_facts WHERE run = ?)"

    def __init__(self, url: str) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(url[10:])))
        self.label = printable(f"sqlite:///{self._path}")
        self._durable = True
        if not self._path.parent.is_dir():
            raise LedgerError(
                f"{self.label}: the folder does not exist; create it (an absolute path takes four slashes: sqlite:////)"
            )

    def connect(self, *, create: bool) -> Any:
        # A short wait for locks: the caller retries, and can give way to a fork in between.
        address = f"{self._path.as_uri()}?mode={'rwc' if create else 'rw'}"
        connection = sqlite3.connect(
            address, timeout=0.1 if create else 5, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            if create:
                connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")
        except sqlite3.Error:
            connection.close()
            raise
        self._durable = True
        return connection

    def insert(self, connection: Any, rows: Sequence[Row], durable: bool) -> int:
        values: list[str | None] = []
        for row in rows:
            values += row[0], *row
        count: int = connection.execute(_sqlite_insert(len(rows)), values).rowcount
        return count

    def relax(self, connection: Any, durable: bool) -> None:
        if durable != self._durable:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable

    def explain(self, error: Exception) -> str:
        return printable(str(error))


@cache
def _sqlite_insert(count: int) -> str:
    last = "(SELECT coalesce(max(seq), 0) FROM fanout_facts WHERE run = ?)"
    rows = [f"(?, {last} + {number}, ?, ?)" for number in range(1, count + 1)]
    return f"INSERT INTO fanout_facts VALUES {', '.join(rows)} ON CONFLICT DO NOTHING"


class PostgreSQL:
    survives_fork = True
    placeholder = "%s"
    # Sequence numbers can commit out of order, and a reader would skip the late ones. Transaction ids have a horizon.
    facts_table: Sequence[str] = (
        "CREATE TABLE fanout_facts (run TEXT NOT NULL,"
        " seq BIGINT NOT NULL DEFAULT pg_current_xact_id()::text::bigint, key TEXT, body TEXT NOT NULL)",
        "CREATE INDEX fanout_facts_by_run ON fanout_facts (run, seq)",
    )
    has_schema = "SELECT count(*) FROM pg_tables WHERE tablename = 'fanout_schema' AND schemaname = current_schema()"
    begin = "BEGIN"
    lock_schema = "SELECT pg_advisory_xact_lock(hashtext('fanout_schema'))"
    now = "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000"
    clock_step = 10**6
    horizon = "(SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint WHERE ?::text IS NOT NULL)"

    def __init__(self, url: str) -> None:
        try:
            from psycopg.conninfo import conninfo_to_dict
        except ImportError:
            raise LedgerError("a PostgreSQL ledger needs the extra: pip install 'otel-fanout[postgres]'") from None
        address = url.partition("://")[2].partition("?")[0]
        try:
            # libpq would take part of such a password for the host, and name it in its errors.
            if (
                address.count("@") > 1
                or "/" in address.rpartition("@")[0]
                or re.match(r"[^/@]*:[^/@]*\?[^=]*@", url[11:])
            ):
                raise ValueError
            given = conninfo_to_dict("postgresql://" + url.partition("://")[2])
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

        self._prepared: set[bytes] = set()
        return psycopg.connect(autocommit=True, **{**self._options, "client_encoding": "UTF8"})

    def insert(self, connection: Any, rows: Sequence[Row], durable: bool) -> int:
        # Through libpq itself, as psycopg's `execute` cannot give up on a server that hangs.
        server, name = connection.pgconn, b"fanout_%d_%d" % (len(rows), durable)
        give_up = time.monotonic() + PATIENCE
        if name not in self._prepared:
            values = ", ".join(f"(${3 * n + 1}, ${3 * n + 2}, ${3 * n + 3})" for n in range(len(rows)))
            statement = f"INSERT INTO fanout_facts (run, key, body) VALUES {values} ON CONFLICT DO NOTHING"
            server.send_prepare(name, (statement if durable else statement + _UNSYNCED).encode())
            _answer(server, give_up)
            self._prepared.add(name)
        server.send_query_prepared(name, [value and value.encode() for row in rows for value in row])
        return _answer(server, give_up)

    def relax(self, connection: Any, durable: bool) -> None:
        pass  # the insert says so itself, which saves a round trip

    def explain(self, error: Exception) -> str:
        message = " ".join(str(error).split())
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return printable(clip(message, 300))


_UNSYNCED = " RETURNING set_config('synchronous_commit', 'off', true)"


def _answer(server: Any, give_up: float) -> int:
    """Wait for what was sent to be done, and return the number of rows."""
    count = 0
    while True:
        while (unsent := server.flush()) or server.is_busy():
            with _Selector() as selector:
                selector.register(server.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
                if not selector.select(give_up - time.monotonic()):
                    raise TimeoutError(f"no answer within {PATIENCE:g} s")
            server.consume_input()
        if (result := server.get_result()) is None:
            return count
        if result.error_message:
            raise OSError(result.error_message.decode(errors="replace").partition("\n")[0])
        count = result.command_tuples or 0


_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
