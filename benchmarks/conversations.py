"""Long conversations: what is kept of them, and what reading and judging them costs.

`python -m benchmarks.conversations TURNS` takes another size.
"""

import json
import sys

from benchmarks.harness import race, row
from otel_fanout import Manifest
from otel_fanout._judge.judge import judge
from otel_fanout._model.snapshot import Snapshot
from otel_fanout._model.span import Span
from otel_fanout._model.text import to_json
from otel_fanout._runs.evaluation import record_of

AUTO = Manifest.auto()


def model_spans(turns, calls_in_a_turn):
    """Each span's input repeats the whole conversation. The last output is an answer."""
    history = [json.dumps({"role": "user", "parts": [{"type": "text", "content": "Find out."}]})]
    for turn in range(turns):
        ids = [f"call_{turn}_{number}" for number in range(calls_in_a_turn * (turn < turns - 1))]
        calls = [{"type": "tool_call", "id": id, "name": "search", "arguments": {"query": id}} for id in ids]
        output = json.dumps({"role": "assistant", "parts": calls or [{"type": "text", "content": "Done."}]})
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.input.messages": f"[{','.join(history)}]",
            "gen_ai.output.messages": f"[{output}]",
        }
        yield Span(1, turn + 2, 1, "chat", "app", 10 * turn + 1, 10 * turn + 5, False, attributes)
        replies = [{"type": "tool_call_response", "id": id, "response": "A page of results."} for id in ids]
        history += [output, json.dumps({"role": "tool", "parts": replies})]


def judging(records):
    snapshot = Snapshot("run", [AUTO], 0, 10**9, "success", {record.id: record for record in records})
    assert judge(snapshot).state == "complete"
    return lambda: judge(snapshot)


def measure(turns, calls_in_a_turn):
    label = f"{turns:,} turns of {calls_in_a_turn}"
    spans = list(model_spans(turns, calls_in_a_turn))
    reading, parsing = race(
        lambda: [record_of(span, AUTO) for span in spans],
        lambda: [json.loads(span.attributes["gen_ai.input.messages"]) and None for span in spans],
        rounds=1,
    )
    row(f"read {label}", reading, parsing, "json.loads of the inputs")
    records = [record_of(span, AUTO) for span in spans]
    tenth = [record_of(span, AUTO) for span in model_spans(turns // 10, calls_in_a_turn)]
    row(f"judge {label}", *race(judging(records), judging(tenth), rounds=3), "a tenth as many")
    replies, size = sum(len(record.model.replies) for record in records), sum(len(to_json(it)) for it in records)
    print(f"  kept of {label}: {replies / turns:.1f} replies and {size / turns:,.0f} bytes for each turn")


def main(turns=1000):
    for calls_in_a_turn in (3, 1):
        measure(turns, calls_in_a_turn)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
