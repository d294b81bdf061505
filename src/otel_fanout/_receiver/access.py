"""Decides where the receiver may listen, and which requests it admits."""

import base64
import hmac
import ipaddress
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from .._model.text import quote

TOKEN_VARIABLE = "OTEL_FANOUT_TOKEN"


class SetupError(OSError):
    pass


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, option: str, text: str) -> "Address":
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port is not None and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        raise SetupError(f"{option}: {quote(text)} is no address; write it like 127.0.0.1:4318 or [::1]:4318")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def resolved(self) -> set[ipaddress.IPv4Address | ipaddress.IPv6Address]:
        """Return the host's IP addresses. There are none if its name is not known."""
        try:
            return {ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(self.host, None)}
        except (OSError, UnicodeError):
            return set()


def require_token(addresses: Iterable[Address], token: str | None) -> None:
    for address in addresses:
        if not (found := address.resolved()):
            raise SetupError(f"cannot listen on {address}: the name is not known")
        if not token and not all(each.is_loopback for each in found):
            raise SetupError(
                f"other machines could reach {address}; set {TOKEN_VARIABLE} to a secret, and have senders add the "
                "header 'Authorization: Bearer SECRET'"
            )


def leads_to(endpoint: str, listening: Address) -> bool:
    """Return True if an exporter with this endpoint would send to that address."""
    try:
        parts = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}")
        target = Address(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
    except ValueError:
        return False
    if target.port != listening.port:
        return False
    own, theirs = listening.resolved(), target.resolved()
    if any(each.is_unspecified for each in own):
        own |= Address(socket.gethostname(), 0).resolved() | {each for each in theirs if each.is_loopback}
    return not own.isdisjoint(theirs) or any(each.is_unspecified for each in theirs)


def has_token(authorization: str, token: str) -> bool:
    """Return True if the header gives the token, as a bearer token or as the password of any user."""
    scheme, _, given = authorization.partition(" ")
    secret = given.strip().encode(errors="surrogateescape")
    if scheme.lower() == "basic":
        try:
            secret = base64.b64decode(secret).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(secret, token.encode(errors="surrogateescape"))


def is_own_name(host_header: str, listening: Address) -> bool:
    """Return True if the request names this machine as its host.

    A web page can have its own domain resolve to loopback, but the browser then sends that domain as the host.
    """
    with suppress(ValueError):
        name = urlsplit(f"//{host_header}").hostname or ""
        return name in ("localhost", listening.host) or bool(ipaddress.ip_address(name))
    return False
