"""`otel-fanout check` on more than fits in memory: time by the clock, and the memory of all its processes together.

BENCH_SPANS and BENCH_MEGABYTES set smaller sizes. The full ones need about 9 GB of disk, and Linux's /proc.
"""

import json
import math
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import row
from benchmarks.offline import PEER, captures, fanout, saved, size
from tests.support import raw_span, tool_attributes

SPANS = int(os.environ.get("BENCH_SPANS", 5_000_000))
MEGABYTES = int(os.environ.get("BENCH_MEGABYTES", 500))
MS = 10**6


def spans_of_a_run():
    """An agent asks its model, runs seven tools at once and asks again. Each span has its content."""
    names = [f"tool_{number}" for number in range(7)]
    question = {"role": "user", "parts": [{"type": "text", "content": "Where is my order? " * 8}]}
    calls = [{"type": "tool_call", "id": name, "name": name, "arguments": {"order": 17}} for name in names]
    result = json.dumps({"found": "It left the warehouse on Monday. " * 3})
    replies = [{"type": "tool_call_response", "id": name, "response": result} for name in names]
    asking, answer = {"role": "assistant", "parts": calls}, question | {"role": "assistant"}

    def chat(messages, output):
        content = {"gen_ai.input.messages": json.dumps(messages), "gen_ai.output.messages": json.dumps([output])}
        return {"gen_ai.operation.name": "chat", **content}

    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    yield raw_span(1, None, "invoke_agent support", MS, 99 * MS, agent)
    yield raw_span(2, 1, "chat", 2 * MS, 9 * MS, chat([question], asking))
    yield raw_span(3, 1, "chat", 60 * MS, 90 * MS, chat([question, asking, {"role": "tool", "parts": replies}], answer))
    for id, name in enumerate(names, 4):
        content = {"gen_ai.tool.call.arguments": '{"order": 17}', "gen_ai.tool.call.result": result}
        attributes = tool_attributes(name) | {"gen_ai.tool.call.id": name} | content
        yield raw_span(id, 1, f"execute_tool {name}", 10 * MS, (40 + id) * MS, attributes)


def write_scattered(path, count):
    """JSON lines of 500 spans, in an order that spreads the spans of each run over the whole file."""
    texts = [json.dumps(span, separators=(",", ":")).replace(f"{1:032x}", "%032x") for span in spans_of_a_run()]
    step = next(number for number in range(int(count * 0.618), count) if math.gcd(number, count) == 1)
    with path.open("w") as file:
        for first in range(0, count, 500):
            places = (divmod(number * step % count, 10) for number in range(first, min(first + 500, count)))
            spans = ",".join(texts[span] % (run + 1) for run, span in places)
            file.write(f'{{"resourceSpans":[{{"scopeSpans":[{{"scope":{{"name":"app"}},"spans":[{spans}]}}]}}]}}\n')


def resident_bytes(pid):
    """Of a process and all below it. Memory that they share is counted for each."""
    with suppress(OSError):
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        children = [
            it for task in Path(f"/proc/{pid}/task").iterdir() for it in (task / "children").read_text().split()
        ]
        return own + sum(map(resident_bytes, children))
    return 0


def measure(command):
    """The seconds by the clock, the peak MiB, and the output."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.05)
        taken = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        assert not (said := errors.read()), said
        return taken, peak / 2**20, output.read().decode(errors="replace")


def against_tracelint(folder):
    count = round(MEGABYTES * 1e6 / len(captures("", 1)))
    path = saved(folder, "trace", captures("", count))
    ours, memory, _ = measure(fanout("check", "--auto", path))
    theirs = measure([Path(PEER).with_name("tracelint"), "check", "--format", "otel", path])[0] if PEER else None
    row(f"{size(path)} of frameworks' traces, peak {memory:.0f} MiB", ours, theirs, "tracelint", "0.33x")


def scattered(folder):
    times = []
    for count in (SPANS // 10, SPANS):
        write_scattered(path := folder / "trace", count)
        taken, memory, report = measure(fanout("check", "--auto", path))
        assert f"{count // 10:,} complete" in report, report
        label = f"{count:,} scattered spans, {size(path)}, peak {memory:.0f} MiB"
        row(label, taken, *([times[0], "a tenth of it", "10x, 1,024 MiB"] if times else []))
        times.append(taken)


def main():
    with tempfile.TemporaryDirectory() as name:
        against_tracelint(Path(name))
        scattered(Path(name))
