"""`otel-fanout check` as a whole process, in CPU time, against json.load and against other tools."""

import gzip
import json
import lzma
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from benchmarks.harness import ids, row, tool, tracer_with
from otel_fanout import Manifest, digest
from tests.replay.formats import FORMATS, zstd
from tests.support import document, otlp, raw_span, tool_attributes

PEER = os.environ.get("BENCH_PEER_PYTHON")
"""A Python that has agentevals-cli and tracelint."""
CAPTURES = Path(__file__).parents[1] / "tests" / "data" / "dialects.jsonl.xz"
LOAD = "import json, sys; json.load(open(sys.argv[1]))"
PEER_LOAD = (
    "import sys, time; from agentevals.loader.otlp import OtlpJsonLoader as Loader; start = time.process_time()\n"
    "assert Loader().load(sys.argv[1]); print(time.process_time() - start)"
)
TOOLS = ids(6)
GROUP = {"name": "all", "members": TOOLS[:3], "max_peak": 3}
MANIFEST = Manifest(name="job", deadline="1h", required=TOOLS, overlap=[GROUP])
READERS = ("otlp-lines", "protobuf", "jaeger", "console", "phoenix-otlp", "phoenix-rest", "langfuse", "langfuse-rest")


def record(runs):
    """Ten spans a run: the parent, an agent, two chats and six tools. One run in fifty skips a tool."""
    exporter, chance = InMemorySpanExporter(), random.Random(1)
    span = tracer_with(SimpleSpanProcessor(exporter)).start_as_current_span
    chat = (
        "chat",
        {"gen_ai.operation.name": "chat", "gen_ai.request.model": "scripted", "gen_ai.usage.input_tokens": 1200},
    )
    calls = [chat, *map(tool, TOOLS), chat]
    for (_, attributes), member in zip(calls[1:], GROUP["members"], strict=False):
        attributes |= {"fanout.group.name": "all", "fanout.group.member": member}
    for number in range(runs):
        with (
            span("parent", attributes={"fanout.manifest": "job"}),
            span(
                "invoke_agent lead", attributes={"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"}
            ),
        ):
            for name, attributes in calls if number % 50 != 49 else [*calls[:6], chat, chat]:
                with span(name, attributes=attributes | {"gen_ai.tool.call.id": f"call_{chance.getrandbits(96):x}"}):
                    pass
    return exporter.get_finished_spans()


def one_document(spans):
    parts = otlp(spans)["resourceSpans"]
    parts[0]["scopeSpans"][0]["spans"] = [part["scopeSpans"][0]["spans"][0] for part in parts]
    return json.dumps({"resourceSpans": parts[:1]}, separators=(",", ":")).encode()


def copies(content, count):
    """Documents, one a line, each with other trace ids."""
    first, *rest = content.split(marker := b'"traceId":"')
    return b"\n".join(marker.join([first, *(b"%02x" % n + part[2:] for part in rest)]) for n in range(1, count + 1))


def captures(word, count):
    """One document with copies of the real captures that have the word in their name, prompts and results and all."""
    lines = lzma.decompress(CAPTURES.read_bytes()).splitlines()
    chosen = [each for each in map(json.loads, lines) if word in each["name"]]
    parts = json.dumps([part for each in chosen for part in each["trace"]["resourceSpans"]], separators=(",", ":"))
    return b'{"resourceSpans":[%b]}' % copies(parts[1:-1].encode(), count).replace(b"\n", b",")


def evidence(number):
    return {"fanout.evidence.digest": digest(number), "fanout.outcome.verified": True}


def one_run(count, given, spans):
    parent = raw_span(1, None, "parent", 0, 5 * count, {"fanout.manifest": given.to_json()})
    return json.dumps(document(parent, *spans)).encode()


def side_by_side(count):
    """Tools that all overlap, each with a branch() span beside it and not below it."""
    spans = []
    for n in range(1, count + 1):
        start, end, own = 2 * n, 2 * (count + n), {"fanout.branch.id": "a"} | evidence(n)
        spans.append(raw_span(2 * n, 1, "a", start, end + 1, tool_attributes("a")))
        spans.append(raw_span(2 * n + 1, 1, "a", start + 1, end, own))
    return one_run(count, Manifest(name="job", deadline="1h", required=["a"], authority="each"), spans)


def nested(count):
    """A tool, and below it one chain of spans that all have evidence."""
    spans = [raw_span(2, 1, "a", 1, 4 * count, tool_attributes("a"))]
    spans += [raw_span(n, n - 1, "step", n, 4 * count - n, evidence(0)) for n in range(3, count + 3)]
    return one_run(count, Manifest(name="job", deadline="1h", required=["a"]), spans)


