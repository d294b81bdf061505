"""The receiver drops content before it judges. For real traces of every dialect, that must change no verdict."""

import copy
import json
import time

import pytest

from otel_fanout import Manifest
from otel_fanout.testing import check
from tests.cli.test_captures import CAPTURES
from tests.receiver.serving import Server, Trace
from tests.replay.exports import spans_of

EXPECTING = [{"id": id, "expect": "size(string(result)) > 0", "key": "args.query"} for id in ("docs", "code", "tests")]
MANIFESTS = {
    "auto": None,
    "status": {"proof": "status", "required": ["docs", "code", "tests"]},
    "expressions": {"required": EXPECTING},
}


def as_if_new(data, manifest):
    """With trace ids of its own, later by whole seconds, and with the manifest's name on each root."""
    data, traces = copy.deepcopy(data), {}
    spans = [span for span, _, _ in spans_of(data)]
    # Far apart, so that no call without a context falls into the run of another capture.
    start = time.time_ns() // 10**9 + 100 * Trace().id
    shift = (start - min(int(span["startTimeUnixNano"]) for span in spans) // 10**9) * 10**9
    for span in spans:
        span["traceId"] = traces.setdefault(span["traceId"], Trace().hex)
        span |= {key: str(int(span[key]) + shift) for key in span.keys() & {"startTimeUnixNano", "endTimeUnixNano"}}
        if manifest and not span.get("parentSpanId"):
            span["attributes"] = [
                *span.get("attributes", ()),
                {"key": "fanout.manifest", "value": {"stringValue": "job"}},
            ]
    return data


@pytest.mark.parametrize("keys", MANIFESTS.values(), ids=MANIFESTS)
def test_each_capture_gives_the_verdict_of_check(keys, tmp_path):
    manifest = keys and Manifest(name="job", deadline="1m", **keys)
    (tmp_path / "job.json").write_text((manifest or Manifest.auto()).to_json())
    expected = {}
    with Server("--manifest", tmp_path, "--give-up", "0s") as server:
        for name, capture in CAPTURES.items():
            data = as_if_new(capture["trace"], manifest)
            assert server.post(json.dumps(data)).status == 200
            runs = check(data, manifests=tmp_path)["runs"]
            expected |= {(run["trace_id"], run["span_id"]): (name, run) for run in runs}
        server.settle()
        server.settle()
        listed = {(run["trace_id"], run["span_id"]): run for run in server.runs() if run["manifest"] != "marker@1"}
    fields = ("state", "reason", "overlap", "branches")
    differing = [
        (name, run["reason"], listed.get(id, {}).get("summary"))
        for id, (name, run) in expected.items()
        if [listed.get(id, {}).get(key) for key in fields] != [run[key] for key in fields]
    ]
    assert (differing, listed.keys() - expected.keys()) == ([], set())
    assert len(expected) > len(CAPTURES) * 0.8
    assert "complete" in {run["state"] for run in listed.values()}
