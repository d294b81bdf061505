"""A private temporary folder for input that is too large for memory. It holds content, so it is always removed."""

import errno
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import count
from pathlib import Path

from .traces import TraceError

# Python's default for these is to end at once, without running any `finally`.
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Scratch(ExitStack):
    """The folder is made when it is first needed, and removed at the end of the `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._numbers = count()

    @cached_property
    def folder(self) -> Path:
        from tempfile import TemporaryDirectory

        for number in _ENDING_SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                self.callback(signal.signal, number, signal.signal(number, _exit))
        with writing_temporary_files():
            return Path(self.enter_context(TemporaryDirectory(prefix="otel-fanout-")))

    def new_path(self) -> Path:
        return self.folder / f"input-{next(self._numbers)}"


def _exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


class TemporaryFileError(TraceError):
    """The fault is not in the input, so the message names no file of it."""


@contextmanager
def writing_temporary_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        problem = "the disk for temporary files is full" if is_full else "temporary files cannot be written"
        remedy = "set TMPDIR to a folder with room for twice the decompressed input"
        raise TemporaryFileError(f"{problem} ({error.strerror or error}); {remedy}") from None