# Through a small process, since a child's peak memory starts from that of the process that forked it.
MEASURE = (
    "import resource, subprocess, sys\n"
    "done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)\n"
    "assert not done.stderr, done.stderr\n"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)"
)


def measure(*commands, rounds=3):
    """The median CPU seconds and peak MiB of each. They take turns."""
    results = [
        [map(float, subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split()) for command in commands]
        for _ in range(rounds)
    ]
    return [[statistics.median(column) for column in zip(*own, strict=True)] for own in zip(*results, strict=True)]


def fanout(*arguments):
    return [sys.executable, "-m", "otel_fanout", *arguments]


def check(path, *more):
    return fanout("check", path, "--manifest", path.with_name("job.yaml"), *more)


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


def size(path):
    megabytes = path.stat().st_size / 1e6
    return f"{megabytes:.3g} MB" if megabytes < 999 else f"{megabytes / 1000:.3g} GB"


def against_json_load(path, label, target):
    (ours, our_memory), (plain, their_memory) = measure(check(path), [sys.executable, "-c", LOAD, path])
    row(f"{label}, {size(path)}", ours, plain, "json.load", target)
    print(f"    peak memory of the largest process {our_memory:.0f} MiB, {our_memory / their_memory:.2f}x json.load")
    return ours


def usual_input(folder):
    against_json_load(saved(folder, "trace", one_document(record(1))), "10 spans", "0.3 s")
    path = saved(folder, "trace", one_document(record(10_000)))
    ours = against_json_load(path, "100,000 spans, 10,000 runs", "1x")
    if PEER:
        theirs = float(subprocess.check_output([PEER, "-c", PEER_LOAD, path]))
        row("  the same", ours, theirs, "agentevals-cli's loader alone", "0.5x")
    contract = saved(folder, "contract.json", json.dumps({"version": 1, "groups": [GROUP]}).encode())
    options = {f"--format {format}": ["--format", format] for format in ("json", "junit", "markdown", "html")}
    options |= {"--all": ["--all"], "--contract": ["--contract", contract]}
    for label, flags in options.items():
        ((taken, _),) = measure(check(path, *flags), rounds=1)
        row(f"  with {label}", taken, ours, "the text report")


def real_captures(folder):
    """tracelint reads OpenInference's spans. In most of the others it finds no tool call, and has less to do."""
    for label, word, count in (("OpenInference captures", "openinference", 25), ("captures of all kinds", "", 10)):
        path = saved(folder, "trace", captures(word, count))
        peers = [[Path(PEER).with_name("tracelint"), "check", "--format", "otel", path]] if PEER else []
        (ours, _), *theirs = measure(fanout("check", "--auto", path), *peers)
        row(f"--auto, {label}, {size(path)}", ours, theirs[0][0] if theirs else None, "tracelint")
    tenth = saved(folder, "tenth", captures("", 1))
    growth("--auto, 276 and 2,760 captures", fanout("check", "--auto", tenth), fanout("check", "--auto", path))


def growth(label, small, large):
    """Ten times the input should take at most ten times as long. Each time includes the start of the process."""
    (first, _), (second, _) = measure(small, large, rounds=1)
    row(label, second, first, "a tenth of it", "10x")


def readers_and_reports(folder):
    spans = record(2000)
    sizes = spans[:2000], spans
    encoders = {
        "one JSON document": one_document,
        "gzip": lambda spans: gzip.compress(one_document(spans), 1),
        "zstd": lambda spans: zstd.compress(one_document(spans)),
    }
    for name, encode in (encoders | {name: FORMATS[name] for name in READERS}).items():
        small, large = (saved(folder, str(len(each)), encode(each)) for each in sizes)
        growth(f"20,000 spans as {name}, {size(large)}", check(small), check(large))
    paths = [saved(folder, str(len(each)), one_document(each)) for each in sizes]
    for format in ("json", "junit", "markdown", "html"):
        growth(f"  with --format {format}", *(check(path, "--format", format) for path in paths))
    growth("  with --baseline", *(check(path, "--baseline", path) for path in paths))
    growth("  init", *(fanout("init", path) for path in paths))


def hard_shapes(folder):
    for label, shape in (("tools beside branch() spans", side_by_side), ("nested spans with evidence", nested)):
        paths = [saved(folder, str(count), shape(count)) for count in (2_000, 20_000)]
        growth(f"20,000 {label}", *(fanout("check", path) for path in paths))


def main():
    with tempfile.TemporaryDirectory() as name:
        saved(Path(name), "job.yaml", MANIFEST.to_json().encode())
        for part in (usual_input, real_captures, readers_and_reports, hard_shapes):
            part(Path(name))
