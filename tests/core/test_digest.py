import dataclasses
import enum
import hashlib
from collections import OrderedDict, namedtuple
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from otel_fanout import digest


def sha(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


json_data = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(1 - 2**53, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=12,
)


@given(json_data)
def test_json_data_is_hashed_in_its_rfc_8785_form(value):
    assert digest(value) == sha(rfc8785.dumps(value))


@pytest.mark.parametrize(
    "value",
    [{"\U0001f600": 1, "\ufb33": 2}, [1e-4, 9.9e-5, 1e-7, 1e15 + 0.5, 1e16, 1e21, -0.0, 0.1], "\x7f\x1f\u2028/\b"],
)
def test_the_corners_of_rfc_8785(value):
    for each in [value, *(value if isinstance(value, list) else [])]:
        assert digest(each) == sha(rfc8785.dumps(each))


@dataclasses.dataclass
class Page:
    url: str


class Struct(msgspec.Struct):
    url: str


class Model:
    def model_dump(self, mode="python"):
        return {"url": object() if mode == "python" else "u"}


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "form"),
    [
        (b"raw", b"raw"),
        (memoryview(b"raw"), b"raw"),
        ([b"raw"], b'[{"$bytes":"%s"}]' % sha(b"raw").encode()),
        (Page("u"), b'{"url":"u"}'),
        (Struct("u"), b'{"url":"u"}'),
        (Model(), b'{"url":"u"}'),
        (OrderedDict(b=1, a=(2,)), b'{"a":[2],"b":1}'),
        (namedtuple("Pair", "x y")(1, 2), b"[1,2]"),
        ({"b", "a", 1}, b'["a","b",1]'),
        ({2: "x", 1: "y"}, b'{"$map":[[1,"y"],[2,"x"]]}'),
        (2**53, b'{"$int":"9007199254740992"}'),
        (-(2**63), b'{"$int":"-9223372036854775808"}'),
        (
            [float("nan"), float("inf"), -float("inf")],
            b'[{"$float":"NaN"},{"$float":"Infinity"},{"$float":"-Infinity"}]',
        ),
        (date(2027, 1, 2), b'"2027-01-02"'),
        (datetime(2027, 1, 2, 3, tzinfo=timezone(timedelta(hours=2))), b'"2027-01-02T01:00:00Z"'),
        (datetime(2027, 1, 2, 3), b'"2027-01-02T03:00:00"'),
        (timedelta(seconds=1.5), b"1.5"),
        ([Decimal("1.10"), UUID(int=1), Colour.RED], b'["1.10","00000000-0000-0000-0000-000000000001","red"]'),
    ],
)
def test_each_other_type_has_its_documented_form(value, form):
    assert digest(value) == sha(form)


def test_what_has_no_form_is_refused_and_left_untouched():
    items = iter([1])
    for value in (object(), items, Page):
        with pytest.raises(TypeError, match="cannot digest"):
            digest(value)
    assert list(items) == [1]
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        digest(loop)
