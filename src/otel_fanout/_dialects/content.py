"""A call's arguments and result, and the calls that a model asked for. None of it is kept once it has been read."""

import msgspec

from .. import attributes as wire
from .._model.record import Request
from .._model.span import Span
from . import shapes, table
from .envelopes import arguments_of, read_result
from .outputs import read_requests
from .payloads import ABSENT, first_recorded
from .reading import LABEL_KEYS, PRESENCE_KEYS, read_record
from .shapes import ARGUMENTS, RESULT

__all__ = ["ABSENT", "ARGUMENTS", "RESULT", "arguments_of", "requests_of", "result_of", "without_content"]

_decode_requests = msgspec.json.Decoder(tuple[Request, ...]).decode


def result_of(span: Span) -> object:
    """JSON data if the text is JSON, else the text, or ABSENT."""
    return read_result(span, first_recorded(span.attributes, shapes.RESULT_KEYS)).data


def requests_of(span: Span) -> tuple[Request, ...] | None:
    """Of a model's span: the calls that are owed a span. None if its output was not recorded, or cannot be read."""
    if wire.REPLAY_REQUESTS not in span.attributes:
        return read_requests(span)
    written = span.attributes[wire.REPLAY_REQUESTS]
    try:
        return _decode_requests(written if isinstance(written, str) else msgspec.json.encode(written))
    except (msgspec.DecodeError, UnicodeError, TypeError, RecursionError):
        return None


def without_content(span: Span, wanted: frozenset[str] = frozenset()) -> Span:
    """A copy with no prompt, argument or result, of which `read_record` and `requests_of` say the same.

    `wanted` are the attributes that selectors ask for.
    """
    record = read_record(span)
    kept = {
        key: "" if key in PRESENCE_KEYS and key not in wanted else value
        for key, value in span.attributes.items()
        if key in LABEL_KEYS or key in wanted or key.startswith("fanout.")
    }
    # A call without any result may have been cut short, so it must show that there was one.
    if not record.model and first_recorded(span.attributes, shapes.RESULT_KEYS):
        kept.setdefault(RESULT, shapes.PLACEHOLDERS[0])
    if record.call_id is not None:
        kept[table.CALL_ID] = record.call_id
    if record.doubt is not None:
        kept[wire.REPLAY_DOUBT] = record.doubt
    if record.model and record.model.finish is not None:
        kept[table.FINISH_KEYS[0]] = [record.model.finish]
    if record.model and (requests := requests_of(span)) is not None:
        kept[wire.REPLAY_REQUESTS] = msgspec.json.encode(requests).decode()
    copy = msgspec.structs.replace(span, attributes=kept)
    # Only the content may have shown that it is an agent, or that it failed.
    if record.agent is not None or record.failed:
        remains = read_record(copy)
        if remains.agent != record.agent:
            kept |= {table.OPERATION: table.AGENT_OPERATION, table.AGENT_NAME: record.agent}
        if record.failed and not remains.failed:
            kept[wire.REPLAY_ENDED_BY] = table.EXCEPTION
    return copy
