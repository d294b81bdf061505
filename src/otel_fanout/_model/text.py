"""Parses times and durations, and formats them and users' names for messages."""

import re
from collections.abc import Collection
from datetime import datetime, timedelta, timezone
from fractions import Fraction
from itertools import islice

import msgspec

MS = 10**6
SECOND = 10**9

_UNITS = {"d": 86_400 * SECOND, "h": 3_600 * SECOND, "m": 60 * SECOND, "s": SECOND, "ms": MS}
_UNIT_WORDS = {
    "d": "days?",
    "h": "hours?|hrs?",
    "ms": "milliseconds?|millis|msecs?",
    "m": "minutes?|mins?",
    "s": "seconds?|secs?",
}
_AMOUNT = r"(?:[0-9]{1,20}(?:\.[0-9]{1,20})?|(?<![0-9])\.[0-9]{1,20})"
_PART = rf"({_AMOUNT}) ?(ms|[dhms])(?:,? and |, | )?"
_RFC_3339 = r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d:\d\d)(?:\.(\d+))?([Zz]|[+-]\d\d:\d\d)"
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def exact(number: float) -> Fraction:
    """The number as it was written: 0.8 is 4/5."""
    return Fraction(str(number))


def parse_duration(value: str | float) -> int:
    """Nanoseconds of `1h30m`, of `2 minutes` or of a number of seconds. Raises ValueError."""
    if not isinstance(value, str):
        return value * SECOND if isinstance(value, int) else int(exact(value) * SECOND)
    text = " ".join(value.lower().split())
    if re.search("[a-z]{2}", text):
        for unit, words in _UNIT_WORDS.items():
            text = re.sub(f"(?<![a-z])(?:{words})(?![a-z])", unit, text)
    if re.fullmatch(_AMOUNT, text):
        text += "s"
    if not re.fullmatch(f"(?:{_PART}){{1,5}}", text):
        raise ValueError(f"{quote(value)} is no duration; write it like 500ms, 30s, 5m, 1h30m or 2d")
    return int(sum(Fraction(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text)))


def spell_duration(nanos: int) -> str:
    """The one spelling that `parse_duration` reads back exactly."""
    for unit, size in _UNITS.items():
        if nanos and nanos % size == 0:
            return f"{nanos // size}{unit}"
    return f"{nanos // MS}.{nanos % MS:06d}".rstrip("0").rstrip(".") + "ms"


def show_duration(nanos: float) -> str:
    """A rounded duration, for a person."""
    for unit, size in _UNITS.items():
        if abs(nanos) >= (size if unit == "s" else 2 * size):
            return f"{nanos / size:.3g} {'min' if unit == 'm' else unit}".replace("1e+03", "1000")
    return f"{nanos / MS:.3g} ms" if not 0 < abs(nanos) < 1000 else f"{nanos:.0f} ns"


def unix_nanos(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def parse_time(text: str) -> int:
    """Unix nanoseconds of an RFC 3339 time with an offset. Raises ValueError."""
    found = re.fullmatch(_RFC_3339, text, re.ASCII)
    if not found:
        raise ValueError(f"{quote(text)} is no RFC 3339 time with an offset")
    day, clock, fraction, offset = found.groups()
    moment = datetime.fromisoformat(f"{day}T{clock}{'+00:00' if offset in 'Zz' else offset}")
    return unix_nanos(moment) + int((fraction or "")[:9].ljust(9, "0"))


def show_time(nanos: int) -> str:
    return (_EPOCH + timedelta(microseconds=nanos // 1000)).strftime("%Y-%m-%dT%H:%M:%SZ")


def printable(text: str) -> str:
    """The text with control characters escaped, so that it cannot steer a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def to_json(value: object) -> bytes:
    """Lone surrogates, as from an undecodable file name, come out escaped."""
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        return msgspec.json.encode(_encodable(msgspec.to_builtins(value)))


def _encodable(data: object) -> object:
    if isinstance(data, dict):
        return {key: _encodable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_encodable, data))
    return data.encode(errors="backslashreplace").decode() if isinstance(data, str) else data


def clip(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."


def quote(name: object) -> str:
    return f"'{printable(clip(str(name), 80))}'"


def listing(names: Collection[str], most: int = 5) -> str:
    shown = ", ".join(map(quote, islice(names, most)))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def split_label(label: str) -> tuple[str, str]:
    """Return the name and the version in a manifest's `name@version`. The version is empty if there is none."""
    name, _, version = label.rpartition("@")
    return (name, version) if name and version.isdecimal() else (label, "")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{'es' if noun.endswith('ch') else 's'}"
