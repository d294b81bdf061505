"""Captures go into real backends, and are judged there as their files are. The verdicts are then written back."""

import json
import os
import re
import shlex
import time
from functools import partial
from unittest import mock

import pytest
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import set_span_in_context

from otel_fanout import Manifest, install
from otel_fanout._cli.main import main
from otel_fanout._sources.backends import jaeger, mlflow, phoenix
from tests.integration.backends import captures, servers
from tests.integration.backends.servers import JAEGER, MLFLOW, PHOENIX, eventually, get
from tests.manual import ROOT, snippets
from tests.receiver.serving import Server
from tests.support import tool_attributes

RESEARCH = ["--manifest", ROOT / "manifests/research.yaml"]
CAPTURED = ["--since", "2027-01-01T00:00:00Z", "--until", "2027-01-03T00:00:00Z"]


class Phoenix:
    address, start, settings = f"phoenix+{PHOENIX}/default", staticmethod(servers.phoenix), ()

    def send(self, spans):
        captures.send_otlp(spans, PHOENIX)

    def spans_in(self, trace_id):
        return len(get(f"{PHOENIX}/v1/projects/default/spans", trace_id=trace_id, limit=1000)["data"])

    def written(self, run):
        kind, id = ("trace", run["trace_id"]) if run.get("has_crashed") else ("span", run["span_id"])
        found = get(f"{PHOENIX}/v1/projects/default/{kind}_annotations", **{f"{kind}_ids": id})["data"]
        return [(it["result"]["label"], it["metadata"]["reason"]) for it in found if it["name"] == "fanout"]


class MLflow:
    address, start, settings = f"mlflow+{MLFLOW}/Default", staticmethod(servers.mlflow), ()

    def send(self, spans):
        captures.send_otlp(spans, MLFLOW, {"x-mlflow-experiment-id": "0"})

    def spans_in(self, trace_id):
        return len(get(f"{MLFLOW}/api/3.0/mlflow/traces/batchGet", trace_ids=f"tr-{trace_id}")["traces"][0]["spans"])

    def written(self, run):
        found = get(f"{MLFLOW}/api/3.0/mlflow/traces/tr-{run['trace_id']}")["trace"]["trace_info"]
        own = [it for it in found.get("assessments", []) if it["span_id"] == run["span_id"]]
        return [(it["feedback"]["value"], it["metadata"]["reason"]) for it in own if it["assessment_name"] == "fanout"]


class Jaeger:
    address, start = f"jaeger+{JAEGER}/{captures.SERVICE}", staticmethod(servers.jaeger)
    # Jaeger 1.31 predates OTLP.
    settings = (("OTEL_TRACES_EXPORTER", "zipkin_json"), ("OTEL_EXPORTER_ZIPKIN_ENDPOINT", servers.ZIPKIN_RECEIVER))

    def send(self, spans):
        captures.send_thrift(spans, servers.JAEGER_COLLECTOR)

    def _spans(self, trace_id):
        return get(f"{JAEGER}/api/traces/{trace_id}", raw="true")["data"][0]["spans"]

    def spans_in(self, trace_id):
        return len(self._spans(trace_id))

    def written(self, run):
        verdicts = [it for it in self._spans(run["trace_id"]) if it["operationName"] == "fanout.verdict"]
        own = [it for it in verdicts if it["references"][0]["spanID"] == run["span_id"]]
        tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in own]
        return [(it["fanout.state"], it["fanout.reason"]) for it in tags]


def send(backend, spans, known=0):
    """Returns once the backend gives the last span's trace with `known` earlier spans and all of these."""
    backend.send(spans)
    last = spans[-1].context.trace_id
    count = known + sum(span.context.trace_id == last for span in spans)
    eventually(lambda: backend.spans_in(f"{last:032x}"), count.__eq__, seconds=90)


@pytest.fixture(scope="module", params=[Phoenix, MLflow, Jaeger])
def backend(request, tmp_path_factory):
    backend = request.param()
    with backend.start(tmp_path_factory.mktemp("server")):
        send(backend, captures.all_spans())
        yield backend


@pytest.fixture
def check(backend, capsys, monkeypatch):
    for name, value in backend.settings:
        monkeypatch.setenv(name, value)

    def run(*arguments):
        code = main(["check", *map(str, arguments), "--format", "json"])
        return code, json.loads(capsys.readouterr().out)

    return run


def verdicts(checked):
    code, report = checked
    return code, sorted(
        (run["trace_id"], run["span_id"], run["state"], run["reason"], run["overlap"]["peak"]) for run in report["runs"]
    )


