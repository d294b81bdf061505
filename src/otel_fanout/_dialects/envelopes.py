"""A call's `args` and `result`: plain JSON data, without what a framework or a protocol has wrapped them in.

The same code takes the envelope off what a span has recorded and off the Python object that an integration has seen.
An object such as LangChain's `ToolMessage` is looked at through its fields, which have the names of its JSON form.
`shapes.py` lists the envelopes.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._model.plain import fields_of
from .._model.span import Span
from . import shapes
from .errors import opens_as_error, opens_as_error_object
from .payloads import ABSENT, as_data, copy_as_data, first_recorded
from .shapes import Envelope

_MOST_LAYERS = 8
_OUTCOME_FIELDS = ("error", "success", "ok", "status")


class Result(NamedTuple):
    data: Any
    """JSON data, or ABSENT."""
    failed: bool
    """An envelope says that the call failed."""
    looks_like_error: bool
    """The data itself reads as an error, as `{"ok": false}` does."""


def looks_like_error(data: object) -> bool:
    if isinstance(data, str):
        return opens_as_error(data)
    if not isinstance(data, dict):
        return False
    error, success, ok, status = map(data.get, _OUTCOME_FIELDS)
    # A fraction, such as the error of a fit, is a measurement. A whole number may be an error's code.
    is_fraction = isinstance(error, float) and not error.is_integer()
    return (bool(error) and not is_fraction) or success is False or ok is False or status == "error"


def arguments_of(span: Span) -> object:
    """Return the call's arguments as JSON data, or ABSENT."""
    key = first_recorded(span.attributes, shapes.ARGUMENT_KEYS)
    if key is None:
        return ABSENT
    data = _recorded(span, key)
    envelope = _envelope_of(data, shapes.ARGUMENT_ENVELOPES, (key, span.scope))
    if envelope is not None:
        data = as_data(data[envelope.inner])
    elif key == shapes.ARGUMENTS:
        return data
    if not isinstance(data, dict):
        # Some instrumentations record a single argument without its name.
        return ABSENT
    if isinstance(data.get(shapes.BY_NAME), dict) and data.keys() <= shapes.CALL_KEYS:
        return ABSENT if data.get(shapes.POSITIONAL) else data[shapes.BY_NAME]
    return data


def after_validation(written: object, validated: object) -> object:
    """Return the arguments that the model wrote, each replaced by its validated value if that has a JSON form."""
    # A model writes a decimal as a number, and an expression compares it with one.
    values = copy_as_data(validated, decimal=float)
    if values is ABSENT:
        values = {name: copy_as_data(value, decimal=float) for name, value in _fields(validated).items()}
    if not isinstance(values, dict):
        return written
    given = as_data(written)
    readable = {name: value for name, value in values.items() if value is not ABSENT}
    return (given if isinstance(given, dict) else {}) | readable


def read_result(span: Span, key: str | None) -> Result:
    """Return the result that the span holds in the attribute `key`."""
    if key is None:
        return Result(ABSENT, False, False)
    if isinstance(from_integration := span.attributes[key], Result):
        return from_integration
    holds_blocks = shapes.UNTYPED_BLOCKS in span.attributes
    data, failed = _unwrap(_recorded(span, key), (key, span.scope), holds_blocks)
    return Result(data, failed, looks_like_error(data) or _is_a_cut_error(span.attributes[key], data))


def _is_a_cut_error(recorded: object, data: object) -> bool:
    """A length limit leaves JSON that cannot be decoded, but its opening still shows an error."""
    return data is ABSENT and isinstance(recorded, str) and opens_as_error_object(recorded)


def result_from(returned: object, scope: str, *, with_data: bool) -> Result:
    """Return the result of a tool that has returned this value. Without `with_data`, the value is not copied."""
    value, failed = _unwrap(_decoded(returned), (scope,), False)
    data = value if isinstance(value, str) else copy_as_data(value) if with_data else ABSENT
    if data is not ABSENT:
        return Result(data, failed, looks_like_error(data))
    fields = _fields(value)
    outcome = {name: copy_as_data(fields[name]) for name in _OUTCOME_FIELDS if name in fields}
    return Result(ABSENT, failed, looks_like_error(outcome) or _is_a_cut_error(returned, value))


def _recorded(span: Span, key: str) -> Any:
    data = as_data(span.attributes[key])
    if key not in shapes.MESSAGE_LISTS:
        return data
    match data:
        case [{"parts": [part]}]:
            return part
    return ABSENT


def _unwrap(value: Any, sources: tuple[str, ...], holds_blocks: bool) -> tuple[Any, bool]:
    """Take off one envelope after another. Return what is left, and whether any of them marks a failure.

    Args:
        sources: The attribute and the instrumentation scope that the value comes from.
        holds_blocks: A list is known to be one of content blocks, whatever its items look like.
    """
    failed = False
    for _ in range(_MOST_LAYERS):
        fields = _fields(value)
        envelope = _MCP_RESULT if _is_mcp_result(fields) else _envelope_of(fields, shapes.RESULT_ENVELOPES, sources)
        if envelope is not None:
            failed = failed or _marks_failure(fields)
            value, holds_blocks = _open(envelope, fields, holds_blocks)
        elif blocks := _as_blocks(value, holds_blocks):
            value, holds_blocks = _content_of_blocks(blocks), False
        else:
            return value, failed or any(fields.get(mark) is True for mark in shapes.FAILURE_MARKS)
        sources = ()
    return value, failed


