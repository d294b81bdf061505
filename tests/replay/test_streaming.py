"""An input that is judged in partitions gets the verdicts that it gets when all of it is in memory."""

import errno
import gzip
import json
import lzma
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_fanout import Manifest
from otel_fanout._checking import judging, large, workers
from otel_fanout._checking.judging import check_arguments
from otel_fanout._checking.partitions import Partitions
from otel_fanout._cli.main import main
from otel_fanout._model import limits
from otel_fanout._model.history import run_key
from otel_fanout._model.schema import read_contract
from otel_fanout._runs.catalog import Catalog
from otel_fanout._sources.files.formats import read_content
from otel_fanout._sources.inputs import Stream
from tests.replay.exports import phoenix_spans
from tests.support import document, eventually, manifest, raw_span, tool_attributes

MS = 10**6
JOB = manifest("a", {"id": "b", "authority": "each"}, proof="status")
BY_SPAN = manifest({"id": "a", "span": "a"}, {"id": "b", "span": "b"}, proof="status", name="by-span")
CONTRACT = read_contract({"version": 1, "groups": [{"name": "g", "members": ["a", "b"], "min_peak": 2}]})


def make_large(patch, cores=1, piece_bytes=900):
    patch.setattr(judging, "SMALL_BYTES", 0)
    patch.setattr(large, "PIECE_BYTES", piece_bytes)
    patch.setattr(large, "_STREAM_BYTES", 0)
    patch.setattr(large, "_STREAM_BATCH", 3)
    patch.setattr(workers, "usable_cores", lambda: cores)


def facts(report):
    runs = sorted(repr(msgspec.to_builtins(run)) for run in report.runs)
    totals = report.status, report.problem, report.notes, report.traces_without_run
    return runs, sorted(map(repr, report.groups)), dict(report.sources), totals


def lines(spans):
    return "".join(json.dumps(document(span)) + "\n" for span in spans).encode()


@st.composite
def tied_traces(draw):
    """Runs, resumed runs, consumers with links, calls below a gap and calls without context, in any order."""
    count, spans = draw(st.integers(2, 9)), []
    run_ids = st.sampled_from(["first", "second"])

    def call(id, parent, trace, attributes=(), **more):
        name, start = draw(st.sampled_from("ab")), draw(st.integers(5, 60)) * MS
        group = {"fanout.group.name": draw(st.sampled_from("gggh")), "fanout.group.member": name}
        agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
        role = draw(st.sampled_from([tool_attributes(name), tool_attributes(name), agent, {}]))
        own = role | (group if draw(st.booleans()) else {}) | dict(attributes)
        status = {"code": draw(st.sampled_from([0, 0, 0, 2]))}
        return raw_span(id, parent, name, start, start + 9 * MS, own, trace, status=status, **more)

    for trace in range(1, count + 1):
        kind, root = draw(st.sampled_from(["run", "run", "linked", "lost", "gap"])), 10 * trace
        if kind == "run":
            own = {"fanout.manifest": draw(st.sampled_from([JOB.name, JOB.to_json(), BY_SPAN.name, BY_SPAN.to_json()]))}
            own |= {"fanout.parent.outcome": draw(st.sampled_from(["success", "suspended"]))}
            own |= {"fanout.run.id": draw(run_ids)} if draw(st.booleans()) else {}
            own |= {"fanout.proof": "status"} if draw(st.booleans()) else {}
            spans.append(raw_span(root, None, "run", draw(st.integers(1, 3)) * MS, 99 * MS, own, trace))
            spans += [call(root + number, root, trace) for number in range(1, draw(st.integers(1, 4)))]
        elif kind == "linked":
            targets = draw(st.lists(st.integers(1, count), min_size=1, max_size=2))
            links = [{"traceId": f"{each:032x}", "spanId": f"{10 * each:016x}"} for each in targets]
            spans.append(call(root, None, trace, links=links))
        elif kind == "gap":
            spans.append(call(root, 999, trace, {"fanout.replay.run": run_key(draw(run_ids))}))
        else:
            spans += [call(root, None, trace), call(root + 1, root, trace)][: draw(st.integers(1, 2))]
    return draw(st.permutations(spans + spans[: draw(st.integers(0, 2))]))


@settings(max_examples=80)
@given(
    tied_traces(), st.sampled_from([[], [JOB], [BY_SPAN], [JOB, Manifest.auto()]]), st.sampled_from([None, CONTRACT])
)
def test_traces_that_depend_on_each_other_get_the_same_verdicts(tmp_path_factory, spans, manifests, contract):
    path = tmp_path_factory.getbasetemp() / "tied.json"
    path.write_bytes(lines(spans[1::2]))

    def check():
        stream = Stream("backend", read_content(lines(spans[::2])))
        return facts(check_arguments([stream, str(path)], Catalog(manifests), contract))

    in_memory = check()
    with pytest.MonkeyPatch.context() as patch:
        make_large(patch)
        assert check() == in_memory


