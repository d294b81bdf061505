"""Request headers from environment variables. No error here repeats a value."""

import os
import re
from base64 import b64encode
from urllib.parse import unquote

from .address import BackendError


def setting(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not _fits_in_a_header(value):
        raise BackendError(f"{variable} holds a line break or a character outside ASCII; copy it again")
    return value


def bearer(variable: str) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if (token := setting(variable)) else {}


def basic(user_variable: str, password_variable: str) -> dict[str, str]:
    user, password = (os.environ.get(variable, "").strip() for variable in (user_variable, password_variable))
    if not user and not password:
        return {}
    if not user or not password:
        raise BackendError(f"set both {user_variable} and {password_variable}; one of them is missing")
    return {"authorization": f"Basic {b64encode(os.fsencode(f'{user}:{password}')).decode()}"}


def headers_in(variable: str) -> dict[str, str]:
    """Read `name=value,name=value`, as in OTEL_EXPORTER_OTLP_HEADERS. The SDK's parser would log a malformed one."""
    headers = {}
    for number, pair in enumerate(filter(str.strip, setting(variable).split(",")), 1):
        name, _, value = (unquote(part).strip() for part in pair.partition("="))
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not value or not _fits_in_a_header(value):
            raise BackendError(
                f"{variable}: header {number} is malformed; write it like 'Authorization=Bearer KEY,X-Scope-OrgID=team'"
            )
        headers[name.lower()] = value
    return headers


def _fits_in_a_header(value: str) -> bool:
    return value.isascii() and value.isprintable()
