"""From paths to spans: folders, compression, the Collector's framing, and telling the formats apart."""

import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from importlib import import_module
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from ..._extras import MissingExtraError, require
from ..._files import visible_files
from ..._model import limits
from ..._model.span import Span
from ..._model.text import printable
from ..traces import TraceError, Traces, too_many_spans

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CHUNK = 2**20
_IN_MEMORY = 64 * 2**20
_LAYERS = 3
_SUFFIXES = {".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".proto", ".bin", ".otlp", ".gz", ".zst", ".zstd"}
_FORMAT = re.compile(
    rb'"(?:(?P<otlp_json>resource(?:Spans|Metrics|Logs)|scopeSpans|batches|instrumentationLibrarySpans)'
    rb"|(?P<phoenix_otlp>resource_spans|scope_spans)|(?P<phoenix_otlp_page>start_time_unix_nano)|(?P<phoenix>span_kind)"
    rb"|(?P<langfuse>parentObservationId)"
    rb'|(?P<jaeger>operationName))"\s*:'
)
_LANGFUSE_DOWNLOAD = re.compile(rb'\s*\{\s*"trace"\s*:\s*\{\s*"id"')
_CONSOLE = re.compile(rb'"span_id": ?"0x')


class _Format(NamedTuple):
    module: str
    function: str = "read"
    once_per_span: bytes = b""


_READERS = {
    "otlp_protobuf": _Format("otlp_protobuf", "read_any_signal"),
    "otlp_json": _Format("otlp_json", "read", b'"endTimeUnixNano"'),
    "phoenix_otlp": _Format("phoenix", "read_otlp", b'"end_time_unix_nano"'),
    "phoenix_otlp_page": _Format("phoenix", "read_otlp_page", b'"end_time_unix_nano"'),
    "phoenix": _Format("phoenix", "read", b'"span_kind"'),
    # A download lists each observation twice, so its spans are counted as they are read.
    "langfuse": _Format("langfuse"),
    "jaeger": _Format("jaeger", "read", b'"operationName"'),
    "console": _Format("console", "read", b'"parent_id"'),
}
_FORMATS = (
    "OTLP as JSON or protobuf, the JSON of Jaeger, Langfuse or Phoenix, or the output of Python's ConsoleSpanExporter"
)


class UnknownFormatError(TraceError):
    pass


class Loader:
    """Reads files into `traces`, within the limits on all of them together."""

    def __init__(self) -> None:
        self.traces = Traces()
        self._room = limits.INPUT_BYTES

    def load(self, paths: Iterable[str], progress: Callable[[str], None] = lambda doing: None) -> Traces:
        for name, in_folder in [found for path in paths for found in _expand(path)]:
            progress(f"reading {printable(name)}")
            label = "standard input" if name == "-" else printable(name)
            try:
                with ExitStack() as stack:
                    file = self._spool(_chunks(_standard_input()), stack) if name == "-" else self._open(name, stack)
                    self.traces.add(self._read(file, stack, _LAYERS), label)
            except UnknownFormatError as error:
                if not (in_folder and _is_plainly_no_trace(Path(name))):
                    raise TraceError(f"{label}: {error}") from None
            except (TraceError, MissingExtraError) as error:
                raise TraceError(f"{label}: {error}") from None
            except (OSError, EOFError, zlib.error) as error:
                raise TraceError(f"{label}: cannot be read ({getattr(error, 'strerror', None) or error})") from None
            except UnicodeError:
                raise TraceError(f"{label}: not valid text; save it as UTF-8") from None
            except RecursionError:
                raise TraceError(f"{label}: its values are nested too deep to be a trace") from None
        return self.traces

    def _open(self, name: str, stack: ExitStack) -> IO[bytes]:
        file = stack.enter_context(Path(name).open("rb"))  # noqa: SIM115
        return file if Path(name).is_file() else self._spool(_chunks(file), stack)

    def _spool(self, chunks: Iterable[bytes], stack: ExitStack) -> IO[bytes]:
        """Large streams wait on disk, so that one past the limit is refused without filling the memory."""
        from tempfile import SpooledTemporaryFile

        spool = stack.enter_context(SpooledTemporaryFile(_IN_MEMORY))  # noqa: SIM115
        for chunk in chunks:
            spool.write(chunk)
            self._check_room(spool.tell())
        return spool

    def _check_room(self, size: int) -> None:
        if size > self._room:
            raise TraceError(
                f"the input is over the limit of {limits.INPUT_BYTES >> 30} GiB, decompressed; check it in parts"
            )

    def _read(self, file: IO[bytes], stack: ExitStack, layers: int) -> Iterator[Span]:
        size = file.seek(0, 2)
        file.seek(0)
        head = file.read(4096)
        file.seek(0)
        if layers and head.startswith((_GZIP, _ZSTD)):
            yield from self._read(self._spool(_decompress(file, head), stack), stack, layers - 1)
        elif layers and _is_framed(head):
            for number, frame in enumerate(self._frames(file), 1):
                try:
                    with ExitStack() as inner:
                        yield from self._read(BytesIO(frame), inner, layers - 1)
                except TraceError as error:
                    raise TraceError(f"message {number}: {error}") from None
        else:
            self._check_room(size)
            self._room -= size
            if size > _IN_MEMORY:
                self._count_spans(file, head)
            yield from read_content(file.read())

    def _frames(self, file: IO[bytes]) -> Iterator[bytes]:
        while prefix := file.read(4):
            length = int.from_bytes(prefix, "big")
            self._check_room(length)
            frame = file.read(length)
            if len(prefix) < 4 or len(frame) < length:
                raise TraceError("its last message is cut short; copy the file once the Collector has closed it")
            yield frame

    def _count_spans(self, file: IO[bytes], head: bytes) -> None:
        if (reader := _text_format(head)) and (marker := _READERS[reader].once_per_span):
            count, tail = 0, b""
            for chunk in _chunks(file):
                text = tail + chunk
                count, tail = count + text.count(marker), text[1 - len(marker) :]
                if count > limits.INPUT_SPANS:
                    raise too_many_spans()
            file.seek(0)


def _text_format(content: bytes) -> str | None:
    # The console comes first, since what else a program prints may look like anything.
    if b'"0x' in content and _CONSOLE.search(content):
        return "console"
    # It holds the application's data as JSON, whose keys may be those of any format.
    if _LANGFUSE_DOWNLOAD.match(content):
        return "langfuse"
    return found.lastgroup if (found := _FORMAT.search(content)) else None


def read_content(content: bytes) -> Iterator[Span]:
    # A protobuf message and a text can both begin with a newline, but a text has no 0x12.
    if content.startswith(b"\n") and re.search(rb"[\x00-\x08\x12]", content[:4096]):
        reader = "otlp_protobuf"
    else:
        if (encoding := json.detect_encoding(content)) != "utf-8":
            content = content.decode(encoding, errors="replace").encode()
        if found := _text_format(content):
            reader = found
        elif re.fullmatch(rb'\s*(\{\s*("data"\s*:\s*\[\s*\][^{]*)?\}|\[\s*\])?\s*', content[:4096]):
            return iter(())
        else:
            raise UnknownFormatError(f"holds no spans in a known format: {_FORMATS}")
    module, function, _ = _READERS[reader]
    spans: Iterator[Span] = getattr(import_module(f"{__package__}.{module}"), function)(content)
    return spans


def _expand(path: str) -> list[tuple[str, bool]]:
    """Each file, and whether it was found in a folder."""
    if path == "-" or not Path(path).is_dir():
        return [(path, False)]
    return [(str(file), True) for file in visible_files(Path(path))]


def _is_plainly_no_trace(file: Path) -> bool:
    """A README, or whole JSON such as a manifest or an index. A damaged file is never passed over."""
    if file.suffix.lower() not in _SUFFIXES:
        return True
    try:
        content = file.read_bytes() if file.stat().st_size <= _CHUNK else b""
        return not re.search(rb'"(?i:trace_?id)"', content) and json.loads(content) is not None
    except (OSError, ValueError, RecursionError):
        return False


def _standard_input() -> IO[bytes]:
    if sys.stdin is None:
        raise TraceError("it is closed")
    return sys.stdin.buffer


def _chunks(file: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def _is_framed(head: bytes) -> bool:
    """The Collector puts a big-endian length before each message. In UTF-16 or UTF-32, zeros would follow."""
    return head[:1] < b"\x09" and head[4:].startswith((b"\n", b'{"', _ZSTD))


def _decompress(file: IO[bytes], head: bytes) -> Iterator[bytes]:
    if head.startswith(_GZIP):
        import gzip

        yield from _chunks(gzip.GzipFile(fileobj=file, mode="rb"))
        return
    zstd = require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "reading zstd")
    try:
        yield from _chunks(zstd.ZstdFile(file))
    except zstd.ZstdError as error:
        raise TraceError(f"not valid zstd ({error})") from None
