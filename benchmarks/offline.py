"""`otel-fanout check` as a whole process, against a process that only parses the file with json.load."""

import gzip
import json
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
from otel_fanout import Manifest
from tests.replay.formats import FORMATS, zstd
from tests.support import otlp

PEER = os.environ.get("BENCH_PEER_PYTHON")
"""A Python that has agentevals-cli."""
LOAD = "import json, sys; json.load(open(sys.argv[1]))"
PEER_LOAD = (
    "import sys, time; from agentevals.loader.otlp import OtlpJsonLoader as Loader; start = time.perf_counter()\n"
    "assert Loader().load(sys.argv[1]); print(time.perf_counter() - start)"
)
TOOLS = ids(6)
GROUP = {"name": "all", "members": TOOLS[:3], "max_peak": 3}
MANIFEST = Manifest(name="job", deadline="1h", required=TOOLS, overlap=[GROUP])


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


# Through a small process, since a child's peak memory starts from that of the process that forked it.
MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter()\n"
    "code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL); assert code in (0, 1), code\n"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


def measure(*commands, rounds=3):
    """The median seconds and peak MiB of each."""
    results = [
        [
            map(float, subprocess.check_output([sys.executable, "-c", MEASURE, sys.executable, *command]).split())
            for command in commands
        ]
        for _ in range(rounds)
    ]
    return [[statistics.median(column) for column in zip(*own, strict=True)] for own in zip(*results, strict=True)]


def check(path, *more, manifest="job.yaml"):
    return ["-m", "otel_fanout", "check", path, "--manifest", path.with_name(manifest), *more]


def against_json_load(path, label, target, rounds=5):
    (ours, our_memory), (plain, their_memory) = measure(check(path), ["-c", LOAD, path], rounds=rounds)
    row(f"{label}, {path.stat().st_size / 1e6:.2g} MB".replace("e+02", "00"), ours, plain, "json.load", target)
    print(f"    peak memory {our_memory:.0f} MiB, {our_memory / their_memory:.2f}x json.load")
    return ours


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.yaml").write_text(MANIFEST.to_json())
        (folder / "contract.json").write_text(json.dumps({"version": 1, "groups": [GROUP]}))
        path, other = folder / "trace.json", folder / "other"
        path.write_bytes(one_document(record(1)))
        against_json_load(path, "10 spans", "0.3 s")
        spans = record(10_000)
        path.write_bytes(content := one_document(spans))
        ours = against_json_load(path, "100,000 spans, 10,000 runs", "1x")
        if PEER:
            theirs = statistics.median(float(subprocess.check_output([PEER, "-c", PEER_LOAD, path])) for _ in range(3))
            row("  the same", ours, theirs, "agentevals-cli's loader alone", "0.5x")
        for flags in (["--format", "json"], ["--format", "junit"], ["--all"], ["--contract", folder / "contract.json"]):
            (taken, _), (usual, _) = measure(check(path, *flags), check(path))
            row(
                f"  with {' '.join(map(str, flags)).removesuffix(str(folder / 'contract.json'))}",
                taken,
                usual,
                "the text report",
            )
        encodings = {"gzip": lambda _: gzip.compress(content, 1), "zstd": lambda _: zstd.compress(content)}
        formats = ("otlp-lines", "protobuf", "jaeger", "console", "langfuse", "phoenix-otlp", "phoenix-rest")
        for format, encode in (encodings | {key: FORMATS[key] for key in formats}).items():
            other.write_bytes(encode(spans))
            (taken, _), (usual, _) = measure(check(other), check(path))
            row(f"  as {format}, {other.stat().st_size / 1e6:.0f} MB", taken, usual, "one JSON document")
        # Ten copies with other trace ids.
        other.write_bytes(b"\n".join(relabel(content, digit) for digit in range(10)))
        ((taken, memory),) = measure(check(other), rounds=1)
        row(
            f"1,000,000 spans, {other.stat().st_size / 1e6:.0f} MB, peak {memory:.0f} MiB",
            taken,
            10 * ours,
            "ten times 100,000",
        )


def relabel(content, digit):
    marker = b'"traceId":"'
    first, *rest = content.split(marker)
    return marker.join([first, *(b"%d" % digit + part[1:] for part in rest)])
