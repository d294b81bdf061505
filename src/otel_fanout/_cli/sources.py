"""The trace arguments of a command, any of which may be a backend's address, and the options that go with those."""

import re
import time
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .._model.text import plural
from .._model.verdict import Finding
from .._reports.report import Report
from .._reports.terminal import Progress, progress, tell
from .._runs.replay import JudgedRun
from .._sources.backends.address import BackendError, is_address, parse_address
from .._sources.backends.links import links_from
from .._sources.backends.opening import open_backend
from .._sources.backends.window import Window, parse_window
from .._sources.inputs import Argument, Stream
from .._sources.traces import TraceError

if TYPE_CHECKING:
    from .._emit.write_back import Writer
    from .._sources.backends.reading import WindowReader


class Sources:
    """A command's trace arguments. The constructor refuses wrong options, and sends no request yet."""

    def __init__(self, arguments: Namespace, doing: Progress) -> None:
        options, now = vars(arguments), time.time_ns()
        self._progress = doing
        self._readers: list[WindowReader] = []
        self._only = _trace_to_look_up(options)
        baseline = options.get("baseline") or []
        _refuse_options_without_backend(options, ["since", "until"], [*arguments.traces, *baseline])
        _refuse_options_without_backend(options, ["write_back"], arguments.traces)
        _refuse_options_without_backend(options, ["baseline_since", "baseline_until"], baseline)

        window = parse_window(options.get("since"), options.get("until"), now)
        self.traces = [self._open(text, window) for text in dict.fromkeys(arguments.traces)]
        self._checked = list(self._readers)
        self.baseline = [self._open(text, self._baseline_window(text, options, window, now)) for text in baseline]
        self._template = links_from(options["trace_url"]) if options.get("trace_url") is not None else None
        self._writers = self._open_writers() if options.get("write_back") else {}

    def _open(self, text: str, window: Window) -> Argument:
        if not is_address(text):
            return text
        backend = open_backend(text)
        from .._sources.backends.reading import WindowReader

        self._readers.append(reader := WindowReader(backend, window, self._progress))
        return Stream(reader.label, reader.items(self._only))

    def _baseline_window(self, text: str, options: dict[str, str | None], window: Window, now: int) -> Window:
        since, until = options.get("baseline_since"), options.get("baseline_until")
        if since is not None or until is not None:
            return parse_window(since, until, now, prefix="--baseline-")
        # Comparing a window with itself would say nothing, so the baseline is then the one before it.
        if is_address(text) and any(reader.backend.address == parse_address(text) for reader in self._checked):
            return Window(max(0, window.since - window.length), window.since)
        return window

    def _open_writers(self) -> "dict[WindowReader, Writer]":
        from .._emit.write_back import writer_for

        return {reader: writer_for(reader.backend) for reader in self._checked}

    def notes(self) -> list[str]:
        """What the user should know about the backends' windows, once they have been read."""
        return [note for reader in self._readers for note in reader.notes()]

    def add_to(self, report: Report) -> None:
        notes, report.trace_url = self.notes(), self.trace_url
        if report.problem:
            report.problem = replace(report.problem, message="; ".join([report.problem.message, *notes]))
        else:
            report.notes += [Finding("window", None, note) for note in notes]

    def trace_url(self, trace_id: int) -> str | None:
        if self._template:
            return self._template(trace_id)
        return next((it.backend.trace_url(trace_id) for it in self._checked if trace_id in it.trace_ids), None)

    def write_back(self, runs: Sequence[JudgedRun]) -> bool:
        """Do what `--write-back` asks for, say how it went, and return whether every backend took its verdicts."""
        succeeded = True
        for reader, writer in self._writers.items():
            try:
                count = _write_with_progress(reader, writer, runs)
            except TraceError as error:
                tell(f"{reader.label}: not every verdict was written back: {error}")
                succeeded = False
            else:
                tell(f"{reader.label} has the verdicts of {plural(count, 'run')}")
        return succeeded


def _write_with_progress(reader: "WindowReader", writer: "Writer", runs: Sequence[JudgedRun]) -> int:
    done = 0
    with progress() as doing:
        for count in writer.write(run for run in runs if run.trace_id in reader.trace_ids):
            done += count
            doing(f"writing verdicts to {reader.label}", done, len(runs))
    return done


def digits_of(trace_id: str) -> str:
    """Return the hexadecimal digits of a `--trace-id`, which may be written with `0x` or as a UUID."""
    return trace_id.strip().lower().removeprefix("0x").replace("-", "")


def _trace_to_look_up(options: dict[str, str | None]) -> int | None:
    """A whole `--trace-id` needs no window, unless one is given."""
    given = digits_of(options.get("trace_id") or "")
    is_whole = re.fullmatch("[0-9a-f]{32}", given)
    return int(given, 16) if is_whole and options.get("since") is None and options.get("until") is None else None


def _refuse_options_without_backend(options: dict[str, object], names: list[str], arguments: list[str]) -> None:
    for name in names:
        if options.get(name) not in (None, False) and not any(map(is_address, arguments)):
            raise BackendError(
                f"--{name.replace('_', '-')} applies to a backend, such as phoenix+http://localhost:6006/my-project, "
                "and only files were given"
            )
