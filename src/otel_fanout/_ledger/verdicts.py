"""The stored verdicts, which the page, `/api/runs` and the commands read.

`fanout_verdicts` has a row for each run. Its `body` is the whole `JudgedRun` as JSON, so a field that is added to that
struct or its parts needs a default. Runs are ordered by `started_at` and then by `tiebreak`.

`fanout_faults` finds runs by a reason, a branch or both. `fanout_counts` holds the number of runs for each minute and
each hour, so that figures over a million runs read only a few rows. In both, `ANY` stands for every reason or branch.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from .._model.faults import faults_of
from .._model.history import run_key
from .._model.text import SECOND, clip, printable, split_label, to_json
from .._runs.replay import JudgedRun
from .connection import Connection, Transaction

MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
ANY = "\t"
"""No label can be equal to it, since labels are printable."""
FOREVER = 2**63 - 1
_FAULTS_PER_RUN = 1000
_MOST_CHANGES_READ = 20_000
_PAGE_BYTES = 16 * 2**20
_BODY_IF_SMALL = "CASE WHEN length(body) < 100000 THEN body END"
_decode_run = msgspec.json.Decoder(JudgedRun).decode
_decode_faults = msgspec.json.Decoder(list[tuple[str, str]]).decode


class RunFilter(msgspec.Struct, frozen=True, kw_only=True):
    """A run must meet every condition. Where a condition has several values, it must have one of them."""

    since: int = 0
    until: int = FOREVER
    """The run started at or after `since`, and before `until`."""
    status: tuple[str, ...] = ()
    state: tuple[str, ...] = ()
    service: str | None = None
    manifest: str | None = None
    """A name, or `name@version`."""
    agent: str | None = None
    reason: str | None = None
    branch: str | None = None
    """The run has a fault with this reason, in this branch."""
    trace_id: int | None = None


class Position(NamedTuple):
    """A run's place in the listing. Its text is the cursor of the next page."""

    started_at: int
    tiebreak: int

    def __str__(self) -> str:
        return f"{self.started_at}-{self.tiebreak}"

    @classmethod
    def parse(cls, text: str) -> "Position":
        """Raises ValueError."""
        started_at, tiebreak = map(int, text.split("-"))
        if max(started_at, tiebreak) > FOREVER:
            raise ValueError(text)
        return cls(started_at, tiebreak)


class Page(NamedTuple):
    runs: list[JudgedRun]
    next: Position | None


class Fault(NamedTuple):
    service: str
    manifest: str
    agent: str
    status: str
    reason: str
    branch: str
    runs: int
    first_seen: int
    last_seen: int


class StoredVerdict(NamedTuple):
    run: JudgedRun
    notes: str = ""
    """What the receiver remembers of the run besides its verdict."""
    is_open: bool = False
    """Whether the run may still go on. It is then not pruned."""
    by_processor: bool = False
    updated_at: int | None = None
    """When it last changed, if that was not just now."""


class _Summary(NamedTuple):
    """The columns of a verdict from which its faults and counts are derived."""

    trace: str
    span: str
    started_at: int
    tiebreak: int
    status: str
    state: str
    service: str
    manifest: str
    agent: str
    faults: str


_SUMMARY = ", ".join(_Summary._fields)
_NOT_IN_RUNS = "NOT EXISTS (SELECT 1 FROM fanout_runs r WHERE r.run = v.run AND v.by_processor = 1)"
_COUNT_KEY = "width, period, service, manifest, agent, status, state, reason, branch"


@lru_cache(maxsize=4096)
def _label(text: str) -> str:
    return clip(printable(text), 120)


def label(text: str | None) -> str:
    """Return the text as a column holds it: without the NUL that PostgreSQL refuses, and short enough for an index."""
    return _label(text[:200]) if text else ""


def trace_key(trace_id: int | None) -> str:
    return f"{trace_id or 0:032x}"


def _span_key(span_id: int | None) -> str:
    return f"{span_id or 0:016x}"


