"""Addresses such as `phoenix+http://localhost:6006/my-project`. Every command imports this, so it loads no client."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from ..._model.text import printable
from ..traces import TraceError

HEADERS_VARIABLE = "OTEL_FANOUT_SOURCE_HEADERS"
KINDS = ("phoenix", "langfuse", "mlflow", "jaeger", "tempo")
_EXAMPLE = "phoenix+http://localhost:6006/my-project"


class BackendError(TraceError):
    """A backend could not be read or written. The message holds no credentials."""


class Address(NamedTuple):
    kind: str
    server: str
    """The URL of the backend's root, without a slash at its end."""
    name: str | None
    """The project, experiment or service."""

    def __str__(self) -> str:
        return printable(f"{self.kind}+{self.server}" + (f"/{quote(self.name, safe='')}" if self.name else ""))


def is_address(argument: str) -> bool:
    """Any URL counts, so that a mistyped address is not reported as a missing file, with its password."""
    return re.match(r"\s*[A-Za-z][\w+.-]+://", argument) is not None


def parse_address(text: str) -> Address:
    """No error repeats the text, which may hold a secret."""
    kind, _, url = text.strip().partition("+")
    kind = kind.lower()
    if kind not in KINDS or not re.match("(?i)https?://", url):
        prefixes = ", ".join(f"{each}+" for each in KINDS)
        raise BackendError(f"a backend's address is one of {prefixes} and then its URL, as in {_EXAMPLE}")
    if "@" in url or "?" in url or "#" in url:
        raise BackendError(
            f"a backend's address cannot hold '@', '?' or '#'; put credentials in {HEADERS_VARIABLE} or in the "
            "backend's own variables, and write these characters in a name as %40, %3F and %23"
        )
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        has_host = False
    if not has_host:
        raise BackendError(f"the {kind}+ address has no valid host and port; write it like {_EXAMPLE}")
    path, name = parts.path.rstrip("/"), ""
    # A Langfuse key belongs to one project, so its address names none.
    if kind != "langfuse":
        path, _, name = path.rpartition("/")
    return Address(kind, f"{parts.scheme}://{parts.netloc}{path}", unquote(name) or None)
