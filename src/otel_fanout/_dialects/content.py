"""A call's arguments and result, and the calls that a model asked for. None of it is kept once it has been read."""

import msgspec

from .._model.record import Request
from .._model.span import Span

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
ABSENT = msgspec.UNSET


def arguments_of(span: Span) -> object:
    """JSON data, or ABSENT."""
    return as_data(span.attributes.get(ARGUMENTS, ABSENT))


def result_of(span: Span) -> object:
    """JSON data if the text is JSON, else the text, or ABSENT."""
    return as_data(span.attributes.get(RESULT, ABSENT))


def requests_of(span: Span) -> tuple[Request, ...] | None:
    """Of a model's span. None if its output was not recorded."""
    return None


def as_data(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return value
