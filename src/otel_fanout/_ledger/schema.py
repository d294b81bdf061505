"""The ledger's tables, as the steps that lead from an empty database to the current schema.

A released step is never edited: a change is a new step. All times are Unix nanoseconds.
"""

from .databases import Database

SCHEMA_VERSION = 2


def migration(database: Database, version: int) -> list[str]:
    """Return the statements that bring a ledger from `version` up to date. An empty database has version 0."""
    steps = [_processor_tables(database), _verdict_tables(database) + _receiver_tables(database)]
    statements = [sql for step in steps[version:] for sql in step]
    return [*statements, f"UPDATE fanout_schema SET version = {SCHEMA_VERSION}"]


def _processor_tables(database: Database) -> list[str]:
    return [
        *database.facts_table,
        # Span records have no key, so one may be stored twice. It is then read once.
        "CREATE UNIQUE INDEX fanout_facts_once ON fanout_facts (run, key) WHERE key IS NOT NULL",
        "CREATE TABLE fanout_runs (run TEXT PRIMARY KEY, run_id TEXT NOT NULL, manifest TEXT NOT NULL,"
        " version BIGINT NOT NULL, stage INTEGER NOT NULL, state TEXT NOT NULL, reason TEXT NOT NULL,"
        " due_at BIGINT, updated_at BIGINT NOT NULL)",
        "CREATE INDEX fanout_runs_due ON fanout_runs (due_at) WHERE due_at IS NOT NULL",
        "CREATE INDEX fanout_runs_updated ON fanout_runs (updated_at)",
        "CREATE TABLE fanout_schema (version INTEGER NOT NULL)",
        "INSERT INTO fanout_schema VALUES (1)",
    ]


def _verdict_tables(database: Database) -> list[str]:
    """See verdicts.py for what the columns mean."""
    filters = ("status", "service", "manifest", "state", "agent")
    # Each of these indexes holds all five filters, so that a combination of them never has to visit the table.
    indexes = [
        f"CREATE INDEX fanout_verdicts_by_{first or 'time'} ON fanout_verdicts"
        f" ({', '.join(filter(None, [first, 'started_at', 'tiebreak', *(it for it in filters if it != first)]))})"
        for first in ("", "status", "service", "manifest")
    ]
    return [
        "ALTER TABLE fanout_runs ADD COLUMN copied INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX fanout_runs_to_copy ON fanout_runs (run) WHERE copied = 0",
        "CREATE TABLE fanout_verdicts (trace TEXT NOT NULL, span TEXT NOT NULL, started_at BIGINT NOT NULL,"
        " tiebreak BIGINT NOT NULL, updated_at BIGINT NOT NULL, status TEXT NOT NULL, state TEXT NOT NULL,"
        " service TEXT NOT NULL, manifest TEXT NOT NULL, agent TEXT NOT NULL, version TEXT NOT NULL, run TEXT,"
        " is_open INTEGER NOT NULL, by_processor INTEGER NOT NULL, faults TEXT NOT NULL, notes TEXT NOT NULL,"
        " ended_at BIGINT, body TEXT NOT NULL, PRIMARY KEY (trace, span))",
        *indexes,
        "CREATE INDEX fanout_verdicts_by_update ON fanout_verdicts (updated_at)",
        "CREATE INDEX fanout_verdicts_by_end ON fanout_verdicts (ended_at)",
        "CREATE INDEX fanout_verdicts_by_run ON fanout_verdicts (run) WHERE run IS NOT NULL",
        "CREATE INDEX fanout_verdicts_open ON fanout_verdicts (by_processor, manifest, version, state)"
        " WHERE is_open = 1",
        "CREATE TABLE fanout_faults (started_at BIGINT NOT NULL, tiebreak BIGINT NOT NULL, reason TEXT NOT NULL,"
        f" branch TEXT NOT NULL, PRIMARY KEY (reason, branch, started_at, tiebreak)){database.clustered}",
        "CREATE TABLE fanout_counts (width BIGINT NOT NULL, period BIGINT NOT NULL, service TEXT NOT NULL,"
        " manifest TEXT NOT NULL, agent TEXT NOT NULL, status TEXT NOT NULL, state TEXT NOT NULL,"
        " reason TEXT NOT NULL, branch TEXT NOT NULL, runs BIGINT NOT NULL, first_seen BIGINT NOT NULL,"
        " last_seen BIGINT NOT NULL,"
        f" PRIMARY KEY (width, period, service, manifest, agent, status, state, reason, branch)){database.clustered}",
    ]


def _receiver_tables(database: Database) -> list[str]:
    """Each table is explained in the module that is named like it, or in _receiver/trace_store.py."""
    return [
        "CREATE TABLE fanout_traces (trace TEXT PRIMARY KEY, due_at BIGINT NOT NULL, size BIGINT NOT NULL,"
        f" has_parent INTEGER NOT NULL, finished INTEGER NOT NULL){database.clustered}",
        "CREATE INDEX fanout_traces_due ON fanout_traces (due_at)",
        "CREATE TABLE fanout_spans (trace TEXT NOT NULL, received_at BIGINT NOT NULL, latest_start BIGINT NOT NULL,"
        " size BIGINT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX fanout_spans_by_trace ON fanout_spans (trace)",
        "CREATE TABLE fanout_ties (tie TEXT NOT NULL, trace TEXT NOT NULL,"
        f" PRIMARY KEY (tie, trace)){database.clustered}",
        "CREATE INDEX fanout_ties_by_trace ON fanout_ties (trace)",
        "CREATE TABLE fanout_lost_calls (rank INTEGER NOT NULL, started_at BIGINT NOT NULL,"
        " process TEXT NOT NULL, body TEXT NOT NULL, received_at BIGINT NOT NULL)",
        "CREATE INDEX fanout_lost_calls_by_start ON fanout_lost_calls (rank, started_at)",
        "CREATE INDEX fanout_lost_calls_by_age ON fanout_lost_calls (received_at)",
        "CREATE TABLE fanout_manifests (key TEXT PRIMARY KEY, seen_at BIGINT NOT NULL, body TEXT NOT NULL)",
        "CREATE TABLE fanout_outages (sender TEXT NOT NULL, minute BIGINT NOT NULL, opened_at BIGINT NOT NULL,"
        " closed_at BIGINT NOT NULL, cause TEXT NOT NULL, PRIMARY KEY (sender, minute))",
        f"CREATE TABLE fanout_outbox (id {database.serial_key}, kind TEXT NOT NULL, due_at BIGINT NOT NULL,"
        " created_at BIGINT NOT NULL, body TEXT NOT NULL)",
        "CREATE INDEX fanout_outbox_due ON fanout_outbox (kind, due_at, id)",
        "CREATE TABLE fanout_state (key TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ]
