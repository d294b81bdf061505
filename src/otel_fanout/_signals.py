"""Tells the application's own exceptions from otel-fanout's."""

import signal
import sys
import traceback


def raised_by_signal_handler() -> bool:
    """Whether the exception being handled only surfaced in our code, as a task's time limit does."""
    handlers = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(sys.exc_info()[2]))
