"""From a Python value to plain JSON data, as a framework would write it for a model.

Reading a value never consumes or changes it. An iterator, such as a generator or a file, therefore has no JSON form,
and neither has a value that holds one. `digest.py` takes values apart with the same functions.
"""

import dataclasses
import math
from base64 import urlsafe_b64encode
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Set
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

from .text import to_json

_SCALARS = frozenset({str, int, float, bool, type(None)})
_BUILTIN_OF: dict[type, type] = {Mapping: dict, list: list, tuple: list, deque: list, int: int, float: float}


class NoJsonFormError(TypeError):
    """The message names the value's type, and never quotes the value."""

    def __init__(self, value: object) -> None:
        super().__init__(f"a {type(value).__qualname__}")


def plain_data(value: Any, decimal: Callable[[Decimal], object] = str) -> Any:
    """Return a copy that is made only of JSON's types. Raises NoJsonFormError, or RecursionError for a cycle."""
    kind = type(value)
    if kind in _SCALARS:
        return None if kind is float and not math.isfinite(value) else value
    if kind is dict:
        return {_key_text(key): plain_data(item, decimal) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [plain_data(item, decimal) for item in value]
    if isinstance(value, Set):
        # The order of a set differs from process to process, and a key or a digest must not.
        return sorted((plain_data(item, decimal) for item in value), key=_numbers_first)
    if is_model(value):
        return convert_model(value, lambda data: plain_data(data, decimal), by_alias=True, warnings=False)
    return plain_data(decimal(value) if isinstance(value, Decimal) else _as_a_model_sees_it(value), decimal)


def _key_text(key: object) -> str:
    data = key if type(key) is str else plain_data(key)
    return data if isinstance(data, str) else to_json(data).decode()


def _numbers_first(item: object) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, int | float) else (True, to_json(item))


def _as_a_model_sees_it(value: object) -> object:
    if isinstance(value, bytes | bytearray | memoryview):
        return urlsafe_b64encode(bytes(value)).decode()
    if isinstance(value, datetime | time):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return msgspec.to_builtins(value)
    return repr(value) if isinstance(value, BaseException) else simplify(value)


def simplify(value: Any) -> object:
    """Take one step towards JSON data, for the types that a digest and plain data treat alike."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if (fields := fields_of(value)) is not None:
        return fields
    for family, builtin in _BUILTIN_OF.items():
        if isinstance(value, family) and not isinstance(value, Iterator):
            return builtin(value)
    raise NoJsonFormError(value)


def is_model(value: object) -> bool:
    """Whether it is a pydantic model. This package does not import pydantic."""
    return hasattr(type(value), "model_dump")


def fields_of(value: Any) -> dict[str, Any] | None:
    """Return the fields of a dataclass, a struct or a model as they are, or None for any other value."""
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if not is_model(value):
        return None
    excluded = {name for name, field in getattr(type(value), "model_fields", {}).items() if field.exclude}
    fields = getattr(value, "__dict__", {}) | (getattr(value, "model_extra", None) or {})
    return {name: item for name, item in fields.items() if name not in excluded}


def convert_model(model: Any, convert: Callable[[object], Any], **options: object) -> Any:
    """Return what `convert` makes of a model's data. `options` go to its `model_dump`."""
    # Pydantic, or a serializer of the application's, would read an iterator to its end.
    _refuse_iterators(model)
    # Python mode keeps sets, which JSON mode would turn into lists in any order.
    data = model.model_dump(**options)
    try:
        return convert(data)
    except NoJsonFormError:
        return convert(model.model_dump(mode="json", **options))


def _refuse_iterators(model: object) -> None:
    seen, waiting = {id(model)}, [model]
    for value in waiting:
        if isinstance(value, Iterator | AsyncIterator):
            raise NoJsonFormError(value)
        for part in _parts_of(value):
            if type(part) not in _SCALARS and id(part) not in seen:
                seen.add(id(part))
                waiting.append(part)


def _parts_of(value: object) -> Any:
    if isinstance(value, list | tuple | deque | Set):
        return value
    return (value if isinstance(value, Mapping) else fields_of(value) or {}).values()
