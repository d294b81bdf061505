"""Whatever the input, the readers give a result or a clear error. HYPOTHESIS_PROFILE=long tries much more."""

import json
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from otel_fanout import Manifest, ManifestError, attributes, merged
from otel_fanout._checking.judging import check_traces
from otel_fanout._drafting.draft import draft
from otel_fanout._files import load_contract
from otel_fanout._model.schema import read_contract
from otel_fanout._reports.html import as_html
from otel_fanout._reports.json_report import as_json
from otel_fanout._reports.junit import junit_chunks
from otel_fanout._reports.markdown import as_markdown
from otel_fanout._reports.plain import report_lines
from otel_fanout._runs.catalog import Catalog
from otel_fanout._sources.inputs import load
from otel_fanout._sources.traces import TraceError
from tests.replay.formats import FORMATS
from tests.support import APPROVAL, App, finish, manifest

MANIFEST = manifest(
    "a",
    {"id": "b", "tool": "t", "attributes": {"k": 1}, "authority": {"attempt": "x"}},
    optional=["c"],
    overlap=[{"name": "g", "members": ["a", "c"], "min_peak": 2, "min_overlap_ratio": 0.5}],
    parent={"span": "p"},
    join={"span": "merged"},
    revision=APPROVAL,
)
CONTRACT = {"version": 1, "groups": [{"name": "g", "members": ["a"], "max_group_ms": 1.5}]}
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["a", "[1]", '["{}"]', "\ud800", 2**70, "9" * 30]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["id", "name", "x"]), inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = [value for key, value in vars(attributes).items() if key.isupper()] + [
    "gen_ai.operation.name",
    "gen_ai.tool.name",
    "error.type",
]


@cache
def samples():
    app = App()
    with app.fan_out(MANIFEST, "id") as run, app.span("never ends", end_on_exit=False):
        finish("a", "c")
        merged([["a", "ok"]])
        run.revise(MANIFEST.replace(version=2))
    return {name: encode(app.spans) for name, encode in FORMATS.items()}


def with_a_value_changed(data, draw):
    holder = root = [json.loads(json.dumps(data))]
    key = 0
    while isinstance(holder[key], dict | list) and holder[key] and draw(st.integers(0, 7)):
        holder = holder[key]
        key = draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = draw(values)
    return json.dumps(root[0]).encode()


def with_bytes_changed(content, draw):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        noise = draw(
            st.binary(max_size=3)
            | st.sampled_from([b"&a ", b"*a", b"!!", b"? ", b"<<: ", b"\t", b"---\n", b"%", b"0o", b"\\u"])
        )
        content = content[:start] + noise + content[start + draw(st.sampled_from([0, 1, 9, 10**6])) :]
    return content


def read(content, suffix, reader, error):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"input{suffix}")
        path.write_bytes(content)
        message = None
        try:
            reader(str(path))
        except error as refused:
            message = str(refused)
        assert message is None or (message.startswith(str(path)) and message.isprintable())


def check_file(path):
    traces = load([path])
    report = check_traces(traces, Catalog([MANIFEST]), read_contract(CONTRACT))
    assert json.loads(as_json(report))["status"] == report.status != "pass"
    assert b"".join(junit_chunks(report)).startswith(b"<?xml")
    assert as_html(report).rstrip().endswith(b"</html>")
    assert as_markdown(report).decode().replace("\n", "").isprintable()
    assert all(text.isprintable() for line in report_lines(report) for text, _ in line)
    with suppress(TraceError, ManifestError):
        draft(traces)


@given(st.data(), st.sampled_from([".json", ".yaml"]), st.booleans())
def test_manifests_and_contracts(data, suffix, is_contract):
    sample, reader = (CONTRACT, load_contract) if is_contract else (json.loads(MANIFEST.to_json()), Manifest.load)
    read(with_a_value_changed(sample, data.draw), suffix, reader, ManifestError)
    yaml = (Path(__file__).parents[2] / "manifests" / "release.yaml").read_bytes()
    read(
        with_bytes_changed(data.draw(st.sampled_from([yaml, json.dumps(sample).encode()])), data.draw),
        suffix,
        reader,
        ManifestError,
    )


@given(st.data(), st.sampled_from(list(FORMATS)))
def test_damaged_trace_files(data, format):
    read(with_bytes_changed(samples()[format], data.draw), "", check_file, TraceError)


@given(st.data(), st.sampled_from(["otlp", "jaeger"]))
def test_traces_with_a_wrong_value(data, format):
    read(with_a_value_changed(json.loads(samples()[format]), data.draw), "", check_file, TraceError)


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(KEYS), values), min_size=1, max_size=3))
def test_traces_with_wrong_attributes(changes):
    trace = json.loads(samples()["jaeger-bare-from-zipkin"])
    for place, key, value in changes:
        trace["spans"][-1 - place]["tags"].append({"key": key, "value": value})
    read(json.dumps(trace).encode(), "", check_file, TraceError)
