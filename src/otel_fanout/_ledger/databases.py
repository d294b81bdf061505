"""What differs between SQLite and PostgreSQL: connecting, and a few phrases of SQL."""

import os
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from .._core.text import clip, printable
from .base import LedgerError

Row = tuple[str, str | None, str]
"""A run's key, the fact's key (None for a step) and the fact as JSON."""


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
    rows_per_statement: int
    horizon: str
    """A `seq` of run `?` that every fact still to come will reach."""

    def connect(self, *, create: bool) -> Any: ...

    def insert(self, connection: Any, rows: Sequence[Row], durable: bool) -> int:
        """Add the rows whose key is new, and count them.."""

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
    rows_per_statement = 1
    horizon = "(SELECT coalesce(max(seq), 0) + 1 FROM fanout_facts WHERE run = ?)"
    _INSERT = f"INSERT INTO fanout_facts VALUES (?1, {horizon.replace('?', '?1')}, ?2, ?3) ON CONFLICT DO NOTHING"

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
        return int(connection.executemany(self._INSERT, rows).rowcount)

    def relax(self, connection: Any, durable: bool) -> None:
        if durable != self._durable:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable

    def explain(self, error: Exception) -> str:
        return printable(str(error))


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
    rows_per_statement = 64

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

        connection = psycopg.connect(autocommit=True, **self._options)
        self._cursor = connection.cursor()
        return connection

    def insert(self, connection: Any, rows: Sequence[Row], durable: bool) -> int:
        added = 0
        for first in range(0, len(rows), self.rows_per_statement):
            chunk = rows[first : first + self.rows_per_statement]
            statement = (
                f"INSERT INTO fanout_facts (run, key, body) VALUES {', '.join(['(%s, %s, %s)'] * len(chunk))}"
                f" ON CONFLICT DO NOTHING{'' if durable else _UNSYNCED}"
            )
            added += self._cursor.execute(statement, [value for row in chunk for value in row]).rowcount
        return added

    def relax(self, connection: Any, durable: bool) -> None:
        pass  # the insert says so itself, which saves a round trip

    def explain(self, error: Exception) -> str:
        message = " ".join(str(error).split())
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return printable(clip(message, 300))


_UNSYNCED = " RETURNING set_config('synchronous_commit', 'off', true)"
