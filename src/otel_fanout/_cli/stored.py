"""The commands that operate a ledger: runs, show and prune. They cover the runs of processors and of receivers."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import pairwise
from typing import NamedTuple

import msgspec

from .._judge.states import UNSEEN
from .._ledger.base import ENVIRONMENT_VARIABLE, FINAL, LedgerError, RunRow
from .._ledger.opening import DEFAULT_LEDGER, is_memory, ledger_url
from .._ledger.processor_runs import close_copies, judge_facts
from .._ledger.store import DamagedFactError, Store
from .._ledger.verdicts import RunFilter, VerdictStore, prune_verdicts
from .._model.history import History, changes_between, run_key
from .._model.schema import nanos_of
from .._model.text import clip, listing, plural, printable, quote, show_time, split_label
from .._model.verdict import State, Status, Verdict
from .._reports import terminal
from .._reports.formats import write
from .._reports.plain import run_lines
from .._reports.report import Report
from .._runs.replay import JudgedRun
from .check import EXIT_CODES


class _Row(NamedTuple):
    run_id: str
    """What `show` takes."""
    manifest: str
    version: int | None
    state: str
    reason: str
    updated: int


def _open(arguments: Namespace) -> closing[Store]:
    url = ledger_url(arguments.ledger)
    if not url and os.path.exists(DEFAULT_LEDGER.removeprefix("sqlite:///")):
        url = DEFAULT_LEDGER
    if is_memory(url):
        raise LedgerError(f"name a durable ledger with --ledger or {ENVIRONMENT_VARIABLE}")
    store = Store(url, "command")
    store.set_clock()
    return closing(store)


def runs(arguments: Namespace) -> int:
    states, limit = tuple(arguments.state or ()), max(arguments.limit, 0)
    with _open(arguments) as store, store.session():
        rows = [_row_of_listing(store, each) for each in store.listings(states, arguments.manifest, limit + 1)]
        received = VerdictStore(store).latest(RunFilter(state=states, manifest=arguments.manifest), limit + 1)
    rows += [_row_of_run(run, updated) for updated, run in received]
    rows = sorted((row for row in rows if not states or row.state in states), key=lambda row: -row.updated)
    if arguments.format == "json":
        print(json.dumps([row._asdict() | {"updated": show_time(row.updated)} for row in rows[:limit]]))
    elif rows:
        _show_table(rows[:limit], has_more=len(rows) > limit)
    else:
        terminal.show([[("no runs", "")]])
    return 0


def _row_of_listing(store: Store, run: RunRow) -> _Row:
    row = _Row(run.run_id, run.manifest, run.version, run.state, run.reason, run.updated_at)
    # A worker may have died between storing a late fact and recording the correction.
    with suppress(DamagedFactError):
        verdict = _judged(store, run.run_id)[1] if run.stage == FINAL else None
        if verdict is not None and verdict.corrected:
            return row._replace(state=verdict.state.value, reason=verdict.reason)
    return row


def _row_of_run(run: JudgedRun, updated: int) -> _Row:
    verdict = run.verdict
    name, version = split_label(verdict.manifest or "")
    id = verdict.run_id or f"{run.trace_id:032x}/{run.span_id:016x}"
    return _Row(id, name, int(version) if version else None, verdict.state.value, verdict.reason, updated)


def _show_table(rows: list[_Row], *, has_more: bool) -> None:
    table = [("UPDATED", "STATE", "REASON", "MANIFEST", "RUN")]
    for row in rows:
        manifest = f"{row.manifest}@{row.version}" if row.manifest else "-"
        table.append((show_time(row.updated), row.state, row.reason, manifest, row.run_id))
    widths = [min(max(map(len, column)), 40) for column in zip(*table, strict=True)]
    lines = []
    for number, cells in enumerate(table):
        styles = ["dim", terminal.STYLES[_status_of(*cells[1:3])], "", "", ""] if number else ["bold"] * 5
        columns = zip(cells, widths, styles, strict=True)
        lines.append([(f"{printable(cell):{width}}  ", style) for cell, width, style in columns])
    if has_more:
        lines.append([("there are more; raise --limit", "dim")])
    terminal.show(lines)


def _status_of(state: str, reason: str) -> Status:
    """A row does not tell whether a run that could not be seen also failed. It only decides a colour."""
    return "inconclusive" if reason in UNSEEN else State(state).status


def show(arguments: Namespace) -> int:
    with _open(arguments) as store, store.session():
        history, verdict = _judged(store, arguments.run_id)
        if verdict is None:
            found = _received(VerdictStore(store), arguments.run_id)
        else:
            found = [JudgedRun(None, None, verdict, started_at=verdict.frozen_at)]
    if not found:
        raise LedgerError(f"the ledger has no run {quote(arguments.run_id)}; `otel-fanout runs` lists them")
    report = Report(found)
    if arguments.format == "text":
        lines = [line for run in found for line in (*run_lines(run, arguments.all, attempts=True), [])]
        terminal.show([*lines, *([(line, "")] for line in _record(history))] if history.manifests else lines[:-1])
    else:
        write(report, arguments.format, arguments.all)
    return EXIT_CODES[report.status]


def _judged(store: Store, run_id: str) -> tuple[History, Verdict | None]:
    return judge_facts(store.read(run_key(run_id), 0)[0], store.now())


def _received(verdicts: VerdictStore, name: str) -> list[JudgedRun]:
    """Return the run with this run id, the run at TRACE_ID/SPAN_ID, or the runs of the trace with this id."""
    run = verdicts.find(name)
    if run is None and (ids := re.fullmatch("([0-9a-f]{32})(?:/([0-9a-f]{16}))?", name.lower())):
        if not ids[2]:
            return verdicts.page(RunFilter(trace_id=int(ids[1], 16)), 1000).runs
        run = verdicts.get(int(ids[1], 16), int(ids[2], 16))
    return [run] if run else []


def _record(history: History) -> Iterator[str]:
    manifests = history.manifests
    entries = [(history.first.at, f"frozen as {manifests[0].label}")]
    for old, new in pairwise(manifests):
        assert new.revision is not None
        changes = changes_between(old, new)
        parts = [f"{verb} {listing(names)}" for verb, names in msgspec.structs.asdict(changes).items() if names]
        approval = f"approved by {quote(new.revision.approved_by)}: {clip(new.revision.reason, 200)}"
        entries.append(
            (history.freezes[new.version].at, "; ".join([f"revised to version {new.version}, {approval}", *parts]))
        )
    for report in history.reports.values():
        verdict = "" if report.occasion == "resumed" else f": {report.state} ({report.reason})"
        entries.append((report.at, f"{report.occasion}{verdict}"))
    return (f"{show_time(at)}  {printable(text)}" for at, text in sorted(entries))


def prune(arguments: Namespace) -> int:
    age = nanos_of("--older-than", arguments.older_than, 0)
    with _open(arguments) as store, store.session():
        before = max(store.now() - age, 0)
        count = VerdictStore(store).count_old(before)
        if not arguments.dry_run:
            _prune_verdicts(store, before)
        count += store.prune(before, dry_run=arguments.dry_run)
    print(f"{'would delete' if arguments.dry_run else 'deleted'} {plural(count, 'run')}")
    return 0


def _prune_verdicts(store: Store, before: int) -> None:
    with store.transaction() as transaction:
        close_copies(transaction)
    deleted = True
    while deleted:
        with store.transaction() as transaction:
            deleted = prune_verdicts(transaction, before) > 0
