"""Python values as plain JSON data, and the promise that reading one leaves it as it was."""

import dataclasses
import enum
import io
import json
from collections import deque
from collections.abc import Iterable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout import allows, attest, branch, digest, merged, verify
from otel_fanout._dialects.content import ABSENT, RESULT, result_of
from otel_fanout._dialects.envelopes import after_validation, result_from
from otel_fanout._live.api import observed
from otel_fanout._model.span import Span
from tests.support import manifest


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Box:
    item: Any


class Aliased(pydantic.BaseModel):
    order_id: int = pydantic.Field(alias="orderId")
    link: pydantic.HttpUrl = pydantic.HttpUrl("https://example.com/")


def seen_live(value):
    return result_from(value, "app", with_data=True).data


def seen_in_a_file(text):
    return result_of(Span(1, 1, None, "s", "app", 5, 9, False, {RESULT: text}))


@pytest.mark.parametrize(
    "value",
    [
        {"id": 1234567890123456789, "failed": {101: "x", 102: "x"}},
        {True: 1, 1.5: 2, UUID(int=1): 3, Colour.RED: 4, date(2027, 1, 2): 5},
        [2**80, float("nan"), float("inf"), b"\xfb\xff", Decimal("1.10"), timedelta(seconds=1.5)],
        [datetime(2027, 1, 2, 3, tzinfo=zone) for zone in (None, timezone.utc, timezone(timedelta(hours=2)))],
        Box((1, [Colour.RED], {2})),
        Aliased(orderId=7),
    ],
    ids=range(6),
)
def test_a_result_is_the_data_that_pydantic_would_write_for_a_model(value):
    writer = pydantic.TypeAdapter(Any, config={"ser_json_bytes": "base64"})
    assert seen_live(value) == seen_in_a_file(writer.dump_json(value, by_alias=True).decode())


def test_a_set_has_the_same_order_in_every_process():
    assert seen_live(deque([{10, "b", 2, "a"}, Loose(item={"b", "a"})])) == [[2, 10, "a", "b"], {"item": ["a", "b"]}]


words = st.sampled_from(["content", "text", "type", "tool_call_id", "update", "goto", "result", "isError", "ok", "{}"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | st.integers(), inner, max_size=3),
    max_leaves=12,
)


@given(st.lists(values, max_size=2) | st.dictionaries(words, values, max_size=3))
def test_a_result_is_the_same_from_an_integration_as_from_its_recorded_text(value):
    assert seen_live(value) == seen_in_a_file(json.dumps(value))


@dataclasses.dataclass
class Command:
    update: Any
    goto: Any = ()
    graph: Any = None
    resume: Any = None


@pytest.mark.parametrize("as_pairs", [False, True])
def test_a_command_gives_its_last_tool_message_whatever_else_it_holds(as_pairs):
    messages = [{"content": text, "tool_call_id": "c1"} for text in ("earlier", '{"rows": 3}')]
    update = {"client": object(), "history": [*messages, {"content": "no tool's"}], "todos": [{"content": "a"}]}
    assert seen_live(Command(list(update.items()) if as_pairs else update)) == {"rows": 3}
    assert seen_live(Command({"step": 2})) == {"step": 2}


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("value", [{"ok": False, "socket": object()}, {"error": OSError()}])
def test_a_part_without_a_json_form_hides_no_error(value, with_data):
    assert result_from(value, "app", with_data=with_data).looks_like_error


def test_an_argument_without_a_json_form_stays_as_the_model_wrote_it():
    validated = {"order": 42, "rows": iter([1]), "amount": Decimal("1.50"), "context": object(), "page": 1}
    written = '{"order": "0042", "rows": [1], "amount": "1.50"}'
    assert after_validation(written, validated) == {"order": 42, "rows": [1], "amount": 1.5, "page": 1}


class Lazy(pydantic.BaseModel):
    item: Iterable[str]


class Loose(pydantic.BaseModel, extra="allow"):
    item: Any = None


class Eager(pydantic.BaseModel):
    item: Any

    @pydantic.field_serializer("item")
    def _as_list(self, item):
        return list(item)


HOLDERS = {
    "bare": lambda rows: rows,
    "list": lambda rows: [rows],
    "key": lambda rows: {rows: 1},
    "dataclass": Box,
    "lazy_model": lambda rows: Lazy(item=rows),
    "nested_model": lambda rows: Loose(item={"pages": [Box(Lazy(item=rows))]}),
    "extra_field": lambda rows: Loose(other=rows),
    "serializer": lambda rows: Eager(item=rows),
}
SOURCES = {
    "generator": lambda: (row for row in ["a\n", "b\n"]),
    "iterator": lambda: iter(["a\n", "b\n"]),
    "file": lambda: io.StringIO("a\nb\n"),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("source", SOURCES)
def test_nothing_that_reads_a_value_consumes_it(app, holder, source):
    value = HOLDERS[holder](rows := SOURCES[source]())
    with pytest.raises(TypeError, match="cannot digest"):
        digest(value)
    assert seen_live(value) is ABSENT
    with app.fan_out(manifest({"id": "a", "key": "args.item", "max_calls": 1})), branch("a") as span:
        attest(value, verified=True)
        verify("a", True, value)
        merged([value], by_branch={"a": value})
        assert allows("a", {"item": value}).reason == "content_unavailable"
        for report in (observed.set_arguments, observed.set_validated_arguments, observed.set_result):
            report(span, value)
    assert list(rows) == ["a\n", "b\n"]


def test_a_field_that_a_model_excludes_does_not_keep_it_from_a_digest():
    class Page(pydantic.BaseModel):
        url: str
        body: Any = pydantic.Field(exclude=True)

    assert digest(Page(url="u", body=io.StringIO("text"))) == digest({"url": "u"})


def test_merged_takes_the_very_value_that_a_tool_with_an_expectation_returned(app):
    returned = {"failed": {101: "x"}, "at": datetime(2027, 1, 2, tzinfo=timezone(timedelta(hours=2)))}
    with app.fan_out(manifest({"id": "a", "expect": "size(result.failed) == 1"})):
        with app.tool("a") as span:
            observed.set_result(span, returned)
        merged([returned])
    assert app.replayed() == [app.last] == [("complete", "covered")]
