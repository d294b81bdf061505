"""Runs that release 0.1.0 began, and later versions must take up. It uses only the names of that release.

With that release installed, `python -m tests.ledger.released` wrote tests/data/released/: its ledgers and its trace
file after `begin`, and what it said of them, also after `resume`. Never write those files with a later version.
"""

import io
import json
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, redirect_stdout, suppress
from importlib.metadata import entry_points
from pathlib import Path

from opentelemetry import context, propagate
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out, merged, verify

DATA = Path(__file__).parents[1] / "data" / "released"
APPROVAL = {"reason": "not needed", "approved_by": "release-team"}


class Process:
    def __init__(self, url, *processors):
        self.url, self.processors, self.provider = url, processors, TracerProvider(shutdown_on_exit=False)
        for processor in (*processors, FanoutProcessor(ledger=url)):
            self.provider.add_span_processor(processor)
        self.span = self.provider.get_tracer("app").start_as_current_span

    def tool(self, name):
        return self.span(
            f"execute_tool {name}", attributes={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
        )


def call(id, result="ok", verified=True, attempt=None):
    with branch(id, attempt):
        attest([id, result], verified=verified)


def raises(process, run):
    with suppress(OSError), branch("a"):
        raise OSError("no route")


def wrapped(process, run):
    with process.tool("a"), process.span("between"), branch("a"), process.span("query"):
        attest("rows", verified=True)


def checked_later(passed):
    def body(process, run):
        call("a", verified=None)
        verify("a", passed, ["a", "ok"])

    return body


def plain_tool(process, run):
    with process.tool("a"):
        pass


def in_a_worker(process, run):
    propagate.inject(headers := {})
    worker = Process(process.url, *process.processors)
    with worker.span("task", context=propagate.extract(headers, context.Context())):
        call("a")
    worker.provider.force_flush()


def inner_run_fails(process, run):
    with branch("a"):
        attest("ok", verified=True)
        with fan_out(Manifest(name="inner", deadline="25000d", required=["x"]), f"{run.id}/inner"):
            pass


def revises(process, run):
    run.revise(Manifest(name="job", deadline="25000d", required=["b"], version=2, revision=APPROVAL))


def merges(*ids):
    return lambda *_: (call("a"), call("b"), merged([[id, "ok"] for id in ids]))


def joins_early(process, run):
    with process.span("publish"):
        call("a")


EACH = {"required": [{"id": "a", "authority": "each", "min_calls": 2}, "b"]}
RUNS = {
    "covered": ({}, lambda *_: call("a")),
    "missing": ({}, lambda *_: None),
    "failed": ({}, raises),
    "retried": ({"authority": "last_attempt"}, lambda *given: (raises(*given), call("a"))),
    "conflict": ({}, lambda *_: (call("a", 1), call("a", 2))),
    "unchecked": ({}, lambda *_: call("a", verified=None)),
    "check-failed": ({}, lambda *_: call("a", verified=False)),
    "passed-later": ({}, checked_later(True)),
    "failed-later": ({}, checked_later(False)),
    "wrapped": ({}, wrapped),
    "status": ({"proof": "status"}, plain_tool),
    "worker": ({}, in_a_worker),
    "inner": ({}, inner_run_fails),
    "revised": ({}, revises),
    "each": (EACH, lambda *_: (call("a", 1), call("a", 2))),
    "redelivered": (EACH, lambda *_: (call("a", 1, attempt="t1"), call("a", 2, attempt="t1"))),
    "quorum": ({"required": ["b"], "optional": ["a", "c"], "optional_quorum": 2}, lambda *_: call("a")),
    "merged": ({}, merges("a", "b")),
    "dropped": ({}, merges("b")),
    "joined-early": ({"join": {"span": "publish"}}, joins_early),
    "serial": ({"overlap": [{"name": "all", "min_peak": 2}]}, lambda *_: call("a")),
}
"""Each run's keys, and how its branch `a` goes. Branch `b` comes last, or after the resume."""


def manifest(name):
    return Manifest(**{"name": "job", "deadline": "25000d", "required": ["a", "b"], **RUNS[name][0]})


def begin(process):
    for name, (_, body) in RUNS.items():
        with fan_out(manifest(name), f"{name}-final", tracer_provider=process.provider) as run:
            body(process, run)
            call("b")
        with fan_out(manifest(name), name, tracer_provider=process.provider) as run:
            body(process, run)
            run.suspend()
    process.provider.shutdown()


def resume(url):
    process, verdicts = Process(url), {}
    for id in [*RUNS, "covered-final"]:
        with fan_out(manifest(id.removesuffix("-final")), id, tracer_provider=process.provider) as run:
            call("b")
        verdicts[id] = [run.verdict().state.value, run.verdict().reason, run.verdict().status]
    process.provider.shutdown()
    return verdicts


def command(*arguments):
    (script,) = entry_points(group="console_scripts", name="otel-fanout")
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as printed:
        script.load()([*arguments, "--format", "json"])
    return json.loads(printed.buffer.getvalue())


def states(runs):
    return {run["run_id"]: [run["state"], run["reason"]] for run in runs}


def said_of_ledger(url):
    listed = states(command("runs", "--ledger", url, "--limit", "100"))
    shown = states(command("show", id, "--ledger", url)["runs"][0] for id in listed)
    return {"runs": listed, "show": shown, "resumed": resume(url)}


def said_of_trace():
    runs = command("check", str(DATA / "trace.jsonl"))["runs"]
    return {run["run_id"]: [run["state"], run["reason"], run["overlap"]["status"]] for run in runs}


def write():
    from tests.integration.ledgers.servers import Postgres, postgres_programs
    from tests.ledger.processes import AppendTo

    DATA.mkdir()
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        sqlite, postgresql = f"sqlite:///{folder}/runs.db", server.new_database()
        begin(Process(sqlite, AppendTo(DATA / "trace.jsonl")))
        begin(Process(postgresql))
        with closing(sqlite3.connect(f"{folder}/runs.db")) as connection:
            (DATA / "sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
        dump = subprocess.check_output([postgres_programs() / "pg_dump", "--inserts", "-O", postgresql], text=True)
        lines = [line for line in dump.splitlines(True) if line.strip() and not line.startswith(("--", "\\"))]
        (DATA / "postgresql.sql").write_text("".join(lines))
        said = said_of_ledger(sqlite)
        assert said == said_of_ledger(postgresql)
    for name, verdicts in (("ledger", said), ("trace", said_of_trace())):
        (DATA / f"{name}-verdicts.json").write_text(json.dumps(verdicts, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    socket.gethostname = lambda: "host"
    write()
