"""Bound instruments, which the SDK lacks.

Its public calls check, copy and hash the labels anew for each value. That costs more than judging a small run does.
"""

from collections.abc import Callable, Sequence
from time import time_ns
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.sdk.version import __version__

_SDK_IS_KNOWN = tuple(map(int, __version__.split(".")[:2])) <= (1, 46)
"""A later SDK might keep its sums elsewhere, and values would be lost without an error. It gets the public calls."""


class _Measurement(msgspec.Struct, gc=False):
    """The SDK's own, without its checks."""

    value: float
    time_unix_nano: int
    instrument: Any
    context: Context
    attributes: dict[str, str]


_Sink = Callable[[_Measurement, bool], None]
"""Takes a measurement, and whether it may become an exemplar."""


class Series:
    """Instruments of one meter that each take a value at the same time, always under the same labels."""

    __slots__ = ("_bindable", "_bound", "_calls", "_consumer", "_labels", "_meter", "_readers")

    def __init__(self, calls: Sequence[Callable[..., None]], labels: dict[str, str]) -> None:
        """`calls` are the instruments' `add` or `record`."""
        self._calls, self._labels = calls, labels
        self._bindable = _SDK_IS_KNOWN
        self._bound: list[tuple[int, Any, _Sink]] = []
        self._consumer: Any = None
        self._meter: Any = None
        self._readers: object = None

    def record(self, values: Sequence[float], context: Context) -> None:
        """The values are finite and not negative."""
        consumer, labels = self._consumer, self._labels
        if consumer is None or consumer._reader_storages != self._readers or (self._meter and not self._meter.is_enabled):
            for call, value in zip(self._calls, values, strict=True):
                call(value, labels, context)
            if self._bindable:
                self._bind()
            return
        now = time_ns()
        exemplar = consumer._sdk_config.exemplar_filter.should_sample(values[0], now, labels, context)
        for place, instrument, sink in self._bound:
            sink(_Measurement(values[place], now, instrument, context, labels), exemplar)

    def _bind(self) -> None:
        first = getattr(self._calls[0], "__self__", None)
        if getattr(first, "_real_instrument", True) is None:
            return  # the global provider may yet be set
        instruments = [getattr(call, "__self__", None) for call in self._calls]
        real: list[Any] = [getattr(each, "_real_instrument", each) for each in instruments]
        consumer = real[0]._measurement_consumer if all(map(_is_the_sdks, real)) else None
        # The SDK's filters go by the context alone, so one answer does for all the values.
        if consumer is None or not _is_the_sdks(consumer._sdk_config.exemplar_filter):
            self._bindable = False
            return
        readers = dict(consumer._reader_storages)
        self._bound = [
            (place, instrument, self._sink(stream))
            for place, instrument in enumerate(real)
            for storage in readers.values()
            for stream in storage._get_or_init_view_instrument_match(instrument)
        ]
        self._meter, self._readers, self._consumer = getattr(real[0], "_meter_config", None), readers, consumer

    def _sink(self, stream: Any) -> _Sink:
        """The aggregation itself, unless a view changes the labels or each collection replaces it."""
        lasting = () if getattr(stream, "_reset_on_collect", False) else tuple(stream._attributes_aggregation.values())
        sinks: list[_Sink] = [each.aggregate for each in lasting if each._attributes == self._labels]
        return sinks[0] if sinks else stream.consume_measurement


def _is_the_sdks(thing: object) -> bool:
    return type(thing).__module__.startswith("opentelemetry.sdk.metrics.")
