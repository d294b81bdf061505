"""Parents and workers die at random points, PostgreSQL restarts, and tasks are delivered again."""

import multiprocessing
import os
import random
import time
from collections import Counter

import pytest
from opentelemetry import context, propagate

from otel_fanout import attest, branch
from otel_fanout._ledger.store import Store
from otel_fanout._model.history import History, run_key
from tests.ledger.processes import carrier
from tests.support import App, eventually, manifest

TRIALS = 100
# A task is a branch and an item. `batch` owes three different items, so one that counted twice would show.
TASKS = [("a", 0), ("b", 0), ("c", 0), ("batch", 1), ("batch", 2), ("batch", 3)]
MANIFEST = manifest("a", "b", "c", {"id": "batch", "authority": "each", "min_calls": 3}, deadline="1h")
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    ["tests.support", "tests.ledger.processes", "psycopg", "otel_fanout._ledger.writer", "pytest"]
)


def note(path, *words):
    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, " ".join(map(str, words)).encode() + b"\n")
    os.close(file)


def do(app, tasks, notes, outage):
    for id, item in tasks:
        with branch(id, attempt=f"{id}-{item}"):
            time.sleep(0.002)
            attest([id, item], verified=True)
            note(notes, "done", id, item)
        # Only while the ledger is down may end() return first.
        if not outage or app.processor.force_flush():
            note(notes, "acknowledged", id, item)


def parent(url, id, tasks, notes, outage, pipe):
    app = App(ledger=url)
    with app.fan_out(MANIFEST, id):
        pipe.send(carrier())
        pipe.recv()
        do(app, tasks, notes, outage)
        time.sleep(0.004)


def worker(url, tasks, notes, outage, pipe):
    app = App(ledger=url)
    pipe.send("ready")
    context.attach(propagate.extract(pipe.recv()))
    do(app, tasks, notes, outage)


def start(target, *arguments):
    ours, theirs = processes.Pipe()
    process = processes.Process(target=target, args=(*arguments, theirs), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def stored(url, id):
    store, history = Store(url), History()
    with store.session():
        steps = history.learn(store.read(run_key(id), 0)[0])
    store.close()
    return history, {step.attempt for step in steps if step.end is not None}


def noted(notes, word):
    return {(id, int(item)) for kind, id, item in map(str.split, notes.read_text().splitlines()) if kind == word}


@pytest.mark.parametrize("ledger", ["postgresql", "sqlite"])
def test_no_acknowledged_receipt_is_lost_none_counts_twice_and_no_run_is_falsely_complete(
    ledger, postgres, tmp_path, make_app
):
    url = postgres.new_database() if ledger == "postgresql" else f"sqlite:///{tmp_path}/ledger.db"
    app, seen = make_app(ledger=url), Counter()
    for trial in range(TRIALS):
        chance, id, notes = random.Random(trial), f"run-{trial}", tmp_path / f"{trial}.txt"
        notes.touch()
        tasks, outage = chance.sample(TASKS, len(TASKS)), ledger == "postgresql" and trial % 20 == 7
        started = [
            start(parent, url, id, tasks[:2], notes, outage),
            start(worker, url, tasks[2:4], notes, outage),
            start(worker, url, tasks[4:], notes, outage),
        ]
        headers, *_ = (pipe.recv() for _, pipe in started)
        for _, pipe in started:
            pipe.send(headers)
        if outage:
            postgres.stop()
        for process, _ in chance.sample(started, chance.randint(1, 3)):
            time.sleep(chance.uniform(0, 0.006))
            process.kill()
        if outage:
            postgres.start()
        for process, _ in started:
            process.join(60)
            seen["killed"] += process.exitcode == -9
            assert process.exitcode in (0, -9)

        history, receipts = stored(url, id)
        assert {f"{id}-{item}" for id, item in noted(notes, "acknowledged")} <= receipts
        assert receipts <= {f"{id}-{item}" for id, item in noted(notes, "done")}
        if final := history.report("final"):
            assert final.state != "complete" or noted(notes, "done") == set(TASKS)
            seen["finalized by the first parent"] += 1
            continue

        # The broker delivers again what was acknowledged too, and in every other trial loses one task.
        owed = sorted(set(TASKS) - noted(notes, "acknowledged"))
        again = owed[trial % 2 :] + [task for task in TASKS if task not in owed and chance.random() < 0.5]
        eventually(app.processor.force_flush)
        with app.fan_out(MANIFEST, id) as run:
            do(app, again, notes, False)
        whole = len(stored(url, id)[1]) == len(TASKS)
        assert run.verdict().state == ("complete" if whole else "false_complete")
        assert whole or noted(notes, "acknowledged") != set(TASKS)
        assert not whole or noted(notes, "done") == set(TASKS)
        seen[run.verdict().state.value] += 1
    print(ledger, dict(seen))
    assert seen["killed"] >= TRIALS
    assert min(seen["complete"], seen["false_complete"]) >= 10
