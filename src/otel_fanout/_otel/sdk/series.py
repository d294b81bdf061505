"""Records metrics in batches, straight into the SDK's aggregations.

The public calls check, copy and hash the labels anew for each value, which costs more than judging a small run does.
"""

from __future__ import annotations

import os
import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import time_ns
from typing import Any

import msgspec
from opentelemetry.context import Context
from opentelemetry.sdk.version import __version__
from opentelemetry.trace import NonRecordingSpan, SpanContext

from ..._faults import log_fault
from . import NO_CONTEXT, context_of

BATCH = 32
_SDK_IS_KNOWN = tuple(map(int, __version__.split(".")[:2])) <= (1, 46)
"""A later SDK might keep its sums elsewhere, and values would be lost without an error. It gets the public calls."""

_Entry = tuple[Sequence[float], SpanContext, int]
"""The values, the span that their exemplars lead to, and the time."""


class _Measurement(msgspec.Struct, gc=False):
    """The SDK's own, without its checks."""

    value: float
    time_unix_nano: int
    instrument: Any
    context: Context
    attributes: dict[str, str]


class Series:
    """Instruments of one meter that each take a value at the same time, always under the same labels.

    That meter must call `flush_all` from a callback, as the SDK runs those before each collection.
    """

    __slots__ = ("__weakref__", "_batched", "_instruments", "_labels", "_meter", "_method", "_waiting")

    def __init__(self, instruments: Sequence[Any], method: str, labels: dict[str, str]) -> None:
        self._instruments, self._method, self._labels = instruments, method, labels
        self._meter: Any = None
        self._waiting: deque[_Entry] = deque()
        self._batched = False
        """Whether the instruments have turned out to be the SDK's."""

    def record(self, values: Sequence[float], span: SpanContext) -> None:
        """The values are finite and not negative."""
        if not self._batched:
            self._record_one(values, span)
        elif self._meter is None or self._meter.is_enabled:
            self._waiting.append((values, span, time_ns()))
            if len(self._waiting) >= BATCH:
                self.flush()

    def _record_one(self, values: Sequence[float], span: SpanContext) -> None:
        if getattr(self._instruments[0], "_real_instrument", True) is None:
            return  # the global provider has not been set
        context = context_of(NonRecordingSpan(span))
        for instrument, value in zip(self._instruments, values, strict=True):
            getattr(instrument, self._method)(value, self._labels, context)
        real = [getattr(each, "_real_instrument", each) for each in self._instruments]
        if _SDK_IS_KNOWN and all(type(each).__module__.startswith("opentelemetry.sdk.metrics.") for each in real):
            self._instruments, self._meter = real, getattr(real[0], "_meter_config", None)
            _BATCHED[id(self)] = self
            self._batched = True

    def flush(self) -> None:
        waiting = self._waiting
        batch = []
        with suppress(IndexError):  # another thread has taken the rest
            for _ in range(len(waiting)):
                batch.append(waiting.popleft())
        for place, instrument in enumerate(self._instruments):
            for storage in tuple(instrument._measurement_consumer._reader_storages.values()):
                for stream in storage._get_or_init_view_instrument_match(instrument):
                    self._feed(stream, instrument, batch, place)

    def _feed(self, stream: Any, instrument: Any, batch: list[_Entry], place: int) -> None:
        labels, take = self._labels, self._taker(stream)
        should_sample = instrument._measurement_consumer._sdk_config.exemplar_filter.should_sample
        # A reservoir keeps one exemplar for each bucket, so offering it more would be wasted.
        bounds, shown = getattr(stream._aggregation, "_boundaries", ()), set()
        for values, span, at in batch:
            value = values[place]
            bucket, context, sample = bisect_left(bounds, value), NO_CONTEXT, False
            if bucket not in shown:
                context = context_of(NonRecordingSpan(span))
                if sample := should_sample(value, at, labels, context):
                    shown.add(bucket)
            take(_Measurement(value, at, instrument, context, labels), sample)

    def _taker(self, stream: Any) -> Callable[[_Measurement, bool], None]:
        """The aggregation itself, unless a view changes the labels or each collection replaces it."""
        lasting = () if getattr(stream, "_reset_on_collect", False) else tuple(stream._attributes_aggregation.values())
        found = (each.aggregate for each in lasting if each._attributes == self._labels)
        take: Callable[[_Measurement, bool], None] = next(found, stream.consume_measurement)
        return take


_BATCHED: weakref.WeakValueDictionary[int, Series] = weakref.WeakValueDictionary()


def _waiting_series() -> list[Series]:
    return [series for reference in _BATCHED.valuerefs() if (series := reference()) is not None and series._waiting]


def flush_all() -> None:
    """Of every meter, as two providers can be one: the global one before and after it is set."""
    for series in _waiting_series():
        try:
            series.flush()
        except Exception:
            log_fault("recording metrics")


def _leave_to_the_parent() -> None:
    for series in _waiting_series():
        series._waiting.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
