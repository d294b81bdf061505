"""From paths to plain content: folders, standard input, compression and the encodings of text."""

import codecs
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from ..._extras import MissingExtraError, require
from ..._files import visible_files
from ..._model import limits
from ..._model.text import printable
from ..scratch import Scratch, TemporaryFileError, writing_temporary_files
from ..traces import TraceError

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_CHUNK = 2**20
_IN_MEMORY = 8 * 2**20
"""Unpacked content stays in memory until there is this much of it in all."""
_LAYERS = 4
_SUFFIXES = {".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".proto", ".bin", ".otlp", ".gz", ".zst", ".zstd"}


class PlainFile(NamedTuple):
    """Content that is not compressed, and is in UTF-8 if it is text."""

    label: str
    """What errors and reports call it."""
    place: Path | bytes
    """The file that holds the content, or the content itself."""
    size: int
    found_at: Path | None = None
    """The path of the original, if it was found in a folder. Then it may be something else than a trace."""

    def open(self) -> IO[bytes]:
        return self.place.open("rb") if isinstance(self.place, Path) else BytesIO(self.place)

    def read(self, start: int, size: int) -> bytes:
        """What has been appended to the file since it was listed is left out."""
        with self.open() as file:
            file.seek(start)
            return file.read(max(0, min(size, self.size - start)))


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn whatever goes wrong with an input into an error that names it."""
    try:
        yield
    except TemporaryFileError:
        raise
    except (TraceError, MissingExtraError) as error:
        raise TraceError(f"{label}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise TraceError(f"{label}: cannot be read ({getattr(error, 'strerror', None) or error})") from None
    except UnicodeError:
        raise TraceError(f"{label}: not valid text; save it as UTF-8") from None
    except RecursionError:
        raise TraceError(f"{label}: its values are nested too deep to be a trace") from None


class Unpacker:
    """Unpacks files, within a limit on the size of all of them together."""

    def __init__(self, scratch: Scratch, most_bytes: int) -> None:
        self._scratch, self._most_bytes = scratch, most_bytes
        self._unpacked = self._in_memory = 0

    def unpack(self, argument: str) -> Iterator[PlainFile]:
        """Take a file, a folder, or `-` for standard input."""
        if argument != "-" and Path(argument).is_dir():
            yield from (self._unpack(str(path))._replace(found_at=path) for path in visible_files(Path(argument)))
        else:
            yield self._unpack(argument)

    def _unpack(self, name: str) -> PlainFile:
        label = "standard input" if name == "-" else printable(name)
        with reading(label):
            file = self._original(name, label)
            packed_size = file.size
            for _ in range(_LAYERS):
                with file.open() as packed:
                    if (chunks := _without_a_layer(packed)) is None:
                        break
                    file = self._keep(label, chunks, packed_size)
            self._check_size(file.size)
        self._unpacked += file.size
        return file

    def _original(self, name: str, label: str) -> PlainFile:
        if name == "-":
            if sys.stdin is None:
                raise TraceError("it is closed")
            return self._keep(label, _chunks(sys.stdin.buffer))
        with Path(name).open("rb") as file:
            # A pipe can be read only once, and other processes cannot open this one's descriptors by their names.
            if not Path(name).is_file() or name.startswith(("/dev/", "/proc/")):
                return self._keep(label, _chunks(file))
            return PlainFile(label, Path(name), file.seek(0, 2))

    def _keep(self, label: str, chunks: Iterator[bytes], packed_size: int | None = None) -> PlainFile:
        """Hold the content in memory if it is small, and otherwise in a temporary file."""
        head = bytearray()
        for chunk in chunks:
            head += chunk
            if self._in_memory + len(head) > _IN_MEMORY:
                break
        else:
            self._in_memory += len(head)
            return PlainFile(label, bytes(head), len(head))
        path, size = self._scratch.new_path(), 0
        for chunk in chain([bytes(head)], chunks):
            size += len(chunk)
            self._check_size(size, packed_size)
            with writing_temporary_files(), path.open("ab") as file:
                file.write(chunk)
        return PlainFile(label, path, size)

    def _check_size(self, size: int, packed_size: int | None = None) -> None:
        if self._unpacked + size > self._most_bytes:
            raise TraceError(
                f"the input is over the limit of {self._most_bytes >> 30} GiB, decompressed; give it in parts"
            )
        if packed_size is not None and size > limits.COMPRESSION_RATIO * packed_size:
            raise TraceError(
                f"it is over the limit of {limits.COMPRESSION_RATIO:,} times its size when it is decompressed; "
                "if it does hold traces, decompress it first"
            )


def _without_a_layer(file: IO[bytes]) -> Iterator[bytes] | None:
    """The content without its outermost compression or encoding, or None if it has none."""
    head = file.read(8)
    file.seek(0)
    if head.startswith((_GZIP, _ZSTD)):
        return _decompressed(file, head)
    if is_framed(head):
        return _decompressed_frames(file) if head[4:] == _ZSTD else None
    # A protobuf message begins with a newline and a length, which can be zero.
    encoding = "utf-8" if head.startswith(b"\n") and head[3:4] != b"\0" else json.detect_encoding(head)
    if encoding != "utf-8":
        return (text.encode() for text in codecs.iterdecode(_chunks(file), encoding, errors="replace"))
    return None


def is_framed(head: bytes) -> bool:
    """The Collector puts a big-endian length before each message. In UTF-16 or UTF-32, zeros would follow."""
    return head[:1] < b"\x09" and head[4:].startswith((b"\n", b'{"', _ZSTD))


def frames(file: IO[bytes]) -> Iterator[bytes]:
    while prefix := file.read(4):
        length = int.from_bytes(prefix, "big")
        check_value_size(length)
        frame = file.read(length)
        if len(prefix) < 4 or len(frame) < length:
            raise TraceError("its last message is cut short; copy the file once the Collector has closed it")
        yield frame


def check_value_size(size: int) -> None:
    if size > limits.VALUE_BYTES:
        raise TraceError(f"a span, a trace or a message in it is over the limit of {limits.VALUE_BYTES >> 20} MiB")


def _decompressed_frames(file: IO[bytes]) -> Iterator[bytes]:
    """The Collector compresses each message on its own. This yields the file as it would be without compression."""
    batch = bytearray()
    for frame in frames(file):
        message = bytearray()
        for chunk in _decompressed(BytesIO(frame), frame) if frame.startswith(_ZSTD) else [frame]:
            message += chunk
            check_value_size(len(message))
        batch += len(message).to_bytes(4, "big") + message
        if len(batch) >= _CHUNK:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _decompressed(file: IO[bytes], head: bytes) -> Iterator[bytes]:
    if head.startswith(_GZIP):
        import gzip

        yield from _chunks(gzip.GzipFile(fileobj=file, mode="rb"))
        return
    zstd = require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", "reading zstd")
    try:
        yield from _chunks(zstd.ZstdFile(file))
    except zstd.ZstdError as error:
        raise TraceError(f"not valid zstd ({error})") from None


def _chunks(file: IO[bytes] | BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK), b"")


def is_plainly_no_trace(file: Path) -> bool:
    """Whether it is a README, or whole JSON such as a manifest or an index. A damaged file is never passed over."""
    if file.suffix.lower() not in _SUFFIXES:
        return True
    try:
        content = file.read_bytes() if file.stat().st_size <= _CHUNK else b""
        return not re.search(rb'"(?i:trace_?id)"', content) and json.loads(content) is not None
    except (OSError, ValueError, RecursionError):
        return False
