"""Made-up runs of two agents, the same every time: one is checked by `--auto`, the other by its manifest."""

import json
import random

from otel_fanout import Manifest
from tests.support import document, raw_span, tool_attributes

MS = 10**6
EPOCH = 1_790_000_000 * 10**9
USUAL_MS = {"search_docs": 900, "lookup_order": 350, "check_stock": 550, "fraud_check": 1300}
RELEASE = Manifest(
    name="release",
    deadline="5m",
    required=["build", "tests", "review"],
    proof="status",
    overlap=[{"name": "checks", "min_peak": 2}],
)


def asks_for(*tools):
    """The attributes of a model's span."""
    parts = [{"type": "tool_call", "id": f"call_{place}", "name": tool} for place, tool in enumerate(tools)]
    output = json.dumps([{"role": "assistant", "parts": parts or [{"type": "text", "content": "done"}]}])
    return {"gen_ai.operation.name": "chat", "gen_ai.output.messages": output}


class _Trace:
    def __init__(self, kind, number):
        self.chance = random.Random(f"{kind} {number}")
        self.id, self.began, self.spans = self.chance.getrandbits(128), EPOCH + number * 60_000 * MS, []

    def add(self, name, start, end, attributes, failed=False, is_root=False):
        id, parent = (1, None) if is_root else (len(self.spans) + 2, 1)
        times = (self.began + int(each * MS) for each in (start, end))
        self.spans.append(raw_span(id, parent, name, *times, attributes, self.id, status={"code": 2 * failed}))
        return end


def support_run(number):
    """Of every 20 runs, 2 drop a call, 1 has a call that fails, and 5 run their calls one by one."""
    trace, place = _Trace("support", number), number % 20
    now = asked = trace.add("chat", 5, trace.chance.uniform(400, 700), asks_for(*USUAL_MS))
    for call, (tool, usual) in enumerate(USUAL_MS.items()):
        if (tool, place) in (("fraud_check", 3), ("fraud_check", 8)):
            continue
        start = (now if place % 4 == 0 else asked) + 2
        attributes = tool_attributes(tool) | {"gen_ai.tool.call.id": f"call_{call}"}
        failed = (tool, place) == ("check_stock", 5)
        now = max(now, trace.add(tool, start, start + usual * trace.chance.uniform(0.6, 1.5), attributes, failed))
    now = trace.add("chat", now + 2, now + trace.chance.uniform(300, 600), asks_for())
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "support"}
    trace.add("invoke_agent support", 0, now + 5, agent, is_root=True)
    return trace.spans


def release_run(number):
    """Of every 10 runs, 1 skips the review and 1 is serial."""
    trace, now = _Trace("release", number), 0
    for tool, usual in {"build": 4000, "tests": 9000, "review": 6000}.items():
        if (tool, number % 10) != ("review", 1):
            start = (now if number % 10 == 2 else 0) + 20
            now = max(
                now, trace.add(tool, start, start + usual * trace.chance.uniform(0.7, 1.3), tool_attributes(tool))
            )
    attributes = {"fanout.manifest": RELEASE.to_json(), "fanout.run.id": f"release-{number}"}
    trace.add("release", 0, now + 100, attributes, is_root=True)
    return trace.spans


def fleet(support, releases=0):
    runs = [*map(support_run, range(1, support + 1)), *map(release_run, range(1, releases + 1))]
    return document(*(span for run in runs for span in run))