class VerdictStore:
    """Reads the verdicts. Every method raises LedgerError if the database does not answer."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def get(self, trace_id: int, span_id: int) -> JudgedRun | None:
        body = self._body(trace_key(trace_id), _span_key(span_id))
        return _decode_run(body) if body else None

    def _body(self, trace: str, span: str) -> str:
        rows = self.connection.select("SELECT body FROM fanout_verdicts WHERE trace = ? AND span = ?", trace, span)
        return str(rows[0][0]) if rows else ""

    def find(self, run_id: str) -> JudgedRun | None:
        """Return the latest run with this run id."""
        sql = "SELECT body FROM fanout_verdicts WHERE run = ? ORDER BY updated_at DESC LIMIT 1"
        rows = self.connection.select(sql, run_key(run_id))
        return _decode_run(rows[0][0]) if rows else None

    def latest(self, wanted: RunFilter, limit: int) -> list[tuple[int, JudgedRun]]:
        """Return the runs that changed last, each with the time of that. Runs in `fanout_runs` are left out."""
        where, values = _where(_conditions(wanted, versions=True) | {_NOT_IN_RUNS: ()})
        sql = f"SELECT updated_at, body FROM fanout_verdicts v {where} ORDER BY updated_at DESC LIMIT ?"
        return [(updated_at, _decode_run(body)) for updated_at, body in self.connection.select(sql, *values, limit)]

    def count_old(self, before: int) -> int:
        """Return how many verdicts `prune_verdicts` would delete. Runs in `fanout_runs` are left out."""
        sql = f"SELECT count(*) FROM fanout_verdicts v WHERE updated_at < ? AND is_open = 0 AND {_NOT_IN_RUNS}"
        return int(self.connection.select(sql, before)[0][0])

    def open_runs(self) -> list[tuple[str, str, int]]:
        """Return each manifest and state of the suspended runs that no processor judged, with their number."""
        return self.connection.select(
            "SELECT manifest || '@' || version, state, count(*) FROM fanout_verdicts"
            " WHERE is_open = 1 AND by_processor = 0 GROUP BY manifest, version, state"
        )

    def page(self, wanted: RunFilter, limit: int, after: Position | None = None) -> Page:
        """Return the runs that started last, or those that follow `after`. Very large runs make a page shorter."""
        runs: list[JudgedRun] = []
        size = 0
        while True:
            # The steps are small and leave out large verdicts, so that those are never all in memory.
            step = min(limit - len(runs), 100)
            rows = self._rows(f"v.started_at, v.tiebreak, trace, span, {_BODY_IF_SMALL}", wanted, step + 1, after)
            for started_at, tiebreak, trace, span, body in rows:
                if len(runs) == limit or size > _PAGE_BYTES:
                    return Page(runs, after)
                if body := body or self._body(trace, span):
                    runs.append(_decode_run(body))
                size, after = size + len(body), Position(started_at, tiebreak)
            if len(rows) <= step:
                return Page(runs, None)

    def _rows(self, columns: str, wanted: RunFilter, limit: int, after: Position | None) -> list[Any]:
        conditions = _conditions(wanted, versions=True)
        tables, order = "fanout_verdicts v", "v"
        if wanted.reason is not None or wanted.branch is not None:
            # CROSS JOIN makes SQLite start from the faults. Without the sum, it would apply their range of time to the
            # verdicts too, and read all of that range again for each fault.
            tables, order = "fanout_faults f CROSS JOIN fanout_verdicts v", "f"
            conditions["v.started_at = f.started_at + 0 AND v.tiebreak = f.tiebreak"] = ()
            conditions["reason = ? AND branch = ?"] = _fault_key(wanted)
        if wanted.trace_id is None:
            sort = f"{order}.started_at DESC, {order}.tiebreak DESC"
            until = min(wanted.until, after.started_at + 1, FOREVER) if after else wanted.until
            conditions[f"{order}.started_at >= ? AND {order}.started_at < ?"] = wanted.since, until
        else:
            # The sums keep the planner from going through an index by time.
            sort = "v.started_at + 0 DESC, v.tiebreak DESC"
            conditions["trace = ?"] = (trace_key(wanted.trace_id),)
            conditions["v.started_at + 0 >= ? AND v.started_at + 0 < ?"] = wanted.since, wanted.until
        if after:
            conditions["(v.started_at + 0, v.tiebreak) < (?, ?)"] = after
        where, values = _where(conditions)
        return self.connection.select(f"SELECT {columns} FROM {tables} {where} ORDER BY {sort} LIMIT ?", *values, limit)

    def extent(self) -> tuple[int, int] | None:
        """Return the starts of the first and the last run, or None if there is no run."""
        sql = "SELECT (SELECT min(started_at) FROM fanout_verdicts), (SELECT max(started_at) FROM fanout_verdicts)"
        first, last = self.connection.select(sql)[0]
        return None if first is None else (first, last)

    def latest_change(self) -> int:
        return int(self.connection.select("SELECT max(updated_at) FROM fanout_verdicts")[0][0] or 0)

    def count_changes(self, wanted: RunFilter, since: int, limit: int) -> int:
        """Return how many of the wanted runs were stored or corrected after this time, up to the limit."""
        conditions = _conditions(wanted, versions=True) | {
            "started_at >= ? AND started_at < ?": (wanted.since, wanted.until)
        }
        if wanted.reason is not None or wanted.branch is not None:
            has_fault = "f.started_at = v.started_at AND f.tiebreak = v.tiebreak AND reason = ? AND branch = ?"
            conditions[f"EXISTS (SELECT 1 FROM fanout_faults f WHERE {has_fault})"] = _fault_key(wanted)
        where, values = _where(conditions)
        # The inner limit keeps the planner to the index of changes, and bounds the work for a page that is very old.
        changed = (
            "SELECT started_at, tiebreak, status, state, service, manifest, version, agent FROM fanout_verdicts"
            f" WHERE updated_at > ? ORDER BY updated_at DESC LIMIT {_MOST_CHANGES_READ}"
        )
        sql = f"SELECT count(*) FROM (SELECT 1 FROM ({changed}) AS v {where} LIMIT ?) AS found"
        return int(self.connection.select(sql, since, *values, limit)[0][0])

    def subjects(self, limit: int) -> list[tuple[str, str, str]]:
        """Return each combination of service, manifest and agent that has runs."""
        rows, values = _count_rows(RunFilter(), {"reason = ? AND branch = ?": (ANY, ANY)}, by_hour=True)
        return self.connection.select(f"SELECT DISTINCT service, manifest, agent FROM {rows} LIMIT ?", *values, limit)

    def counts(self, wanted: RunFilter, step: int) -> list[tuple[int, str, int]]:
        """Return the start of each period, a status and its number of runs. `step` is a whole number of minutes.

        Like `faults`, it widens the range to whole minutes, and ignores `trace_id` and a manifest's version.
        """
        conditions = _conditions(wanted) | {"reason = ? AND branch = ?": _fault_key(wanted)}
        rows, values = _count_rows(wanted, conditions, by_hour=step % HOUR == 0)
        sql = f"SELECT period - period % ?, status, CAST(sum(runs) AS BIGINT) FROM {rows} GROUP BY 1, 2 ORDER BY 1, 2"
        return self.connection.select(sql, step, *values)

    def faults(self, wanted: RunFilter, limit: int) -> list[Fault]:
        """Return the commonest faults, each with the first and last start of its runs within the range."""
        conditions = _conditions(wanted)
        for column, value in zip(("reason", "branch"), _fault_key(wanted), strict=True):
            conditions[f"{column} {'<>' if value == ANY else '='} ?"] = (value,)
        rows, values = _count_rows(wanted, conditions, by_hour=True)
        sql = (
            "SELECT service, manifest, agent, status, reason, branch, CAST(sum(runs) AS BIGINT), min(first_seen),"
            f" max(last_seen) FROM {rows} GROUP BY 1, 2, 3, 4, 5, 6 ORDER BY 7 DESC, 8 LIMIT ?"
        )
        return [Fault(*row) for row in self.connection.select(sql, *values, limit)]


_Conditions = dict[str, Sequence[object]]
"""Pieces of SQL that must all hold, each with its values."""


def _conditions(wanted: RunFilter, *, versions: bool = False) -> _Conditions:
    conditions: _Conditions = {}
    for column, values in (("status", wanted.status), ("state", wanted.state)):
        if values:
            conditions[f"{column} IN ({', '.join('?' * len(values))})"] = [*map(label, values)]
    name, version = split_label(wanted.manifest) if wanted.manifest else (wanted.manifest, "")
    for column, value in (("service", wanted.service), ("manifest", name), ("agent", wanted.agent)):
        if value is not None:
            conditions[f"{column} = ?"] = (label(value),)
    if version and versions:
        conditions["version = ?"] = (version,)
    return conditions


def _where(conditions: _Conditions) -> tuple[str, list[object]]:
    return f"WHERE {' AND '.join(conditions)}", [value for values in conditions.values() for value in values]


def _fault_key(wanted: RunFilter) -> tuple[str, str]:
    reason, branch = (ANY if each is None else label(each) for each in (wanted.reason, wanted.branch))
    return reason, branch


def _count_rows(wanted: RunFilter, conditions: _Conditions, *, by_hour: bool) -> tuple[str, list[object]]:
    """Return a subquery for the counts of the range: those of its whole hours, and of the minutes at either end."""
    since, until = wanted.since - wanted.since % MINUTE, wanted.until
    first_hour, last_hour = since + -since % HOUR, until - until % HOUR
    ranges = [(MINUTE, since, until)]
    if by_hour and first_hour < last_hour:
        ranges = [(MINUTE, since, first_hour), (HOUR, first_hour, last_hour), (MINUTE, last_hour, until)]
    parts = [_where(conditions | {"width = ? AND period >= ? AND period < ? AND runs > 0": each}) for each in ranges]
    union = " UNION ALL ".join(f"SELECT * FROM fanout_counts {where}" for where, _ in parts)
    return f"({union}) AS counts", [value for _, values in parts for value in values]


def verdicts_of(transaction: Transaction, traces: Iterable[int], updated_since: int = 0) -> list[StoredVerdict]:
    return _stored(transaction, "trace", map(trace_key, traces), updated_since)


def verdicts_by_run_key(transaction: Transaction, keys: Iterable[str]) -> list[StoredVerdict]:
    return _stored(transaction, "run", keys)


def _stored(transaction: Transaction, column: str, keys: Iterable[str], since: int = 0) -> list[StoredVerdict]:
    columns = "body, notes, is_open, by_processor"
    sql = f"SELECT {columns} FROM fanout_verdicts WHERE updated_at + 0 >= ? AND {column} IN (...)"
    rows = transaction.select_in(sql, keys, since)
    return [StoredVerdict(_decode_run(row[0]), row[1], *map(bool, row[2:])) for row in rows]


def replace_verdicts(transaction: Transaction, old: Iterable[JudgedRun], new: Sequence[StoredVerdict]) -> None:
    """Delete the verdicts of the `old` runs, if they are still there, and add the `new` ones."""
    keys = {(trace_key(run.trace_id), _span_key(run.span_id)) for run in old}
    sql = f"SELECT {_SUMMARY} FROM fanout_verdicts WHERE trace IN (...){transaction.database.lock}"
    rows = transaction.select_in(sql, sorted({trace for trace, _ in keys}))
    removed = [_Summary(*row) for row in rows if tuple(row[:2]) in keys]
    added = [_summary_of(each.run) for each in new]
    _delete(transaction, removed)
    transaction.insert(
        f"fanout_verdicts ({_SUMMARY}, updated_at, version, run, is_open, by_processor, notes, ended_at, body)",
        [
            (*summary, each.updated_at or transaction.now, *_details_of(each))
            for summary, each in zip(added, new, strict=True)
        ],
    )
    transaction.insert("fanout_faults", _fault_rows(added), "ON CONFLICT DO NOTHING")
    _update_counts(transaction, removed, added)


def prune_verdicts(transaction: Transaction, before: int, limit: int = 500) -> int:
    """Delete some of the verdicts that last changed before this time, and return how many."""
    old = f"SELECT {_SUMMARY} FROM fanout_verdicts WHERE updated_at < ? AND is_open = 0 ORDER BY updated_at LIMIT ?"
    removed = [_Summary(*row) for row in transaction.select(old + transaction.database.lock_or_skip, before, limit)]
    _delete(transaction, removed)
    _update_counts(transaction, removed, [])
    return len(removed)


def _summary_of(run: JudgedRun) -> _Summary:
    verdict, trace, span = run.verdict, run.trace_id or 0, run.span_id or 0
    faults = [(label(reason), label(branch)) for reason, branch in faults_of(verdict)[:_FAULTS_PER_RUN]]
    return _Summary(
        trace_key(trace),
        _span_key(span),
        _in_range(run.started_at),
        # The factor keeps ids that count up from cancelling each other out.
        ((trace >> 64) + trace * 0x9E3779B97F4A7C15 + span) & FOREVER,
        verdict.status,
        verdict.state.value,
        label(run.service),
        label(split_label(verdict.manifest or "")[0]),
        label(run.agent),
        to_json(faults).decode() if faults else "",
    )


def _in_range(time: int) -> int:
    return min(max(time, 0), FOREVER - 1)


def _details_of(stored: StoredVerdict) -> tuple[object, ...]:
    verdict = stored.run.verdict
    key = run_key(verdict.run_id) if verdict.run_id else None
    version, body = split_label(verdict.manifest or "")[1], to_json(stored.run).decode()
    return version, key, int(stored.is_open), int(stored.by_processor), stored.notes, _in_range(verdict.judged_at), body


def _fault_keys(summary: _Summary) -> set[tuple[str, str]]:
    faults = _decode_faults(summary.faults) if summary.faults else ()
    return {key for reason, branch in faults for key in ((reason, branch), (reason, ANY), (ANY, branch))}


def _fault_rows(summaries: Iterable[_Summary]) -> list[tuple[int, int, str, str]]:
    return [(each.started_at, each.tiebreak, *key) for each in summaries if each.faults for key in _fault_keys(each)]


def _delete(transaction: Transaction, summaries: Sequence[_Summary]) -> None:
    for each in summaries:
        transaction.execute("DELETE FROM fanout_verdicts WHERE trace = ? AND span = ?", each.trace, each.span)
    for row in _fault_rows(summaries):
        transaction.execute(
            "DELETE FROM fanout_faults WHERE started_at = ? AND tiebreak = ? AND reason = ? AND branch = ?", *row
        )


def _update_counts(transaction: Transaction, removed: Iterable[_Summary], added: Iterable[_Summary]) -> None:
    changes: dict[tuple[Any, ...], tuple[int, int, int]] = {}
    for sign, summaries in ((-1, removed), (1, added)):
        for key, starts in _starts_by_count(summaries):
            runs, first, last = changes.get(key, (0, FOREVER, 0))
            changes[key] = runs + sign * len(starts), min(first, *starts), max(last, *starts)
    least, greatest = transaction.database.least, transaction.database.greatest
    # All processes lock the rows in one order, so that none can wait for another in a circle.
    transaction.insert(
        "fanout_counts",
        [(*key, *change) for key, change in sorted(changes.items()) if change[0]],
        f"ON CONFLICT ({_COUNT_KEY}) DO UPDATE SET runs = fanout_counts.runs + excluded.runs,"
        f" first_seen = {least}(fanout_counts.first_seen, excluded.first_seen),"
        f" last_seen = {greatest}(fanout_counts.last_seen, excluded.last_seen)",
    )
    for key in (key for key, change in changes.items() if change[0] < 0):
        transaction.execute(f"DELETE FROM fanout_counts WHERE ({_COUNT_KEY}) = (?{', ?' * 8}) AND runs <= 0", *key)


def _starts_by_count(summaries: Iterable[_Summary]) -> Iterator[tuple[tuple[Any, ...], list[int]]]:
    """Yield the keys of counts, each with the starts of some runs that it counts. A key may come several times."""
    alike: dict[tuple[object, ...], list[_Summary]] = {}
    for each in summaries:
        alike.setdefault((each.started_at // MINUTE, *each[4:]), []).append(each)
    for group in alike.values():
        one, starts = group[0], [each.started_at for each in group]
        labels = one.service, one.manifest, one.agent, one.status, one.state
        for fault in ((ANY, ANY), *_fault_keys(one)):
            for width in (MINUTE, HOUR):
                yield (width, one.started_at - one.started_at % width, *labels, *fault), starts
