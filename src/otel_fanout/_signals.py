"""Tells the application's own exceptions from otel-fanout's."""

import signal
import sys
import traceback


def raised_by_signal_handler() -> bool:
    """Whether the exception being handled only surfaced in our code, as a task's time limit does."""
    codes = filter(None, (getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()))
    handlers = {(code.co_filename, code.co_name) for code in codes}
    return any((line.filename, line.name) in handlers for line in traceback.extract_tb(sys.exc_info()[2]))
