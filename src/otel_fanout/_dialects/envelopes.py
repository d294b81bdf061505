"""A tool's arguments and result, without what a framework or protocol has wrapped them in."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._model.span import Span
from . import shapes
from .payloads import ABSENT, as_data, first_recorded
from .shapes import Envelope

_MOST_LAYERS = 8


class Result(NamedTuple):
    data: Any
    failed: bool
    """An envelope says that the call failed."""

    @property
    def looks_like_error(self) -> bool:
        if not isinstance(self.data, dict):
            return False
        get = self.data.get
        # A fraction, such as the error of a fit, is a measurement. A whole number may be an error's code.
        is_fraction = isinstance(error := get("error"), float) and not error.is_integer()
        return (
            (bool(error) and not is_fraction)
            or get("success") is False
            or get("ok") is False
            or get("status") == "error"
        )


def arguments_of(span: Span) -> object:
    """JSON data, or ABSENT."""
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


def read_result(span: Span, key: str | None) -> Result:
    """`key` is the attribute that holds it."""
    if key is None:
        return Result(ABSENT, False)
    data, failed = _recorded(span, key), False
    typed = shapes.UNTYPED_BLOCKS not in span.attributes
    sources: tuple[str, ...] = (key, span.scope)
    for _ in range(_MOST_LAYERS):
        if _is_mcp_result(data):
            failed, data = failed or _says_failed(data), _mcp_content(data)
        elif (envelope := _envelope_of(data, shapes.RESULT_ENVELOPES, sources)) is not None:
            failed, data = failed or _says_failed(data), _decoded(data[envelope.inner])
        elif _is_block(data, True) or (isinstance(data, list) and data and all(_is_block(b, typed) for b in data)):
            data, typed = _block_content(data), True
        else:
            break
        sources = ()
    return Result(data, failed or (isinstance(data, dict) and data.get(shapes.MCP_FAILURE) is True))


def _recorded(span: Span, key: str) -> Any:
    data = as_data(span.attributes[key])
    if key not in shapes.MESSAGE_LISTS:
        return data
    match data:
        case [{"parts": [part]}]:
            return part
    return ABSENT


def _envelope_of(data: object, envelopes: Iterable[Envelope], sources: tuple[str, ...]) -> Envelope | None:
    if not isinstance(data, dict):
        return None
    for each in envelopes:
        if (
            each.inner in data
            and (each.source is None or each.source in sources)
            and (each.type is None or data.get("type") == each.type)
            and all(key in data for key in each.marks)
            and (each.others is None or data.keys() <= {each.inner, each.type and "type", *each.marks, *each.others})
        ):
            return each
    return None


def _decoded(value: object) -> Any:
    return as_data(value) if isinstance(value, str) else value


def _says_failed(envelope: dict[str, Any]) -> bool:
    return any(envelope.get(key) == value for key, value in shapes.ENVELOPE_FAILURES)


def _is_mcp_result(data: object) -> bool:
    if not (isinstance(data, dict) and isinstance(blocks := data.get("content"), list)):
        return False
    are_blocks = all(isinstance(block, dict) and "type" in block for block in blocks)
    return are_blocks and data.keys() <= shapes.MCP_KEYS and (bool(blocks) or len(data) > 1)


def _mcp_content(result: dict[str, Any]) -> Any:
    structured = next((result[key] for key in shapes.MCP_STRUCTURED if result.get(key) is not None), None)
    if structured is None:
        return result["content"]
    # A server puts what is no object under `result`, but not in the text beside it.
    if isinstance(structured, dict) and list(structured) == ["result"]:
        return structured if _block_content(result["content"]) == structured else _decoded(structured["result"])
    return structured


def _is_block(data: object, typed: bool) -> bool:
    return (
        isinstance(data, dict)
        and data.keys() <= shapes.BLOCK_KEYS
        and ("text" in data or "json" in data)
        and (data.get("type") in shapes.TEXT_BLOCKS or not typed)
    )


def _block_content(blocks: Any) -> Any:
    """That of a single block, or a list with that of each."""
    blocks = blocks if isinstance(blocks, list) else [blocks]
    contents = [_decoded(block.get("text", block.get("json"))) for block in blocks]
    if any(content is ABSENT for content in contents):
        return ABSENT
    return contents[0] if len(contents) == 1 else contents
