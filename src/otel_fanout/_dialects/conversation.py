"""Reads a model's span: the calls that the model asked for, and the replies that it was given.

`read_model_call` keeps names, ids and digests. The other functions give content to expressions, and each returns ABSENT
for what is not known.
"""

import hashlib
import json

import msgspec
from msgspec.structs import replace

from .. import attributes as wire
from .._model.record import ModelCall, Reply, ReplyOutcome, Request
from .._model.span import Span
from .._model.values import Attributes
from . import message_shapes as shapes
from .envelopes import result_from
from .errors import may_hold_error
from .inputs import (
    Exchange,
    MessageHistory,
    first_user_text,
    last_user_text,
    newest_exchanges,
    read_history,
    system_text,
)
from .messages import Answer, Call, Text
from .outputs import calls_in, kinds_of, read_finish, read_output
from .payloads import ABSENT, as_data, read_stored
from .shapes import PLACEHOLDERS

_NEAR_THE_END = 8
"""How many messages at either end of a history are searched for what the user said."""
_MESSAGE_KEYS = frozenset({*shapes.INPUT_KEYS, *shapes.OUTPUT_KEYS, *shapes.ANSWER_TEXT_KEYS})
_FLAT_PREFIXES = shapes.FLAT_INPUT_PREFIXES + shapes.FLAT_OUTPUT_PREFIXES
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def fingerprint(data: object) -> str | None:
    """Return a short digest of JSON data, which only tells whether two values are equal. ABSENT has none."""
    if data is ABSENT:
        return None
    try:
        encoded = _encode_sorted(data)
    except (TypeError, ValueError):
        encoded = ascii(data).encode()
    return hashlib.sha256(encoded).hexdigest()[:16]


def read_model_call(span: Span) -> ModelCall:
    """Read a model's span. A stored `fanout.replay.turn` is preferred to the content, which may have been cut."""
    found: ModelCall | None = read_stored(span.attributes.get(wire.REPLAY_TURN), ModelCall)
    if found is not None:
        return found
    found = _from_content(span)
    reported = read_stored(span.attributes.get(wire.REPLAY_REQUESTS), tuple[Request, ...])
    return found if reported is None else found.restated(reported)


def _from_content(span: Span) -> ModelCall:
    found = ModelCall(read_finish(span.attributes))
    if not _has_messages(span.attributes):
        return found
    history = read_history(span)
    if (output := read_output(span)) is not None:
        calls = calls_in(output)
        kinds = kinds_of(calls, span.attributes, history and history.request)
        requests = (Request(it.id, it.name, _digest_of(it), kind) for it, kind in zip(calls, kinds, strict=True))
        found = replace(found, requests=tuple(requests), merged_requests=sum(map(_count_merged, calls)))
    if history is None:
        return found
    exchanges, has_more = newest_exchanges(history)
    replies = tuple(_reply(exchange, history) for exchange in exchanges)
    # A reply that names no call may be a summary of several.
    is_damaged = history.is_damaged or any(not (reply.call_id or reply.tool) for reply in replies)
    return replace(
        found,
        replies=replies,
        history="damaged" if is_damaged else "tail" if has_more else "whole",
        prompt=fingerprint(first_user_text(history, reversed(history.places[-_NEAR_THE_END:]))),
        opening=fingerprint(first_user_text(history, history.places[:_NEAR_THE_END])),
        instructions=fingerprint(system_text(span, history)),
    )


def _has_messages(attributes: Attributes) -> bool:
    """A quick test for the many applications that record no content."""
    return not _MESSAGE_KEYS.isdisjoint(attributes) or any(key.startswith(_FLAT_PREFIXES) for key in attributes)


def _arguments(call: Call | None) -> object:
    if call is None or call.arguments is ABSENT:
        return ABSENT
    return {} if call.arguments == "" else as_data(call.arguments)


def _count_merged(call: Call) -> int:
    """BeeAI's instrumentation records the calls of a turn as the first one, with all their arguments in a row."""
    text, end, distinct = call.arguments, 0, set()
    if not isinstance(text, str) or "}{" not in text:
        return 0
    try:
        while (start := end) < len(text):
            end = json.JSONDecoder().raw_decode(text, start)[1]
            distinct.add(text[start:end])
    except (ValueError, RecursionError):
        return 0
    # The chunks of a stream are sometimes joined wrongly, so that a call's arguments repeat or follow an empty object.
    return max(len(distinct - {"{}"}) - 1, 0)


def _digest_of(call: Call | None) -> str | None:
    return fingerprint(_arguments(call))


def _reply(exchange: Exchange, history: MessageHistory) -> Reply:
    answer, call, position = exchange.answer, exchange.call, exchange.position
    call_id, tool = (call.id or answer.id, call.name) if call else (answer.id, answer.name)
    return Reply(call_id, tool, fingerprint([position, answer.content]), _digest_of(call), _outcome(answer, history))


def _outcome(answer: Answer, history: MessageHistory) -> ReplyOutcome:
    content = answer.content
    if answer.failed:
        return "failed"
    if isinstance(content, str):
        # If each message has its own attributes, the SDK's limits may have cut the reply or dropped it.
        may_be_cut = history.request is None and (as_data(content) is ABSENT or (history.is_damaged and not content))
        if may_be_cut or content.startswith(PLACEHOLDERS):
            return "unread"
        if not may_hold_error(content):
            return "returned"
    result = result_from(content, "", with_data=True)
    return "failed" if result.failed else "error" if result.looks_like_error else "returned"


def prompt_of(span: Span) -> object:
    """Return the text of the last user message."""
    history = read_history(span)
    return ABSENT if history is None else last_user_text(history)


def output_text_of(span: Span) -> object:
    """Return the text of the first choice, which is empty if the model only asked for calls."""
    output = read_output(span)
    return ABSENT if output is None else "".join(part.text for part in output if isinstance(part, Text))


def request_arguments_of(span: Span, model_call: ModelCall) -> list[object]:
    """Return the arguments of each of the requests that were read from this span."""
    recorded: dict[tuple[str | None, str], list[Call]] = {}
    for call in reversed(calls_in(read_output(span) or [])):
        recorded.setdefault((call.id, call.name), []).append(call)
    calls = (recorded.get((request.call_id, request.tool)) for request in model_call.requests or ())
    return [_arguments(found.pop() if found else None) for found in calls]


def reply_contents_of(span: Span) -> list[tuple[object, object]]:
    """For each of `read_model_call(span).replies`, return the arguments that the history repeats, and the result."""
    return [
        (_arguments(it.call), result_from(it.answer.content, "", with_data=True).data) if it else (ABSENT, ABSENT)
        for it in _exchanges_of(span)
    ]


def _exchanges_of(span: Span) -> list[Exchange | None]:
    history = read_history(span)
    exchanges = newest_exchanges(history)[0] if history else []
    written = read_stored(span.attributes.get(wire.REPLAY_TURN), ModelCall)
    count = len(exchanges) if written is None else len(written.replies or ())
    return [*exchanges] if count == len(exchanges) else [None] * count
