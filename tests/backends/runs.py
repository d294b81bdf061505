"""Runs of one manifest, as OTLP/JSON spans."""

import itertools
import json
import time

from otel_fanout._model.text import MS, SECOND
from tests.support import pairs, raw_span, tool_attributes

_ids = itertools.count(1)


class Run:
    """It owes the tools `a` and `b`. It began `ago` seconds ago, and its calls come at its start and at its end."""

    def __init__(self, tools="ab", ago=1800, lasts=0.05, name="job", **attributes):
        number = next(_ids)
        self.id, self.parent_id = f"{number:032x}", f"{10 * number:016x}"
        self.start = (time.time_ns() - int(ago * SECOND)) // MS * MS
        end = self.start + int(lasts * SECOND)
        manifest = json.dumps({"name": name, "deadline": "1d", "proof": "status", "required": ["a", "b"]})
        attributes["fanout.manifest"] = manifest
        self.parent = raw_span(10 * number, None, "job", self.start, end, attributes, number)
        starts = {"a": self.start + 5 * MS, "b": end - 20 * MS}
        self.calls = [
            raw_span(10 * number + n, 10 * number, it, starts[it], starts[it] + 10 * MS, tool_attributes(it), number)
            for n, it in enumerate(tools, 1)
        ]
        self.spans = [*self.calls, self.parent]
        self.reason = "covered" if tools == "ab" else "required_missing"


def add_runs(backend, runs):
    """Returns the reason that each trace should get."""
    runs = list(runs)
    backend.add(*(span for run in runs for span in run.spans))
    return {run.id: run.reason for run in runs}


def planned_run(item, **keys):
    """`a` plans two items, and `b` does only the other one."""
    task = {"id": "b", "key": "args.item", "items": {"from": "a", "value": "args.items"}}
    manifest = {"name": "job", "deadline": "1d", "proof": "status", "required": ["a", task], **keys}
    run = Run()
    run.parent["attributes"] = pairs({"fanout.manifest": json.dumps(manifest)})
    for call, arguments in zip(run.calls, [{"items": ["other", item]}, {"item": "other"}], strict=True):
        call["attributes"] += pairs({"gen_ai.tool.call.arguments": json.dumps(arguments)})
    return run
