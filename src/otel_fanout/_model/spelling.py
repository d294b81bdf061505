"""Values as people type them, turned into what each key takes: `Status`, `"2"`, `80%`, one id for a list of ids.

It follows the declared types of the keys. A value that it cannot place stays as it is, for the validation to refuse.
"""

import re
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect as kinds

from .text import MS, parse_duration

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NUMBER = r"[0-9]{1,18}(?:\.[0-9]{1,18})?"
_DURATIONS = ("deadline", "max_clock_skew")


class OddNumber(msgspec.Struct, frozen=True):
    """A number in a file that would not print as it was written, such as `3.10` or `007`. It may be meant as text."""

    text: str
    number: int | float

    def __str__(self) -> str:
        return self.text


def read_number(text: str, number: int | float) -> int | float | OddNumber:
    usual = str(number), f"{number}.0", msgspec.json.encode(number).decode()
    return number if text in usual else OddNumber(text, number)


def as_meant(data: object, model: type) -> object:
    return _adapt(data, _kind_of(model), "")


@cache
def _kind_of(model: type) -> kinds.Type:
    return kinds.type_info(model)


def _adapt(value: object, kind: kinds.Type, key: str) -> object:
    options = _options(kind)
    if kinds.VarTupleType in options and (isinstance(value, list | tuple) or not _is_taken_alone(value, options)):
        # A fan-out of one branch is more likely a slip than a list without its brackets.
        items = [value] if _is_one_item(value) and key not in ("required", "optional") else value
        if isinstance(items, list | tuple):
            return [_adapt(each, options[kinds.VarTupleType].item_type, key) for each in items]
    elif isinstance(value, dict):
        return _mapping(value, options)
    elif isinstance(value, str):
        return _text(value, options, key)
    elif isinstance(value, OddNumber | int | float) and not isinstance(value, bool):
        return _number(value, options, key)
    return value


def _options(kind: kinds.Type) -> dict[type, Any]:
    """Return the members of a union by their classes. Any other type is treated as a union of one."""
    if isinstance(kind, kinds.Metadata):
        return _options(kind.type)
    if isinstance(kind, kinds.UnionType):
        return {name: each for member in kind.types for name, each in _options(member).items()}
    return {type(kind): kind}


def _is_taken_alone(value: object, options: dict[type, Any]) -> bool:
    """Whether a key that takes a list also takes this kind of value without one."""
    return (kinds.StructType if isinstance(value, dict) else kinds.StrType) in options


def _is_one_item(value: object) -> bool:
    """Whether the value can stand for a list of one. `a, b` cannot, since it may be one name or two."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"[^\s,;]+", value))
    return isinstance(value, dict) and bool(value)


def _mapping(value: dict[Any, object], options: dict[type, Any]) -> dict[Any, object]:
    if table := options.get(kinds.DictType):
        return {_adapt(key, table.key_type, ""): _adapt(each, table.value_type, "") for key, each in value.items()}
    if kinds.StructType not in options:
        return value
    fields = {field.encode_name: field.type for field in options[kinds.StructType].fields}
    # A key with nothing after it is left out, as when all of its lines are commented out.
    return {
        str(key): _adapt(each, fields[key], key) if key in fields else each
        for key, each in value.items()
        if each is not None or key not in fields
    }


def _text(value: str, options: dict[type, Any], key: str) -> object:
    if kinds.StrType in options and options[kinds.StrType].pattern is None:
        return value
    word = re.sub(r"[\s-]+", "_", value.strip().lower())
    literals = options[kinds.LiteralType].values if kinds.LiteralType in options else ()
    for literal in literals:
        if word == str(literal):
            return literal
    if kinds.BoolType in options:
        return _BOOLEANS.get(word, value)
    if options.keys() & {kinds.IntType, kinds.FloatType} and re.fullmatch(_NUMBER, word):
        return _number(float(word), options, key)
    if key.endswith("_ratio") and (share := re.fullmatch(f"({_NUMBER})_?%", word)):
        return float(f"{share[1]}e-2")
    if key.endswith("_ms"):
        with suppress(ValueError):
            return parse_duration(value) / MS
    return value


def _number(value: OddNumber | int | float, options: dict[type, Any], key: str) -> object:
    number = value.number if isinstance(value, OddNumber) else value
    if key in _DURATIONS:
        return number
    if kinds.StrType in options and options[kinds.StrType].pattern is None:
        is_taken = (kinds.IntType if isinstance(number, int) else kinds.FloatType) in options
        return value if is_taken and value is number else str(value)
    return int(number) if isinstance(number, float) and number.is_integer() else number
