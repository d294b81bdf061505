"""Which ending an exception means. The answer is the same for the exception itself and for its recorded type."""

from .table import BYPASS, CANCELLATION, EXCEPTION, HANDOFF, PAUSE

_ENDINGS = {
    # Frameworks use these as control flow.
    "GraphInterrupt": PAUSE,
    "NodeInterrupt": PAUSE,
    "ApprovalRequired": PAUSE,
    "CallDeferred": PAUSE,
    "InterruptException": PAUSE,
    "WaitingForEvent": PAUSE,
    "ToolInterruptError": PAUSE,
    "ParentCommand": HANDOFF,
    "SkipToolExecution": BYPASS,
    # These stop the work from outside.
    "GeneratorExit": CANCELLATION,
    "KeyboardInterrupt": CANCELLATION,
    "SystemExit": CANCELLATION,
}
_CANCELLATION_SUFFIXES = ("CancelledError", "AbortError")


def ending_of_type(type_name: object) -> str:
    """Return the ending for the name of an exception's class, with or without its module."""
    name = str(type_name).rpartition(".")[2]
    return _ENDINGS.get(name, CANCELLATION if name.endswith(_CANCELLATION_SUFFIXES) else EXCEPTION)


def ending_of_exception(exception: BaseException | None) -> str | None:
    """Return the ending of the work that raised it, or None for a normal end, which `sys.exit(0)` is."""
    if exception is None or (isinstance(exception, SystemExit) and exception.code in (0, None)):
        return None
    for base in type(exception).__mro__:
        if (ending := ending_of_type(base.__name__)) != EXCEPTION:
            return ending
    return EXCEPTION if isinstance(exception, Exception) else CANCELLATION