_MCP_RESULT = Envelope(shapes.CONTENT)


def _open(envelope: Envelope, fields: dict[str, Any], holds_blocks: bool) -> tuple[Any, bool]:
    """Return what the envelope holds, and whether a list there is one of content blocks."""
    inner = fields[envelope.inner]
    if envelope is shapes.COMMAND:
        return _message_for_the_model(inner), False
    if envelope.inner != shapes.CONTENT:
        return _decoded(inner), holds_blocks
    if (structured := _structured_content(fields)) is not None:
        return _without_result_key(structured, inner), False
    return _decoded(inner), isinstance(inner, list)


def _fields(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else fields_of(value) or {}


def _decoded(value: object) -> Any:
    return as_data(value) if isinstance(value, str) else value


def _envelope_of(data: object, envelopes: Iterable[Envelope], sources: tuple[str, ...]) -> Envelope | None:
    if not isinstance(data, dict):
        return None
    return next((envelope for envelope in envelopes if envelope.inner in data and _fits(envelope, data, sources)), None)


def _fits(envelope: Envelope, data: dict[str, Any], sources: tuple[str, ...]) -> bool:
    own_keys = {envelope.inner, envelope.type and "type", *envelope.marks}
    return (
        (envelope.source is None or envelope.source in sources)
        and (envelope.type is None or _has(data, "type", envelope.type))
        and all(key in data for key in envelope.marks)
        and (envelope.others is None or data.keys() <= own_keys.union(envelope.others))
    )


def _has(fields: dict[str, Any], key: str, expected: str | int) -> bool:
    """Compare only text and numbers, since an object such as an array has its own idea of `==`."""
    return isinstance(value := fields.get(key), str | int) and value == expected


def _marks_failure(fields: dict[str, Any]) -> bool:
    return any(_has(fields, key, value) for key, value in shapes.ENVELOPE_FAILURES)


def _message_for_the_model(update: object) -> object:
    """A LangGraph `Command` updates the graph's state. The model sees the last tool message in that update."""
    pairs = update if isinstance(update, list | tuple) else _fields(update).items()
    channels = [pair[1] for pair in pairs if isinstance(pair, list | tuple) and len(pair) == 2]
    messages = [each for channel in channels for each in (channel if isinstance(channel, list | tuple) else [channel])]
    return next(filter(_is_tool_message, reversed(messages)), update)


def _is_tool_message(message: object) -> bool:
    fields = _fields(message)
    if envelope := _envelope_of(fields, shapes.TOOL_MESSAGE_WRAPPERS, ()):
        fields = _fields(fields[envelope.inner])
    return _envelope_of(fields, (shapes.TOOL_MESSAGE,), ()) is not None


def _is_mcp_result(fields: dict[str, Any]) -> bool:
    if not isinstance(blocks := fields.get(shapes.CONTENT), list) or not all("type" in _fields(it) for it in blocks):
        return False
    # A client may add fields of its own to an answer, which must not hide the mark of a failure.
    has_failure_field = "isError" in fields or "is_error" in fields
    return has_failure_field or (fields.keys() <= shapes.MCP_KEYS and (bool(blocks) or len(fields) > 1))


def _structured_content(fields: dict[str, Any]) -> Any:
    """An MCP server may send its answer as data too. LangChain keeps that in the message's artifact."""
    holders = fields, _fields(fields.get("artifact"))
    return next((it[key] for it in holders for key in shapes.MCP_STRUCTURED if it.get(key) is not None), None)


def _without_result_key(structured: Any, blocks: object) -> Any:
    """A server puts an answer that is no object under `result`, but it does not do so in the text beside it."""
    if not (isinstance(structured, dict) and list(structured) == ["result"]):
        return structured
    text = _content_of_blocks(blocks) if isinstance(blocks, list) else _decoded(blocks)
    return structured if text == structured else _decoded(structured["result"])


def _as_blocks(value: object, holds_blocks: bool) -> list[Any]:
    """Return the content blocks that the value consists of, or an empty list if it is the tool's own data."""
    if isinstance(value, list):
        return value if holds_blocks or all(map(_is_text_block, value)) else []
    return [value] if _is_text_block(value) else []


def _is_text_block(value: object) -> bool:
    fields = _fields(value)
    if not (fields.keys() <= shapes.BLOCK_KEYS and ("text" in fields or "json" in fields)):
        return False
    return any(_has(fields, "type", kind) for kind in shapes.TEXT_BLOCKS)


def _content_of_blocks(blocks: list[Any]) -> Any:
    """Return the content of a single block, or a list with the content of each. An image, say, stays a block."""
    contents = [_decoded((fields := _fields(block)).get("text", fields.get("json", block))) for block in blocks]
    if any(content is ABSENT for content in contents):
        return ABSENT
    return contents[0] if len(contents) == 1 else contents
