"""The stretch of time that `--since` and `--until` choose."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from itertools import pairwise
from typing import NamedTuple

from ..._model.text import parse_duration, parse_time, quote, show_time, unix_nanos
from .address import BackendError

DEFAULT_SINCE = "1h"


class Window(NamedTuple):
    """Unix nanoseconds. The window includes `since` and excludes `until`."""

    since: int
    until: int

    @property
    def length(self) -> int:
        return self.until - self.since

    def split(self, count: int) -> list["Window"]:
        edges = [self.since + self.length * number // count for number in range(count + 1)]
        return [Window(since, until) for since, until in pairwise(edges)]

    def includes(self, moment: int) -> bool:
        return self.since <= moment < self.until

    def __str__(self) -> str:
        return f"from {show_time(self.since)} to {show_time(self.until)}"


def parse_window(since: str | None, until: str | None, now: int, prefix: str = "--") -> Window:
    """`prefix` is what the two options' names start with."""
    since_option, until_option = f"{prefix}since", f"{prefix}until"
    window = Window(
        parse_moment(since_option, DEFAULT_SINCE if since is None else since, now),
        now if until is None else min(now, parse_moment(until_option, until, now)),
    )
    if window.length <= 0:
        default = f", which is {DEFAULT_SINCE} ago unless it is given," if since is None else ""
        raise BackendError(f"the window {window} is empty; {since_option}{default} must be before {until_option}")
    return window


def parse_moment(option: str, text: str, now: int) -> int:
    """A duration counts back from now. A date or a time without an offset is in the machine's time zone."""
    text = text.strip()
    # A bare number might be seconds, a year or a Unix time.
    if not re.fullmatch(r"[\d.]+", text):
        with suppress(ValueError):
            return max(0, now - parse_duration(text.lower().removesuffix(" ago")))
        with suppress(ValueError):
            return max(0, parse_time(text))
        with suppress(ValueError, OverflowError, OSError):
            return max(0, unix_nanos(datetime.fromisoformat(re.sub("[Zz]$", "+00:00", text)).astimezone()))
    raise BackendError(
        f"{option}: {quote(text)} is neither a duration, such as 24h, nor a time, such as 2027-01-03 or "
        "2027-01-03T09:00:00Z"
    )


def rfc_3339(nanos: int) -> str:
    """Cut to milliseconds, which every backend accepts."""
    moment = datetime.fromtimestamp(0, timezone.utc) + timedelta(milliseconds=nanos // 1_000_000)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
