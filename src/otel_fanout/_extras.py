"""Libraries that come with an extra."""

from importlib import import_module
from typing import Any


class MissingExtraError(Exception):
    pass


def require(module: str, purpose: str, extra: str = "cli") -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise MissingExtraError(f"{purpose} needs the {extra} extra: pip install 'otel-fanout[{extra}]'") from None
