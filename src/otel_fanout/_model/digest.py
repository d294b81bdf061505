"""The digest of a value: SHA-256 of its RFC 8785 form. docs/api.md gives the form of each type."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Set
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec

_SAFE_INTEGER = 2**53 - 1
_SUBCLASSED: dict[type, type] = {Mapping: dict, list: list, tuple: list, int: int, float: float}
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def digest(value: object) -> str:
    """`sha256:<hex>` of the value. Raises TypeError for a type without a documented form, ValueError for a cycle."""
    if isinstance(value, bytes | bytearray | memoryview):
        return "sha256:" + hashlib.sha256(bytes(value) if isinstance(value, memoryview) else value).hexdigest()
    try:
        return "sha256:" + hashlib.sha256(_canonical(value)).hexdigest()
    except RecursionError:
        raise ValueError("cannot digest a value that contains itself or is nested this deep") from None


def json_form(value: object) -> object:
    """The JSON data that stands for the value in its digest. Raises TypeError or RecursionError."""
    return _Form().of(value)


def _canonical(value: object) -> bytes:
    form = _Form()
    data = form.of(value)
    if not form.needs_care:
        return _encode_sorted(data)
    import rfc8785

    return rfc8785.dumps(data)


class _Form:
    """Turns a value into JSON data.

    msgspec writes RFC 8785 many times faster than `rfc8785` does, except for numbers with an exponent and for keys
    outside the Basic Multilingual Plane, which sort differently. Meeting one of those sets `needs_care`.
    """

    needs_care = False

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind is str or kind is bool or value is None:
            return value
        if kind is dict:
            return self._mapping(value)
        if kind is list or kind is tuple:
            return [each if type(each) is str else self.of(each) for each in value]
        if kind is int:
            return value if abs(value) <= _SAFE_INTEGER else {"$int": str(value)}
        if kind is float:
            return self._number(value)
        return self.of(_simpler(value))

    def _mapping(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        try:
            keys = "".join(mapping)
        except TypeError:
            return {"$map": sorted(([self.of(key), self.of(each)] for key, each in mapping.items()), key=_canonical)}
        if not keys.isascii() and max(keys) > "\uffff":
            self.needs_care = True
        return {str.__str__(key): each if type(each) is str else self.of(each) for key, each in mapping.items()}

    def _number(self, number: float) -> object:
        if not math.isfinite(number):
            return {"$float": "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"}
        if number.is_integer() and abs(number) <= _SAFE_INTEGER:
            return int(number)
        if not 1e-4 <= abs(number) < 1e15:
            self.needs_care = True
        return number


def _simpler(value: Any) -> object:
    """One step from any other type towards JSON data."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": digest(value)}
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return value.astimezone(timezone.utc).isoformat().replace("+00:00", "Z")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if isinstance(value, Set):
        return sorted(value, key=_canonical)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return _model_data(value)
    if isinstance(value, str):
        return str.__str__(value)
    for family, plain in _SUBCLASSED.items():
        if isinstance(value, family):
            return plain(value)
    raise TypeError(f"cannot digest a {type(value).__qualname__}; pass JSON data, bytes, a dataclass or a model")


def _model_data(model: Any) -> object:
    # Python mode keeps sets, whose order as JSON lists would differ from process to process.
    data = model.model_dump()
    try:
        _Form().of(data)
    except TypeError:
        return model.model_dump(mode="json")
    return data
