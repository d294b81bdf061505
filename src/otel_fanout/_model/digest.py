"""The digest of a value: SHA-256 of its RFC 8785 form. docs/api.md gives the form of each type."""

import hashlib
import math
from collections.abc import Set
from datetime import datetime, timedelta, timezone
from enum import Enum
from typing import Any

import msgspec

from .plain import NoJsonFormError, convert_model, is_model, simplify

_SAFE_INTEGER = 2**53 - 1
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def digest(value: object) -> str:
    """Return `sha256:<hex>`. Raises TypeError for a type without a documented form, and ValueError for a cycle."""
    if isinstance(value, bytes | bytearray | memoryview):
        return "sha256:" + hashlib.sha256(bytes(value) if isinstance(value, memoryview) else value).hexdigest()
    try:
        return "sha256:" + hashlib.sha256(_canonical(value)).hexdigest()
    except NoJsonFormError as error:
        raise TypeError(f"cannot digest {error}; pass JSON data, bytes, a dataclass or a model") from None
    except RecursionError:
        raise ValueError("cannot digest a value that contains itself or is nested this deep") from None


def _canonical(value: object) -> bytes:
    form = _DigestForm()
    data = form.of(value)
    if not form.needs_slow_writer:
        return _encode_sorted(data)
    import rfc8785

    return rfc8785.dumps(data)


class _DigestForm:
    """Turns a value into the JSON data that stands for it in its digest.

    msgspec writes RFC 8785 many times faster than `rfc8785` does, except for numbers with an exponent and for keys
    outside the Basic Multilingual Plane, which sort differently. Either of those sets `needs_slow_writer`.
    """

    needs_slow_writer = False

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
        return convert_model(value, self.of) if is_model(value) else self.of(_simpler(value))

    def _mapping(self, mapping: dict[Any, Any]) -> dict[str, Any]:
        try:
            keys = "".join(mapping)
        except TypeError:
            return {"$map": sorted(([self.of(key), self.of(each)] for key, each in mapping.items()), key=_canonical)}
        if not keys.isascii() and max(keys) > "\uffff":
            self.needs_slow_writer = True
        return {str.__str__(key): each if type(each) is str else self.of(each) for key, each in mapping.items()}

    def _number(self, number: float) -> object:
        if not math.isfinite(number):
            return {"$float": "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"}
        if number.is_integer() and abs(number) <= _SAFE_INTEGER:
            return int(number)
        if not 1e-4 <= abs(number) < 1e15:
            self.needs_slow_writer = True
        return number


def _simpler(value: Any) -> object:
    """Take one step from any other type towards JSON data."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, bytes | bytearray | memoryview):
        return {"$bytes": digest(value)}
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return value.astimezone(timezone.utc).isoformat().replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Set):
        return sorted(value, key=_canonical)
    return simplify(value)
