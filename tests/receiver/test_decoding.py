"""A large protobuf body is cut into pieces, which must hold the same spans."""

import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from otel_fanout._model import limits
from otel_fanout._receiver import protobuf_pieces
from otel_fanout._receiver.protobuf_pieces import TooManyObjectsError, pieces
from otel_fanout._sources.files import otlp_protobuf
from otel_fanout._sources.traces import TraceError
from tests.receiver.serving import Trace, protobuf
from tests.support import resource_spans


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(protobuf_pieces, "_PIECE_BYTES", 1000)


def random_body(chance):
    trace, parts = Trace(), []
    for number in range(chance.randint(1, 4)):
        spans = [trace.tool("a", {"text": "x" * chance.choice([1, 300, 3000])}) for _ in range(chance.randrange(20))]
        parts.append(resource_spans(spans, f"scope {number}", {"service.name": "s" * chance.choice([1, 2000])}))
        parts[-1]["scopeSpans"] += [{"scope": {"name": "other"}, "spans": [trace.tool("b")]}]
    return protobuf({"resourceSpans": parts})


def spans_in(body):
    return [span for piece in pieces(body, TracesData.DESCRIPTOR) for span in otlp_protobuf.read(piece)]


@pytest.mark.parametrize("seed", range(10))
def test_the_pieces_hold_the_spans_of_the_whole_also_when_it_is_damaged(seed):
    chance = random.Random(seed)
    body = random_body(chance) + b"\x7d\x01\x02\x03\x04"  # an unknown field
    assert spans_in(body) == list(otlp_protobuf.read(body))
    with pytest.raises(TraceError):
        spans_in(body[:-7])


def test_a_span_may_be_large_for_its_text_but_not_for_its_parts(monkeypatch):
    monkeypatch.setattr(limits, "SPAN_FIELDS", 100)
    trace = Trace()
    assert spans_in(protobuf({"resourceSpans": [resource_spans([trace.tool("a", {"text": "x" * 10**5})])]}))
    with pytest.raises(TooManyObjectsError):
        spans_in(protobuf({"resourceSpans": [resource_spans([trace.tool("a", {"list": [1] * 1000})])]}))


def test_a_resource_may_not_be_large_for_its_parts_either(monkeypatch):
    monkeypatch.setattr(limits, "SPAN_FIELDS", 100)
    with pytest.raises(TooManyObjectsError, match="100 fields"):
        spans_in(protobuf({"resourceSpans": [resource_spans([Trace().tool("a")], "scope", {"list": [1] * 1000})]}))


@pytest.mark.parametrize(
    ("limit", "value", "message"), [("REQUEST_FIELDS", 150, "150 fields"), ("REQUEST_BYTES", 1000, "so large a")]
)
def test_the_work_of_cutting_is_bounded(monkeypatch, limit, value, message):
    trace = Trace()
    part = resource_spans([trace.tool("a") for _ in range(100)], "scope", {"service.name": "s" * 800})
    body = protobuf({"resourceSpans": [part]})
    assert len(spans_in(body)) == 100
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TooManyObjectsError, match=message):
        spans_in(body)
