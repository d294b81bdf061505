"""JSON documents one after another, with errors that name the line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from ..._model.text import clip, listing, printable
from ..traces import TraceError

T = TypeVar("T")
_ANY = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[dict[str, msgspec.Raw]])
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_BARE_NUMBER = re.compile(rb'("(?:doubleValue|value)"\s*:\s*)(NaN|-?Infinity)')
_ESCAPE = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


def decode_all(content: bytes, decoder: msgspec.json.Decoder[T | list[T]]) -> list[T]:
    """One document, one for each line, several indented ones, or an array of them."""
    try:
        found = decoder.decode_lines(content)
    except msgspec.ValidationError as error:
        raise TraceError(explain(error)) from None
    except msgspec.DecodeError as error:
        if (mended := _mend(content)) != content:
            return decode_all(mended, decoder)
        position = re.search(r"\(byte (\d+)\)", str(error))
        line = content.count(b"\n", 0, int(position[1]) if position else len(content.rstrip())) + 1
        cause = str(error).removeprefix("JSON is malformed: ") if position else "it is cut short"
        raise TraceError(f"line {line}: not valid JSON: {printable(cause)}") from None
    return [each for document in found for each in (document if isinstance(document, list) else [document])]


def listed_in(content: bytes, *keys: str) -> Iterator[msgspec.Raw]:
    """The items that each document lists under one of `keys`. A document without them is itself an item."""
    for number, document in enumerate(decode_all(content, _ANY), 1):
        if (key := next((key for key in keys if key in document), None)) is None:
            yield msgspec.Raw(msgspec.json.encode(document))
            continue
        with at(f"document {number}, {key}"):
            items = _decode_list(document[key])
        yield from items


def _mend(content: bytes) -> bytes:
    """Python's json writes NaN without quotes, and JavaScript's length limit can leave half of a surrogate pair."""
    return _ESCAPE.sub(lambda found: found[1] or rb"\ufffd", _BARE_NUMBER.sub(rb'\1"\2"', content))


def refuse_strangers(content: bytes, keys: set[str]) -> None:
    """For content in which a document gave no spans: unknown fields are ignored, but not a whole unknown document."""
    for number, document in enumerate(decode_all(content, _ANY), 1):
        if document and keys.isdisjoint(document):
            found = listing(list(document))
            raise TraceError(f"document {number} is in another format (it has {found}); give each format its own file")


def explain(error: Exception) -> str:
    problem, _, path = str(error).partition(" - at `$")
    return printable(clip(f"{path.strip('.`')}: {problem}" if path else problem, 300))


@contextmanager
def at(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.DecodeError) as error:
        raise TraceError(f"{place}: {error if isinstance(error, TraceError) else explain(error)}") from None
