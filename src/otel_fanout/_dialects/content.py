"""Replaces a span's content by the digests that the judge needs, so that the content itself need not be kept."""

import msgspec

from .. import attributes as wire
from .._model.record import SpanRecord
from .._model.span import Span
from .._model.text import to_json
from . import shapes, table
from .conversation import fingerprint, read_model_call
from .envelopes import arguments_of, read_result
from .payloads import ABSENT, first_recorded
from .reading import LABEL_KEYS, PRESENCE_KEYS, read_record
from .shapes import ARGUMENTS, RESULT

__all__ = ["ABSENT", "ARGUMENTS", "RESULT", "arguments_of", "result_of", "without_content"]


def result_of(span: Span) -> object:
    """JSON data if the text is JSON, else the text, or ABSENT."""
    return read_result(span, first_recorded(span.attributes, shapes.RESULT_KEYS)).data


def arguments_digest(span: Span) -> str | None:
    """Return a short digest of the arguments of a tool or an agent, or None if they are not known."""
    written = span.attributes.get(wire.REPLAY_ARGUMENTS)
    return written if isinstance(written, str) else fingerprint(arguments_of(span))


def digest_attributes(record: SpanRecord) -> dict[str, str]:
    """Return the attributes from which `read_model_call` and `arguments_digest` give the same without any content."""
    if record.model and (record.model.requests is not None or record.model.replies is not None):
        return {wire.REPLAY_TURN: to_json(record.model).decode()}
    return {wire.REPLAY_ARGUMENTS: record.arguments} if record.arguments else {}


def with_digests(record: SpanRecord, span: Span) -> SpanRecord:
    """Add to a record what a model call asked for and was given, or the digest of a call's arguments."""
    if record.model:
        return msgspec.structs.replace(record, model=read_model_call(span))
    if (record.tool or record.agent) and (arguments := arguments_digest(span)):
        return msgspec.structs.replace(record, arguments=arguments)
    return record


def without_content(span: Span, wanted: frozenset[str] = frozenset()) -> Span:
    """Return a copy without prompts, arguments or results. `read_record` and `with_digests` read it the same.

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
    kept |= digest_attributes(with_digests(record, span))
    copy = msgspec.structs.replace(span, attributes=kept)
    # Only the content may have shown that it is an agent, or that it failed or paused.
    if record.agent is not None or record.failed:
        remains = read_record(copy)
        if remains.agent != record.agent:
            kept |= {table.OPERATION: table.AGENT_OPERATION, table.AGENT_NAME: record.agent}
        if record.failed and not remains.failed:
            kept[wire.REPLAY_ENDED_BY] = table.EXCEPTION
        if record.paused and not remains.paused:
            kept[wire.REPLAY_ENDED_BY] = table.PAUSE
    return copy
