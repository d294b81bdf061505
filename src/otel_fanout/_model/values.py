"""Attribute values, as SDKs and backends hand them over."""

import json
import re
from binascii import unhexlify
from collections.abc import Mapping
from typing import Any

Attributes = Mapping[str, Any]

_is_normal_digest = re.compile("sha256:[0-9a-f]{64}").fullmatch
_DIGEST_BYTES = {"sha256": 32, "sha512": 64}


def read_digest(value: object) -> str | None:
    """Normalize a digest: `sha256:` and 64 hex digits, those digits alone, or `sha512:` and 128 digits."""
    if not isinstance(value, str):
        return None
    if _is_normal_digest(value):
        return value
    algorithm, _, digits = (value if ":" in value else f"sha256:{value}").partition(":")
    try:
        raw = unhexlify(digits)
    except ValueError:
        return None
    return f"{algorithm}:{digits}".lower() if len(raw) == _DIGEST_BYTES.get(algorithm.lower()) else None


def read_boolean(value: object) -> bool | None:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower())
    return value if isinstance(value, bool) else None


def read_integer(value: object) -> int | None:
    """Read an integer, also from text, since Zipkin turns every value into text."""
    if isinstance(value, str) and re.fullmatch("-?[0-9]{1,19}", value):
        value = int(value)
    return value if type(value) is int and abs(value) < 2**63 else None


def read_list(value: object) -> list[Any]:
    """Read a list, also from JSON text, which is how Jaeger and Zipkin hold one."""
    if isinstance(value, str) and value.startswith("["):
        try:
            return list(json.loads(value))
        except (ValueError, RecursionError):
            return [value]
    return list(value) if isinstance(value, list | tuple) else [value]


def attribute_text(value: object) -> str:
    """Selectors compare values as text, since some backends keep nothing else."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
