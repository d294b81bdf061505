"""From an address to its backend."""

from importlib import import_module
from typing import TYPE_CHECKING

from ..._extras import require
from .address import parse_address

if TYPE_CHECKING:
    from .base import Backend

_CLASSES = {"phoenix": "Phoenix", "langfuse": "Langfuse", "mlflow": "MLflow", "jaeger": "Jaeger", "tempo": "Tempo"}


def open_backend(text: str) -> "Backend":
    """Return the backend for an address. This sends no request yet."""
    address = parse_address(text)
    for module in ("requests", "tenacity"):
        require(module, "reading a backend", "backends")
    backend: Backend = getattr(import_module(f"{__package__}.{address.kind}"), _CLASSES[address.kind])(address)
    return backend
