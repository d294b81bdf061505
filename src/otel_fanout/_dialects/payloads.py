"""From a recorded attribute or a Python value to JSON data, within the limits on its size and depth."""

import json
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import msgspec

from .._model import limits
from .._model.plain import plain_data
from .._model.values import Attributes
from .._signals import raised_by_signal_handler
from .shapes import BLANKS, PLACEHOLDERS

ABSENT = msgspec.UNSET
"""Stands for content that is not known. That is not the same as content that is empty or null."""

_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode


def first_recorded(attributes: Attributes, keys: Iterable[str]) -> str | None:
    """Return the first of the keys under which the span has content."""
    for key in keys:
        if key in attributes and not (key in BLANKS and attributes.get(BLANKS[key]) in ("{}", {})):
            return key
    return None


def as_data(value: object) -> Any:
    """Return JSON data if the text is JSON, and else the text.

    Return ABSENT if the text was redacted, is cut short or is past a limit.
    """
    if value is ABSENT:
        return ABSENT
    try:
        text = value if isinstance(value, str) else _as_json(value)
        if _is_too_large(text):
            return ABSENT
        data = _parse(text)
    except (TypeError, ValueError, RecursionError):
        return ABSENT
    if isinstance(data, str):
        return ABSENT if data.startswith(PLACEHOLDERS) else data
    return ABSENT if text.count("[") + text.count("{") > limits.CONTENT_NESTING and _is_too_deep(data) else data


def read_stored(attribute: object, type: Any) -> Any:
    """Decode an attribute in which otel-fanout has stored JSON. Return None if it is absent, or has been cut."""
    if attribute is None:
        return None
    try:
        return msgspec.json.decode(attribute if isinstance(attribute, str) else _encode(attribute), type=type)
    except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError):
        return None


def copy_as_data(value: object, decimal: Callable[[Decimal], object] = str) -> Any:
    """Return a copy of a Python value as JSON data, or ABSENT if it has no such form. Text is not decoded."""
    try:
        data = plain_data(value, decimal)
    except Exception:  # It is not logged, since its message could quote the value.
        if raised_by_signal_handler():
            raise
        return ABSENT
    return data if isinstance(data, str) else as_data(data)


def _as_json(data: object) -> str:
    try:
        return _encode(data).decode()
    except UnicodeError:
        return json.dumps(data)


def _is_too_large(text: str) -> bool:
    if 4 * len(text) <= limits.CONTENT_BYTES:
        return False
    return len(text) > limits.CONTENT_BYTES or len(text.encode(errors="replace")) > limits.CONTENT_BYTES


def _parse(text: str) -> object:
    is_structured = text.lstrip().startswith(("{", "[", '"'))
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        if not is_structured:
            return text
        is_cut = "truncated" in str(error)
    try:
        # Python's own reader takes what its writer gives: NaN, half of a surrogate pair, numbers of any size.
        return json.loads(text, parse_int=_integer)
    except json.JSONDecodeError as error:
        ends_in_a_number = error.msg != "Extra data" and not text[error.pos :].strip("+-.eE")
        if is_cut or ends_in_a_number or error.msg.startswith("Unterminated string"):
            raise
        return text


def _integer(digits: str) -> int | float:
    # int() takes quadratic time, and refuses several thousand digits.
    return int(digits) if len(digits) <= 600 else float(digits)


def _is_too_deep(data: object) -> bool:
    level: list[Any] = [data]
    for _ in range(limits.CONTENT_NESTING):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if type(inner) is dict or type(inner) is list
        ]
        if not level:
            return False
    return True
