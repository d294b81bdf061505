"""A backend gives the verdicts that a file would, for exactly the traces of the window."""

import json
import os
import pty
import subprocess
import sys
import threading
import time
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_fanout._model import limits
from otel_fanout._model.text import SECOND, parse_time, show_time
from otel_fanout._sources.backends import jaeger as jaeger_api
from otel_fanout._sources.backends import reading
from otel_fanout._sources.backends import tempo as tempo_api
from otel_fanout._sources.backends.address import parse_address
from otel_fanout._sources.backends.opening import open_backend
from otel_fanout._sources.backends.window import Window, parse_moment, rfc_3339
from tests.backends import stand_ins
from tests.backends.runs import Run, add_runs
from tests.backends.stand_ins import Reply, as_document
from tests.fleet import EPOCH, support_run
from tests.replay.exports import mlflow_spans


@pytest.fixture
def small_pages(backend, monkeypatch):
    backend.largest_page = 4
    monkeypatch.setattr(jaeger_api, "_LIMIT", 4)
    monkeypatch.setattr(tempo_api, "_LIMIT", 4)


def test_the_verdicts_are_those_of_the_file(backend, check):
    spans = [span for number in range(1, 11) for span in support_run(number)]
    backend.add(*spans)
    from_file = check(as_document(spans), "--auto")
    found = check(backend.address, "--auto", "--since", show_time(EPOCH), "--until", show_time(EPOCH + 3600 * SECOND))
    assert (found.code, found.reasons) == (1, from_file.reasons)
    assert set(found.reasons.values()) > {"covered", "request_dropped"}
    assert {run["source"] for run in found.report["runs"]} == {backend.address}


def test_several_pages_and_full_answers_lose_and_double_nothing(backend, check, small_pages):
    spread = [Run("ab" if number % 3 else "a", ago=100 + 200 * number) for number in range(10)]
    at_once = [Run(ago=1000) for _ in range(6)]
    for run in at_once:
        for span, like in zip(run.spans, at_once[0].spans, strict=True):
            span.update({key: like[key] for key in ("startTimeUnixNano", "endTimeUnixNano")})
    expected = add_runs(backend, spread + at_once)
    assert check(backend.address)[:2] == (1, expected)


def test_a_run_at_the_edge_of_the_window_is_whole_or_left_out(backend, check):
    add_runs(backend, [Run(ago=3700, lasts=200), Run(ago=500)])
    expected = add_runs(backend, [Run(ago=700, lasts=200)])
    assert check(backend.address, "--until", "10m")[:2] == (0, expected)


@settings(max_examples=5)
@given(cut=st.integers(-2, 2), offsets=st.lists(st.integers(0, 900), min_size=1, max_size=3))
def test_windows_that_touch_share_out_the_traces(cut, offsets):
    runs = [Run(ago=1000 + offset, lasts=300) for offset in offsets]
    middle = runs[0].start + cut
    for kind in (stand_ins.Tempo, stand_ins.Jaeger):
        with kind() as server:
            expected, found = add_runs(server, runs), []
            for window in (Window(middle - 3000 * SECOND, middle), Window(middle, middle + 950 * SECOND)):
                reader = reading.WindowReader(open_backend(server.address), window, lambda *progress: None)
                assert len(list(reader.items())) == 3 * len(reader.trace_ids)
                found += reader.trace_ids
        assert sorted(f"{id:032x}" for id in found) == sorted(expected)


def test_no_trace_is_no_pass(backend, check):
    add_runs(backend, [Run(ago=7200)])
    found = check(backend.address)
    assert (found.code, found.report["findings"][0]["code"]) == (2, "nothing_to_check")
    assert "no trace started from" in found.report["findings"][0]["message"]


def test_a_trace_that_is_going_on_is_left_for_later(backend, check):
    expected = add_runs(backend, [Run()])
    backend.add(*Run(ago=60).calls[:1])
    found = check(backend.address)
    assert (found.code, found.reasons) == (0, expected)
    assert "left 1 trace for later" in found.report["findings"][0]["message"]


def test_a_run_whose_process_crashed_is_found(backend, check):
    backend.add(*(run := Run()).calls[:1])
    manifest = {"name": "job", "deadline": "1h", "proof": "status", "required": ["a", "b"]}
    found = check(backend.address, "-m", manifest)
    assert found.reasons == check(as_document(run.calls[:1]), "-m", manifest).reasons
    assert (found.code != 0, list(found.reasons)) == (True, [run.id])