def job(ago, tools="ab"):
    """The tools' spans and their parent, which began `ago` seconds ago with a manifest that requires `a` and `b`."""
    provider, exporter = TracerProvider(resource=Resource({"service.name": captures.SERVICE})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, start = provider.get_tracer("app"), time.time_ns() - ago * 10**9
    manifest = json.dumps({"name": "job", "deadline": "1h", "proof": "status", "required": ["a", "b"]})
    parent = tracer.start_span("job", attributes={"fanout.manifest": manifest}, start_time=start)
    for tool in tools:
        attributes = tool_attributes(tool)
        span = tracer.start_span(tool, set_span_in_context(parent), attributes=attributes, start_time=start + 10**7)
        span.end(start + 2 * 10**7)
    parent.end(start + 3 * 10**7)
    return exporter.get_finished_spans()


@pytest.mark.parametrize("options", [["--auto"], RESEARCH], ids=["auto", "manifest"])
def test_the_verdicts_are_those_of_the_files(backend, check, options):
    expected = verdicts(check(*captures.FILES, *options))
    assert len(expected[1]) >= len(captures.FILES) == 36
    assert verdicts(check(backend.address, *CAPTURED, *options)) == expected


def test_small_pages_give_the_same(backend, check, monkeypatch):
    for module, name in ((phoenix, "_PAGE_SIZE"), (mlflow, "_PAGE_SIZE"), (jaeger, "_LIMIT")):
        monkeypatch.setattr(module, name, 7)
    assert verdicts(check(backend.address, *CAPTURED, *RESEARCH)) == verdicts(check(*captures.FILES, *RESEARCH))


def test_a_trace_is_explained_by_its_id_alone(backend, capsys):
    trace_id = f"{captures.all_spans()[0].context.trace_id:032x}"
    assert main(["explain", backend.address, "--auto", "--trace-id", trace_id]) == 0
    assert trace_id in capsys.readouterr().out
    assert main(["explain", backend.address, "--auto", "--trace-id", "f" * 32]) == 2
    assert "fits no trace" in capsys.readouterr().err


def test_an_empty_window_and_a_wrong_name_are_no_pass(backend, check):
    code, report = check(backend.address, "--since", "2020-01-01", "--until", "2020-01-02")
    assert (code, report["findings"][0]["code"]) == (2, "nothing_to_check")
    code, report = check(f"{backend.address}-typo", *CAPTURED)
    assert (code, "-typo" in report["findings"][0]["message"]) == (2, True)


def test_writing_twice_leaves_one_verdict_and_changes_none(backend, check):
    first = check(backend.address, *CAPTURED, *RESEARCH, "--write-back")
    runs = first[1]["runs"]
    expected = [[(run["state"], run["reason"])] for run in runs]
    eventually(lambda: list(map(backend.written, runs)), expected.__eq__)
    assert verdicts(check(backend.address, *CAPTURED, *RESEARCH, "--write-back")) == verdicts(first)
    assert list(map(backend.written, runs)) == expected


def test_a_late_span_corrects_what_was_written(backend, check):
    a, b, parent = job(ago=7000)
    window = [backend.address, "--since", "2h", "--until", "110m", "--write-back"]
    send(backend, [a, parent])
    (run,) = check(*window)[1]["runs"]
    eventually(lambda: backend.written(run), [("false_complete", "required_missing")].__eq__)
    send(backend, [b], known=backend.spans_in(run["trace_id"]))
    assert check(*window)[0] == 0
    earlier = [("false_complete", "required_missing")] if isinstance(backend, Jaeger) else []
    eventually(lambda: sorted(backend.written(run)), [("complete", "covered"), *earlier].__eq__)


def test_a_run_whose_parent_never_came_gets_its_verdict_too(backend, check):
    send(backend, job(ago=10_000, tools=["docs"])[:1])
    (run,) = check(backend.address, "--since", "3h", "--until", "160m", *RESEARCH, "--write-back")[1]["runs"]
    assert run["status"] != "pass"
    eventually(lambda: backend.written(run | {"has_crashed": True}), [(run["state"], run["reason"])].__eq__)


def test_runs_that_the_processor_judged_keep_their_verdicts(backend, check):
    provider, exporter = TracerProvider(resource=Resource({"service.name": captures.SERVICE})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    live = []
    install(tracer_provider=provider, on_verdict=live.append)
    tracer, start = provider.get_tracer("app"), time.time_ns() - 20_000 * 10**9
    manifest = Manifest(name="job", deadline="1d", proof="status", required=["a", "b"]).to_json()
    for tools in ("ab", "a"):
        with tracer.start_as_current_span("job", attributes={"fanout.manifest": manifest}, start_time=start):
            for tool in tools:
                tracer.start_span(tool, attributes=tool_attributes(tool)).end()
    provider.shutdown()
    send(backend, exporter.get_finished_spans())
    runs = check(backend.address, "--since", "6h", "--until", "5h")[1]["runs"]
    assert sorted(run["reason"] for run in runs) == [it.reason for it in live] == ["covered", "required_missing"]


def test_the_manuals_commands(backend, capsys):
    lines = [line for snippet in snippets("sources.md", "sh") for line in snippet.splitlines()]
    commands = [line for line in lines if line.startswith("otel-fanout check phoenix+")]
    assert len(commands) == 4
    send(backend, job(ago=80_000))
    for command in commands:
        arguments = shlex.split(command.replace("phoenix+http://localhost:6006/default", backend.address))
        with mock.patch.dict(os.environ, backend.settings):
            main(arguments[1:])
        assert re.search(r"^(PASS|FAIL|INCONCLUSIVE) +\d+ runs?", capsys.readouterr().out, re.MULTILINE), command


def test_a_receiver_polls_the_backend_and_writes_back(backend, tmp_path):
    def serve():
        options = [
            "--from",
            backend.address,
            "--since",
            "1m",
            "--write-back",
            "--ledger",
            f"sqlite:///{tmp_path}/runs.db",
        ]
        return Server(*options, settle="1s", **dict(backend.settings))

    def send_bad_run():
        send(backend, spans := job(ago=0)[1:])
        sent.add(f"{spans[0].context.trace_id:032x}")

    def expect_the_runs(server):
        runs = eventually(
            lambda: [run for run in server.runs() if run["trace_id"] in sent], lambda runs: len(runs) == len(sent)
        )
        assert {run["reason"] for run in runs} == {"required_missing"}
        for run in runs:
            eventually(partial(backend.written, run), [("false_complete", "required_missing")].__eq__)

    sent = set()
    with serve() as server:
        send_bad_run()
        expect_the_runs(server)
    send_bad_run()
    with serve() as server:
        expect_the_runs(server)
