"""JSON documents one after another, with errors that name the line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from ..._model.text import clip, listing, printable
from ..traces import TraceError

T = TypeVar("T")
Fields = dict[str, msgspec.Raw]
_ANY = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[dict[str, msgspec.Raw]])
_decode_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_STRING_OR_BARE_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?|(NaN|-?Infinity)')
_BYTE = re.compile(r"\(byte (\d+)\)")
_ESCAPE = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


def decode_all(content: bytes, decoder: msgspec.json.Decoder[T | list[T]]) -> list[T]:
    """Decode one document, one for each line, several indented ones, or an array of them."""
    try:
        found = decoder.decode_lines(content)
    except msgspec.ValidationError as error:
        raise TraceError(explain(error)) from None
    except msgspec.DecodeError as error:
        if (mended := _mend(content)) != content:
            return decode_all(mended, decoder)
        position = byte_of(error)
        line = content.count(b"\n", 0, len(content.rstrip()) if position is None else position) + 1
        raise invalid_json(line, error) from None
    return [each for document in found for each in (document if isinstance(document, list) else [document])]


def byte_of(error: msgspec.DecodeError) -> int | None:
    """The position at which the JSON is malformed, or None if it is only cut short."""
    found = _BYTE.search(str(error))
    return int(found[1]) if found else None


def invalid_json(line: int, error: msgspec.DecodeError) -> TraceError:
    cause = str(error).removeprefix("JSON is malformed: ").partition(" (byte")[0]
    return TraceError(
        f"line {line}: not valid JSON: {'it is cut short' if byte_of(error) is None else printable(cause)}"
    )


def listed_in(content: bytes, *keys: str) -> Iterator[tuple[Fields, list[msgspec.Raw]]]:
    """Each document's fields, with the items that it lists under one of `keys`.

    A document that has none of the keys is itself an item, and has no fields.
    """
    for number, document in enumerate(decode_all(content, _ANY), 1):
        if (key := next((key for key in keys if key in document), None)) is None:
            yield {}, [msgspec.Raw(msgspec.json.encode(document))]
            continue
        with at(f"document {number}, {key}"):
            items = _decode_list(document[key])
        yield document, items


def field_of(fields: Fields, key: str) -> Any:
    return msgspec.json.decode(fields[key]) if key in fields else None


def as_attribute(key: str, value: object) -> object:
    """Some backends decode the texts that are JSON, such as an inline manifest. This encodes them again."""
    if isinstance(value, list) and key.startswith("fanout."):
        return [as_attribute("", each) for each in value]
    return msgspec.json.encode(value).decode() if isinstance(value, dict | list) else value


def _mend(content: bytes) -> bytes:
    """Python's json writes NaN without quotes, and JavaScript's length limit can leave half of a surrogate pair."""
    if b"NaN" in content or b"Infinity" in content:
        content = _STRING_OR_BARE_NUMBER.sub(lambda found: b'"%b"' % found[1] if found[1] else found[0], content)
    return _ESCAPE.sub(lambda found: found[1] or rb"\ufffd", content)


def refuse_unknown_documents(content: bytes, keys: set[str]) -> None:
    """Refuse a document that has none of `keys`. Unknown fields are ignored, but a whole unknown document is not."""
    for number, document in enumerate(decode_all(content, _ANY), 1):
        if document and keys.isdisjoint(document):
            found = listing(list(document))
            raise TraceError(f"document {number} is in another format (it has {found}); give each format its own file")


def explain(error: Exception) -> str:
    """The error as one line that begins with the field's path."""
    problem, _, path = str(error).partition(" - at `$")
    return printable(clip(f"{path.strip('.`')}: {problem}" if path else problem, 300))


@contextmanager
def at(place: str) -> Iterator[None]:
    """Name the place in any error that is raised while it is read."""
    try:
        yield
    except (ValueError, msgspec.DecodeError) as error:
        raise TraceError(f"{place}: {error if isinstance(error, TraceError) else explain(error)}") from None