def test_the_last_spans_of_a_run_that_has_just_ended_are_waited_for(tempo, check, monkeypatch):
    run = Run(ago=0.1)
    tempo.add(run.parent, run.calls[0])

    def late_span_comes(seconds):
        assert 0 < seconds <= 10
        tempo.add(run.calls[1])
        monkeypatch.setattr(reading, "SETTLE", 0)

    monkeypatch.setattr(reading.time, "sleep", late_span_comes)
    assert check(tempo.address)[:2] == (0, {run.id: "covered"})


def test_a_partial_trace_is_broken(tempo, check):
    runs = [Run(), Run("a")]
    tempo.partial = set(add_runs(tempo, runs))
    assert check(tempo.address)[:2] == (2, {run.id: "trace_broken" for run in runs})


def test_a_run_that_began_before_the_window_is_not_blamed_for_its_earlier_calls(jaeger, check):
    resumed = Run("b", **{"fanout.replay.frozen_at": time.time_ns() - 7200 * SECOND})
    jaeger.add(*resumed.spans)
    assert check(jaeger.address)[:2] == (2, {resumed.id: "trace_broken"})


def test_tempo_is_searched_within_its_limits(tempo, check):
    tempo.cutoff = 30
    expected = add_runs(tempo, [Run(ago=9 * 86_400), Run(ago=100)])
    assert check(tempo.address, "--since", "10d")[:2] == (0, expected)
    assert check(tempo.address, "--since", "5s").report["findings"][0]["code"] == "nothing_to_check"
    assert {it.query["span_pruning"] for it in tempo.requests if "/traces/" in it.path} == {"false"}


def test_requests_run_side_by_side_within_the_bound(tempo, check):
    def wait_for_the_others(request, handler):
        give_up = time.monotonic() + 10
        while "/traces/" in request.path and tempo.most_at_once < limits.BACKEND_REQUESTS:
            assert time.monotonic() < give_up
            time.sleep(0.005)

    expected = add_runs(tempo, (Run() for _ in range(30)))
    tempo.interfere = wait_for_the_others
    assert check(tempo.address).reasons == expected
    assert tempo.most_at_once == limits.BACKEND_REQUESTS


def test_an_answer_that_is_too_large_is_asked_for_in_parts(jaeger, langfuse, check, monkeypatch):
    monkeypatch.setattr(limits, "BACKEND_ANSWER_BYTES", 5000)
    langfuse.largest_page = 15
    for server in (jaeger, langfuse):
        expected = add_runs(server, (Run(ago=100 * number) for number in range(1, 9)))
        assert check(server.address)[:2] == (0, expected)


def test_a_baseline_in_the_same_backend_is_the_window_before(jaeger, check):
    add_runs(jaeger, [*(Run(ago=5000) for _ in range(20)), *(Run("a", ago=90_000) for _ in range(20))])
    expected = add_runs(jaeger, (Run("a") for _ in range(20)))
    good = as_document([span for _ in range(20) for span in Run().spans])
    bad = as_document([span for _ in range(20) for span in Run("a").spans])
    before = check(jaeger.address, "--baseline", jaeger.address)
    assert (before.reasons, before.report["baseline"]) == (expected, check(bad, "--baseline", good).report["baseline"])
    given = check(jaeger.address, "--baseline", jaeger.address, "--baseline-since", "2d", "--baseline-until", "1d")
    assert given.report["baseline"] == check(bad, "--baseline", bad).report["baseline"] != before.report["baseline"]


def test_a_manifest_is_drafted_from_a_backend(langfuse, cli):
    langfuse.add(*support_run(1), *support_run(2))
    code, drafted, _ = cli("init", langfuse.address, "--since", show_time(EPOCH))
    assert (code, "fraud_check" in drafted) == (0, True)


def test_a_run_is_explained_from_a_backend(backend, cli):
    add_runs(backend, [Run(), run := Run("a", ago=86_400)])
    for options in (["--trace-id", run.id], ["--trace-id", f"0x{run.id}"], ["--since", "2d"]):
        code, explained, _ = cli("explain", backend.address, *options)
        assert (code, run.id in explained, "required_missing" in explained) == (0, True, True)
    assert "fits no trace" in cli("explain", backend.address, "--trace-id", "f" * 32)[2]