@pytest.mark.parametrize("is_inline", [False, True])
@pytest.mark.parametrize(("plan", "role"), [(JOB, tool_attributes("b")), (BY_SPAN, {})])
def test_a_lost_call_in_another_partition_puts_a_run_in_doubt(tmp_path, monkeypatch, plan, role, is_inline):
    parent = raw_span(1, None, "run", MS, 99 * MS, {"fanout.manifest": plan.to_json() if is_inline else plan.name})
    lost = raw_span(3, None, "b", 5 * MS, 9 * MS, role, trace_id=2, status={"code": 2})
    (path := tmp_path / "lost.json").write_bytes(lines([parent, lost]))
    make_large(monkeypatch)
    assert len({Partitions(tmp_path, large._FEWEST_PARTITIONS).number_of(trace) for trace in (1, 2)}) == 2
    (run,) = check_arguments([str(path)], Catalog([] if is_inline else [plan]), None).runs
    assert run.verdict.reason == "context_lost"


def test_under_auto_a_lost_call_in_another_partition_puts_a_run_in_doubt(tmp_path, monkeypatch):
    def chat(id, start, given, asked):
        sides = {"gen_ai.input.messages": ("tool", given), "gen_ai.output.messages": ("assistant", asked)}
        messages = {key: json.dumps([{"role": role, "parts": [part]}]) for key, (role, part) in sides.items()}
        return raw_span(id, 1, "chat", start * MS, (start + 1) * MS, {"gen_ai.operation.name": "chat"} | messages)

    text = {"type": "text", "content": "Hello."}
    spans = [
        raw_span(1, None, "run", MS, 99 * MS),
        chat(2, 2, text, {"type": "tool_call", "id": "c1", "name": "b"}),
        raw_span(3, None, "b", 5 * MS, 9 * MS, tool_attributes("b"), trace_id=2, status={"code": 2}),
        chat(4, 10, {"type": "tool_call_response", "id": "c1", "response": "No hits."}, text),
    ]
    (path := tmp_path / "lost.json").write_bytes(lines(spans))
    make_large(monkeypatch)
    (run,) = check_arguments([str(path)], Catalog([Manifest.auto()]), None).runs
    assert run.verdict.reason == "context_lost"


def test_worker_processes_judge_the_frameworks_captures_as_one_process_does(tmp_path, monkeypatch):
    with lzma.open(Path(__file__).parents[1] / "data/dialects.jsonl.xz") as file:
        parts = [part for line in file for part in json.loads(line)["trace"]["resourceSpans"]]
    (path := tmp_path / "all.json.gz").write_bytes(gzip.compress(json.dumps({"resourceSpans": parts}).encode(), 1))
    catalog = Catalog([Manifest.auto()])
    in_memory = check_arguments([str(path)], catalog, None)
    make_large(monkeypatch, cores=2, piece_bytes=200_000)
    in_parts = check_arguments([str(path)], catalog, None)
    assert len(in_parts.runs) > 200
    assert facts(in_parts) == facts(in_memory)
    starts = [run.started_at for run in in_parts.runs]
    assert starts == sorted(starts)


def test_expressions_and_plans_are_judged_alike_in_partitions(tmp_path, monkeypatch):
    def tool(id, trace, name, arguments):
        content = {"gen_ai.tool.call.arguments": json.dumps(arguments), "gen_ai.tool.call.result": "done"}
        return raw_span(id, 1, name, 2 * id * MS, (2 * id + 1) * MS, tool_attributes(name) | content, trace)

    task = {"id": "task", "key": "args.topic", "items": {"from": "plan", "value": "args.topics"}}
    catalog, spans = Catalog([manifest("plan", task, proof="status")]), []
    for trace, done in enumerate([["prices", "reviews"], ["prices"]], 1):
        spans.append(raw_span(1, None, "run", trace, 99 * MS, {"fanout.manifest": "job"}, trace))
        spans.append(tool(2, trace, "plan", {"topics": ["prices", "reviews"]}))
        spans += [tool(id, trace, "task", {"topic": topic}) for id, topic in enumerate(done, 3)]
    (path := tmp_path / "plans.json").write_bytes(lines(spans))
    in_memory = check_arguments([str(path)], catalog, None)
    make_large(monkeypatch)
    in_parts = check_arguments([str(path)], catalog, None)
    assert [run.verdict.status for run in in_parts.runs] == ["pass", "fail"]
    assert facts(in_parts) == facts(in_memory)


