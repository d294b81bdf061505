"""Protobuf's wire format, as far as is needed to cut a large message between its fields without decoding it."""

from ..traces import invalid_protobuf

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_VARINT_BYTES = 10
HEADER_BYTES = 2 * _VARINT_BYTES
"""`field_at` reads at most this many bytes."""


def field_at(content: memoryview, start: int) -> tuple[int, int, int]:
    """Return a field's tag, the start of its text or message, and its end, which may lie beyond `content`.

    A number has no text or message, so its last two results are equal.
    """
    tag, end = _decode_varint(content, start)
    kind = tag & 7
    if kind in _FIXED_SIZES:
        end += _FIXED_SIZES[kind]
        return tag, end, end
    if kind not in (_VARINT, _LENGTH_DELIMITED):
        raise invalid_protobuf()
    value, end = _decode_varint(content, end)
    return tag, end, end + value if kind == _LENGTH_DELIMITED else end


def field_header(tag: int, length: int) -> bytes:
    """Return what stands before a text or message of this length."""
    return _encode_varint(tag) + _encode_varint(length)


def _decode_varint(content: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(content[start : start + _VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise invalid_protobuf()


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encode_varint(value >> 7)