def test_a_terminal_shows_how_many_traces_have_come(tempo):
    *_, last = add_runs(tempo, (Run() for _ in range(3)))
    seen, (ours, theirs) = threading.Event(), pty.openpty()
    tempo.interfere = lambda request, handler: request.path.endswith(last) and seen.wait(60) and None
    command = [sys.executable, "-m", "otel_fanout", "check", tempo.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while b"2 of 3" not in shown:
            shown += os.read(ours, 1000)
        seen.set()
        assert b"3 runs" in process.communicate()[0]
    os.close(ours)


def test_each_run_links_to_its_trace(jaeger, langfuse, tempo, check):
    (run,) = add_runs(jaeger, [Run()])
    (other,) = add_runs(langfuse, [Run()])
    add_runs(tempo, [Run()])
    links = [it["trace_url"] for it in check(jaeger.address, langfuse.address, tempo.address).report["runs"]]
    assert set(links) == {f"{jaeger.url}/trace/{run}", f"{langfuse.url}/trace/{other}", None}
    template = 'https://grafana.example/explore?left={"query":"{trace_id}"}'
    for source in (jaeger.address, as_document(jaeger.traces[run])):
        (found,) = check(source, "--trace-url", template).report["runs"]
        assert found["trace_url"] == template.replace("{trace_id}", run)


@pytest.mark.parametrize(
    ("text", "server", "name"),
    [
        ("phoenix+http://localhost:6006", "http://localhost:6006", None),
        (" Phoenix+https://host/s/space/my%20project/\r\n", "https://host/s/space", "my project"),
        ("mlflow+http://[::1]:5000/%2FUsers%2Fteam", "http://[::1]:5000", "/Users/team"),
        ("langfuse+https://host/langfuse/", "https://host/langfuse", None),
    ],
)
def test_an_address_names_a_server_and_what_is_read_there(text, server, name):
    assert parse_address(text)[1:] == (server, name)
    assert parse_address(str(parse_address(text))) == parse_address(text)


def test_a_moment_is_a_duration_or_a_time():
    now = parse_time("2027-01-04T12:00:00Z")
    for text in ("24h", "1d", "1 day ago", "2027-01-03T12:00:00Z", "2027-01-03 13:00+01:00", "2027-01-03T12:00Z"):
        assert rfc_3339(parse_moment("--since", text, now)) == "2027-01-03T12:00:00.000Z"
    assert parse_moment("--since", "2027-01-03", now) == datetime(2027, 1, 3).timestamp() * SECOND


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["https://user:hunter2@127.0.0.1/p"], "is one of phoenix+"),
        (["zipkin+http://127.0.0.1/p"], "is one of phoenix+"),
        (["tempo+http://user:hunter2@127.0.0.1/p"], "OTEL_FANOUT_SOURCE_HEADERS"),
        (["tempo+http://127.0.0.1/p?key=hunter2"], "OTEL_FANOUT_SOURCE_HEADERS"),
        (["tempo+http://127.0.0.1:hunter2/p"], "no valid host and port"),
        (["jaeger+URL"], "add its name"),
        (["jaeger+URL/shop", "--since", "2027"], "neither a duration"),
        (["jaeger+URL/shop", "--until", "2h"], "1h ago unless it is given"),
        (["jaeger+URL/shop", "--trace-url", "javascript:{trace_id}"], "must be an http or https URL"),
        (["jaeger+URL/shop", "--trace-url", "https://jaeger.example"], "with {trace_id} in it"),
        (["jaeger+URL/shop", "--write-back"], "set OTEL_EXPORTER_OTLP_ENDPOINT"),
        (["traces.json", "--since", "1h"], "only files were given"),
        (["traces.json", "--write-back"], "only files were given"),
    ],
)
def test_a_wrong_option_is_refused_before_any_request(jaeger, cli, arguments, message):
    code, output, errors = cli("check", *(it.replace("+URL", f"+{jaeger.url}") for it in arguments))
    assert (code, output, jaeger.requests) == (2, "", [])
    assert message in errors
    assert "hunter2" not in errors


def test_mlflow_traces_that_its_batch_does_not_give_are_read_one_by_one(check):
    """The real server is in the integration suite, where it stores every span in its database."""
    runs = {f"tr-{run.id}": run for run in (Run(), Run("a"))}

    def answer(request, handler):
        if request.path.endswith("get-trace-artifact"):
            return Reply(200, {"spans": mlflow_spans(as_document(runs[request.query["request_id"]].spans))})
        return {
            "get-by-name": Reply(200, {"experiment": {"experiment_id": "7"}}),
            "search": Reply(200, {"traces": [{"trace_id": id} for id in runs]}),
            "batchGet": batch,
        }[request.path.rpartition("/")[2]]

    with stand_ins.StandIn() as server:
        server.interfere = answer
        batch = Reply(400, {"message": "Trace data not stored in tracking store"})
        assert check(f"mlflow+{server.url}/agents").reasons == {run.id: run.reason for run in runs.values()}
        batch = Reply(200, {})
        assert set(check(f"mlflow+{server.url}/agents").reasons.values()) == {"trace_broken"}
    assert json.loads(server.requests[1].body)["locations"][0]["mlflow_experiment"] == {"experiment_id": "7"}
