"""A race of LangGraph's that the framework suite meets only now and then, here with fixed times."""

import pytest

from otel_fanout import Manifest
from otel_fanout.testing import check

MS = 1_000_000
MANIFEST = Manifest(
    name="research", deadline="1m", required=["a", "b", "c"], proof="status", overlap=[{"name": "all", "min_peak": 3}]
)


def span(id, name, start, end, attributes):
    return {
        "traceId": "1" * 32,
        "spanId": f"{id:016x}",
        "parentSpanId": f"{1:016x}" if id > 1 else "",
        "name": name,
        "startTimeUnixNano": (1000 + start) * MS,
        "endTimeUnixNano": (1000 + end) * MS,
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }


def tool(id, name, start, end, stalled_before, stalled_after):
    stalls = f"[7, {stalled_before * MS}, {stalled_after * MS}]"
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "fanout.replay.stalls": stalls}
    return span(id, f"execute_tool {name}", start, end, attributes)


@pytest.mark.parametrize(
    ("first_two_stalled", "status"), [(400, "inconclusive"), (0, "pass")], ids=["all_block", "the_last_blocks"]
)
def test_early_spans_that_meet_only_between_blocking_bodies_prove_nothing(first_two_stalled, status):
    spans = [
        span(1, "run", 0, 700, {"fanout.manifest": "research"}),
        tool(2, "a", 0, 420, 0, first_two_stalled),
        tool(3, "b", 0, 420, 0, first_two_stalled),
        tool(4, "c", 400, 620, first_two_stalled, first_two_stalled + 200),
    ]
    scopes = [{"scope": {"name": "opentelemetry.instrumentation.genai.langchain"}, "spans": spans}]
    [run] = check({"resourceSpans": [{"scopeSpans": scopes}]}, manifests=MANIFEST)["runs"]
    assert (run["state"], run["overlap"]["peak"], run["overlap"]["status"]) == ("complete", 3, status)
