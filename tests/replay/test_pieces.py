"""A file that is read in pieces gives what it gives when it is read whole."""

import json
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout._model import limits
from otel_fanout._sources import inputs
from otel_fanout._sources.files.pieces import pieces_of
from otel_fanout._sources.files.unpacking import PlainFile
from otel_fanout._sources.traces import TraceError
from tests.replay.formats import FORMATS
from tests.support import App, document, finish, manifest, otlp, raw_span

ODD_VALUES = {"text": 'a "quoted" ]}, {\\ \n é 😀', "nan": float("nan"), "low": float("-inf")}


@cache
def spans():
    app = App()
    for _ in range(4):
        with app.span("request", ODD_VALUES), app.parent(manifest("a", "b")):
            finish("a", "b")
    return app.spans


def one_list(**options):
    data = otlp(spans())
    everything = [part["scopeSpans"][0]["spans"][0] for part in data["resourceSpans"]]
    # The members that the spans depend on come after them.
    scoped = {"spans": everything, "scope": {"name": "app"}}
    part = {"scopeSpans": [scoped], "resource": data["resourceSpans"][0]["resource"]}
    return json.dumps({"trace": {"resourceSpans": [part]}, "status": "PARTIAL"}, **options).encode()


@cache
def samples():
    return {name: encode(spans()) for name, encode in FORMATS.items()} | {
        "one-list": one_list(),
        "one-list-indented": one_list(indent=3),
    }


def read(path, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inputs, "PIECE_BYTES", size)
        try:
            traces = inputs.load([str(path)])
        except TraceError as error:
            return error
    return repr((traces.by_id, traces.partial))


@pytest.mark.parametrize("format", [*FORMATS, "one-list", "one-list-indented"])
def test_every_format_gives_the_same_spans_in_pieces(tmp_path, format):
    (path := tmp_path / "trace").write_bytes(samples()[format])
    whole = read(path, 2**30)
    assert "request" in whole
    assert [read(path, size) for size in (300, 1500, 5000)] == [whole] * 3


@pytest.mark.parametrize("format", ["otlp", "otlp-lines", "one-list", "protobuf", "protobuf-framed", "console"])
def test_no_piece_is_much_larger_than_was_asked_for(format):
    content = samples()[format]
    pieces = list(pieces_of(PlainFile("trace", content, len(content)), len(content) // 5))
    assert max(piece.size for piece in pieces) < len(content) / 2


@given(st.data(), st.sampled_from(["otlp", "otlp-lines", "otlp-array", "one-list-indented", "phoenix-rest"]))
def test_damaged_json_is_refused_in_pieces_exactly_if_it_is_refused_whole(tmp_path_factory, data, format):
    content = samples()[format]
    start = data.draw(st.integers(100, len(content)))
    noise = data.draw(st.sampled_from([b"", b",", b"]", b"}", b'"', b"[", b" ", b":"]))
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(content[:start] + noise + content[start + data.draw(st.sampled_from([0, 1, 10**6])) :])
    whole, cut = read(path, 2**30), read(path, data.draw(st.integers(300, 5000)))
    assert isinstance(cut, TraceError) if isinstance(whole, TraceError) else cut == whole


def test_a_list_is_not_cut_at_something_inside_an_item_that_begins_like_one(tmp_path):
    links = [{"traceId": f"{trace:032x}", "spanId": f"{trace:016x}"} for trace in range(1, 9)]
    spans = [raw_span(id, None, ',{"traceId"', 5, 9, links=links) for id in range(1, 21)]
    (path := tmp_path / "trace").write_text(json.dumps(document(*spans)))
    assert {read(path, size) for size in range(1000, 3000, 97)} == {read(path, 2**30)}


def test_an_error_in_a_large_file_names_its_place(tmp_path):
    good = [json.dumps(document(raw_span(id, None, "s", 5, 9))) for id in range(1, 21)]
    (path := tmp_path / "trace").write_text("\n".join([*good, '{"resourceSpans": [}', *good]))
    assert "trace: line 21: not valid JSON" in str(read(path, 300))
    path.write_text("\n".join([*good, good[0].replace('"spanId": "', '"spanId": "x')]))
    assert f"from byte {sum(map(len, good)) + 20:,} on: document 1, span 1: spanId" in str(read(path, 300))


@pytest.mark.parametrize("format", ["otlp", "protobuf", "protobuf-framed", "protobuf-framed-zstd", "mlflow", "jaeger"])
def test_a_value_that_cannot_be_cut_is_refused_past_its_limit(tmp_path, monkeypatch, format):
    app = App()
    with app.span("large", {"text": "x" * 9000}):
        pass
    (path := tmp_path / "trace").write_bytes(FORMATS[format](app.spans))
    monkeypatch.setattr(limits, "VALUE_BYTES", 4000)
    assert "is over the limit" in str(read(path, 300))
