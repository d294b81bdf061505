"""Reads a span record from the JSON in a ledger, or in the attribute `fanout.replay.running`."""

from typing import Any

import msgspec

from .record import Evidence, SpanRecord, Timing, Traits

_decode = msgspec.json.Decoder(SpanRecord).decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode

# Up to version 0.2.0 a record was stored as one flat object. For each part, this maps the old names to its fields.
_FLAT_NAMES = {
    "evidence": {name: name for name in Evidence.__struct_fields__},
    "timing": {name: name for name in Timing.__struct_fields__} | {"early": "may_be_queued"},
    "traits": {name: name for name in Traits.__struct_fields__},
    "evaluation": {"evaluated": "name", "key": "key", "content_missing": "content_missing"},
    "merge": {"merged": "digests", "merged_from": "branches"},
    "model": {"finish": "finish", "requests": "requests"},
}


def decode_record(text: str | bytes) -> SpanRecord:
    """Raises msgspec.DecodeError."""
    try:
        return _decode(text)
    except msgspec.ValidationError:
        flat = _decode_object(text)
        if "above" not in flat:
            raise
    return msgspec.convert(_in_parts(flat), SpanRecord)


def _in_parts(flat: dict[str, Any]) -> dict[str, Any]:
    record = {"parent_id": flat.pop("above"), "model": {} if flat.pop("model", False) else None}
    for part, names in _FLAT_NAMES.items():
        if fields := {new: flat.pop(old) for old, new in names.items() if old in flat}:
            record[part] = fields
    return flat | record