def runs(count):
    for trace in range(1, count + 1):
        yield raw_span(1, None, "run", MS, 99 * MS, {"fanout.manifest": JOB.to_json()}, trace)
        for id, name in enumerate("ab"[: 1 if trace == 3 else 2], 2):
            yield raw_span(id, 1, name, 2 * MS, 9 * MS, tool_attributes(name), trace)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The folder for temporary files, with the input beside it in the working directory."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.chdir(tmp_path)
    Path("runs.json").write_bytes(lines(runs(9)))
    return folder


@pytest.mark.parametrize("format", ["text", "json", "junit", "markdown", "html"])
def test_every_report_and_a_baseline_work_on_a_large_input(temporary, monkeypatch, capsys, format):
    Path("before.json").write_bytes(lines(runs(2)))
    command = ["check", "runs.json", "--baseline", "before.json", "--format", format]
    in_memory = main(command), capsys.readouterr()
    make_large(monkeypatch)
    code, output = main(command), capsys.readouterr()
    assert (code, output.err, len(output.out)) == (1, "", len(in_memory[1].out))
    assert not list(temporary.iterdir())


def test_a_missing_page_marks_the_traces_in_every_partition(temporary, monkeypatch):
    Path("page.json").write_text(json.dumps({"data": list(phoenix_spans(document(*runs(9)))), "next_cursor": "more"}))
    make_large(monkeypatch)
    assert [run.verdict.reason for run in check_arguments(["page.json"], Catalog(), None).runs] == ["trace_broken"] * 9


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (b'{"resourceSpans": [', "runs.json: line 27: not valid JSON"),
        (lines([raw_span(1, None, "s", 5, 9) | {"spanId": "x"}]), "spanId 'x' is malformed"),
        (lines([raw_span(1, None, "other", 5, 9)]), "a different span has the same id"),
        (lines([raw_span(7, 7, "s", 5, 9)]), "cycle"),
        (lines(runs(9)), "more spans than the limit of 40"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_leaves_no_files(temporary, monkeypatch, capsys, damage, message):
    Path("runs.json").write_bytes(lines(runs(9)) + damage)
    make_large(monkeypatch)
    monkeypatch.setattr(limits, "INPUT_SPANS", 40)
    assert (main(["check", "runs.json"]), message in capsys.readouterr().err) == (2, True)
    assert not list(temporary.iterdir())


def test_a_full_disk_is_named_and_leaves_no_files(temporary, monkeypatch, capsys):
    def open_on_a_full_disk(path, mode="r", opened=Path.open):
        if mode == "ab":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return opened(path, mode)

    make_large(monkeypatch)
    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    assert main(["check", "runs.json"]) == 2
    assert capsys.readouterr().err.startswith("otel-fanout: the disk for temporary files is full")
    assert not list(temporary.iterdir())


def test_a_host_that_cannot_start_workers_gets_its_verdicts(temporary, monkeypatch):
    def no_semaphores(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    make_large(monkeypatch, cores=2)
    monkeypatch.setattr(workers, "ProcessPoolExecutor", no_semaphores)
    assert check_arguments(["runs.json"], Catalog(), None).totals() == "9 runs: 8 complete, 1 false_complete"


def test_explain_finds_one_trace_in_an_input_that_is_too_large_to_hold(temporary, monkeypatch, capsys):
    monkeypatch.setattr(limits, "LOADED_BYTES", 1000)
    monkeypatch.setattr(limits, "LOADED_SPANS", 3)
    assert (main(["explain", "runs.json"]), "over the limit" in capsys.readouterr().err) == (2, True)
    assert main(["explain", "runs.json", "--trace-id", "3"]) == 0
    out, err = capsys.readouterr()
    assert (out.split()[0], "other traces are left out" in err) == ("false_complete", True)


WAITS_HALFWAY = """
import sys, time
from otel_fanout._checking import judging, workers
from otel_fanout._runs.catalog import Catalog

def wait(doing, *counts):
    if counts:
        print(flush=True)
        time.sleep(60)

judging.SMALL_BYTES, workers.usable_cores = 0, lambda: 2
judging.check_arguments(["runs.json"], Catalog(), None, wait)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_temporary_files_are_private_and_go_when_the_command_is_ended(temporary, name):
    command = [sys.executable, "-c", WAITS_HALFWAY]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        (folder,) = temporary.iterdir()
        mode, has_files = folder.stat().st_mode & 0o777, any(path.is_file() for path in folder.rglob("*"))
        process.send_signal(getattr(signal, name))
        # The workers share the pipe, so its end shows that they have gone too.
        assert process.stdout.read() == b""
    assert (mode, has_files) == (0o700, True)
    eventually(lambda: not list(temporary.iterdir()))
