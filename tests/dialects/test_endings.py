"""An exception means the same ending whether it is seen in flight or read from a recorded span."""

import asyncio
import concurrent.futures

import pytest

from otel_fanout._dialects.endings import ending_of_exception
from otel_fanout._dialects.events import attributes_from_events


class GraphInterrupt(Exception):
    pass


@pytest.mark.parametrize(
    ("exception", "ending"),
    [
        (OSError(), "exception"),
        (GraphInterrupt(), "pause"),
        (asyncio.CancelledError(), "cancellation"),
        (concurrent.futures.CancelledError(), "cancellation"),
        (KeyboardInterrupt(), "cancellation"),
        (GeneratorExit(), "cancellation"),
        (SystemExit(1), "cancellation"),
    ],
)
def test_an_exception_and_its_recorded_type_agree(exception, ending):
    event = "exception", {"exception.type": f"{type(exception).__module__}.{type(exception).__name__}"}
    assert ending_of_exception(exception) == ending
    assert attributes_from_events([event], True) == {"fanout.replay.ended_by": ending}


def test_a_subclass_means_what_its_base_does_and_a_clean_exit_is_no_ending():
    assert ending_of_exception(type("AskAPerson", (GraphInterrupt,), {})()) == "pause"
    assert ending_of_exception(SystemExit(0)) is None
