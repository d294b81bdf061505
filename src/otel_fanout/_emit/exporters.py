"""The exporters that the standard OTEL_* variables ask for, and providers that feed them. For the command line."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from .._extras import MissingExtraError, require
from .._model.text import clip, printable
from .._sdk import logs_sdk_package

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_DEFAULT_ENDPOINTS = {"otlp_proto_http": "http://localhost:4318", "otlp_proto_grpc": "http://localhost:4317"}


class ExportError(OSError):
    pass


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}")


def _without_secrets(text: str) -> str:
    return printable(re.sub(r"[^/\s]*@|\?\S*", "", text))


class _ExporterLog(logging.Handler):
    """An exporter logs why it failed, and may quote its endpoint, password and all."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(f"The exporter says: {clip(_without_secrets(record.getMessage()), 300)}", file=sys.stderr)


_EXPORTER_LOG = _ExporterLog(logging.WARNING)


def requested() -> Iterator[tuple[str, str]]:
    """Yield each signal with an exporter's name. OTLP is the default only if an endpoint is set."""
    for signal in ("traces", "metrics", "logs"):
        names = _setting(f"OTEL_{signal.upper()}_EXPORTER") or ("otlp" if _otlp_setting(signal, "ENDPOINT") else "")
        for name in dict.fromkeys(each.strip().lower() for each in names.split(",")):
            if name not in ("", "none"):
                yield signal, name


def place_of(signal: str, name: str) -> str:
    """Say where an exporter sends its data, in words for a person."""
    if name != "otlp":
        return f"the {printable(name)} exporter"
    return _without_secrets(_otlp_setting(signal, "ENDPOINT")) or "the default OTLP endpoint"


def endpoint_of(signal: str, name: str) -> str | None:
    """Return the endpoint of an OTLP exporter, or None for any other exporter."""
    if (default := _DEFAULT_ENDPOINTS.get(_entry_point_name(signal, name))) is None:
        return None
    return _otlp_setting(signal, "ENDPOINT") or default


def _entry_point_name(signal: str, name: str) -> str:
    if name != "otlp":
        return name
    protocol = _otlp_setting(signal, "PROTOCOL") or "http/protobuf"
    if protocol not in _PROTOCOLS:
        raise ExportError(f"cannot send OTLP as {protocol!r}; use {' or '.join(_PROTOCOLS)}")
    return _PROTOCOLS[protocol]


def load_exporter(signal: str, name: str) -> Any:
    logging.getLogger("opentelemetry.exporter").addHandler(_EXPORTER_LOG)
    name = _entry_point_name(signal, name)
    if name == _PROTOCOLS["http/protobuf"]:
        require("opentelemetry.exporter.otlp.proto.http", "sending OTLP")
    elif name == _PROTOCOLS["grpc"]:
        try:
            import_module("opentelemetry.exporter.otlp.proto.grpc")
        except ImportError:
            raise MissingExtraError("gRPC needs: pip install opentelemetry-exporter-otlp-proto-grpc") from None
    found = next(iter(entry_points(group=f"opentelemetry_{signal}_exporter", name=name)), None)
    variable = f"OTEL_{signal.upper()}_EXPORTER"
    if found is None or not hasattr(kind := found.load(), "export"):
        raise ExportError(
            f"{variable}: {name!r} is no installed exporter that can push; install it, or use otlp or none"
        )
    try:
        return kind()
    except Exception as error:
        raise ExportError(f"the {signal} exporter refuses its OTEL_EXPORTER_* settings: {error}") from None


def try_export(exporter: Any, items: Any) -> bool:
    """Return whether the exporter took the items. Some raise when they cannot connect, and others return a failure."""
    try:
        return bool(exporter.export(items).name == "SUCCESS")
    except OSError:
        return False


def providers(
    resource: Resource, destinations: Iterable[Any], interval_ms: float | None
) -> tuple[TracerProvider, MeterProvider, Any]:
    """Return the providers of traces, metrics and logs.

    Each destination is an exporter that returns at once, and has its `signal` as an attribute. Metrics are collected
    every `interval_ms`, or as the environment says.
    """

    def wrapped(signal: str, wrap: Callable[[Any], Any]) -> list[Any]:
        return [wrap(each) for each in destinations if each.signal == signal]

    traces = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
    for processor in wrapped("traces", SimpleSpanProcessor):
        traces.add_span_processor(processor)
    periodic = wrapped("metrics", lambda exporter: PeriodicExportingMetricReader(exporter, interval_ms))
    package = logs_sdk_package()
    logs = import_module(package).LoggerProvider(resource=resource, shutdown_on_exit=False)
    for processor in wrapped("logs", import_module(f"{package}.export").SimpleLogRecordProcessor):
        logs.add_log_record_processor(processor)
    return traces, MeterProvider(periodic, resource, shutdown_on_exit=False), logs
