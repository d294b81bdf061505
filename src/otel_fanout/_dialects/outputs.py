"""What a model's span says of its output: the calls that the model asked for, its text, and why it stopped."""

import re
from typing import Any, Literal

from msgspec.structs import replace

from .._model.record import HANDOFF_PREFIXES, RequestKind
from .._model.span import Span
from .._model.text import to_json
from .._model.values import Attributes, read_integer, read_list
from . import message_shapes as shapes
from . import table
from .messages import Answer, Call, Part, Text, parts_of, unflatten
from .payloads import ABSENT, as_data, first_recorded

# Inside a JSON string the quotes would be escaped, so what the model wrote cannot match.
_LENGTH_IN_JSON = re.compile(rf'eason": ?"(?i:{"|".join(table.LENGTH_REASONS)})"')
_PRINTED_OBJECT = re.compile(r"\s*([\[{<]|\w+[(=])")


def read_finish(attributes: Attributes) -> Literal["length", "tool_calls"] | None:
    if reasons := _finish_reasons(attributes):
        # Some instrumentations write an enum's name, such as `FinishReason.LENGTH`.
        reason = str(reasons[0]).rpartition(".")[2].lower()
        return "length" if reason in table.LENGTH_REASONS else "tool_calls" if reason in table.TOOL_REASONS else None
    output = attributes.get(first_recorded(attributes, shapes.OUTPUT_KEYS) or "")
    if isinstance(output, dict | list | tuple) and (data := as_data(output)) is not ABSENT:
        output = to_json(data).decode()
    return "length" if isinstance(output, str) and _LENGTH_IN_JSON.search(output) else None


def _finish_reasons(attributes: Attributes) -> list[object]:
    key = first_recorded(attributes, table.FINISH_KEYS)
    return [] if key is None else list(read_list(attributes[key]))


def read_output(span: Span) -> list[Part] | None:
    """Return the parts of the first choice, or None if the output was not recorded, is cut short or makes no sense."""
    if _is_shared_by_several_calls(span):
        return None
    parts = _recorded_parts(span)
    if not parts or (not calls_in(parts) and read_finish(span.attributes) == "tool_calls"):
        return None
    return parts


def _is_shared_by_several_calls(span: Span) -> bool:
    return any(key in span.attributes and not span.name.startswith(own) for key, own in table.OVERWRITING.items())


def _recorded_parts(span: Span) -> list[Part]:
    attributes = span.attributes
    parts: list[Part] = []
    is_cut = False
    for key in filter(attributes.__contains__, shapes.OUTPUT_KEYS):
        if not parts and first_recorded(attributes, (key,)):
            output = as_data(attributes[key])
            is_cut = is_cut or output is ABSENT
            parts = _parts_in(output, key, attributes)
    if calls_in(parts):
        return parts + _answer_text(attributes)
    flat = _first_choice(unflatten(attributes, shapes.FLAT_OUTPUT_PREFIXES), attributes)
    if parts and not calls_in(parts_of(flat[:1])):
        return parts + _answer_text(attributes)
    # The SDK's limit on attributes may have cost any of the calls that have attributes of their own.
    parts = [] if span.dropped else parts_of(flat)
    return parts if calls_in(parts) else [] if is_cut else parts or _answer_text(attributes)


def _parts_in(output: object, key: str, attributes: Attributes) -> list[Part]:
    if key.endswith(shapes.CALL_HOLDERS):
        return [Text(None, ""), *parts_of(output, None, shapes.CALL_HOLDERS[0])] if isinstance(output, list) else []
    if (mark := shapes.CALLS_OR_ANSWER.get(key)) and output is not ABSENT:
        calls = [each for each in output if isinstance(each, dict) and mark in each] if isinstance(output, list) else []
        return parts_of(calls, None, shapes.CALL_HOLDERS[0]) or [Text(None, str(attributes[key]))]
    if isinstance(output, str):
        # Langfuse records an answer without calls as its bare text.
        return [Text(None, output)] if key == shapes.LANGFUSE_OUTPUT and not _PRINTED_OBJECT.match(output) else []
    return parts_of(_first_choice(output, attributes) if isinstance(output, list) else output)


def _answer_text(attributes: Attributes) -> list[Part]:
    key = first_recorded(attributes, shapes.ANSWER_TEXT_KEYS)
    return [] if key is None else [Text(None, str(attributes[key]))]


def _first_choice(messages: list[Any], attributes: Attributes) -> list[Any]:
    """Several messages are either choices, each with its reason to finish, or the items of a single answer."""
    if len(messages) < 2:
        return messages
    if (count := read_integer(attributes.get(shapes.CHOICE_COUNT))) is None:
        each_finishes = all(isinstance(message, dict) and message.get("finish_reason") for message in messages)
        listed = len(read_list(attributes.get(table.FINISH_KEYS[0], ())))
        count = len(messages) if each_finishes and listed != 1 else 1
    return messages[:1] if count > 1 else messages


def calls_in(parts: list[Part]) -> list[Call]:
    """A call whose answer is in the same output was carried out by the provider."""
    answers = {part.id: part for part in parts if isinstance(part, Answer) and part.id}
    return [
        replace(call, hosted=True, failed=call.failed or answers[call.id].failed) if call.id in answers else call
        for call in parts
        if isinstance(call, Call)
    ]


def kinds_of(calls: list[Call], attributes: Attributes, request: object) -> list[RequestKind]:
    """Say of each call who answers it. `request` is what was sent to the model, as data."""
    if not calls:
        return []
    all_are_output, forced = _asks_for_structured_output(attributes), _forced_tool(attributes, request)
    declared = _declared_output_tools(attributes)

    def kind_of(call: Call) -> RequestKind:
        if call.hosted:
            return "hosted_failed" if call.failed else "hosted"
        if _is_handoff(call, attributes):
            return "handoff"
        is_output = shapes.OUTPUT_TOOLS.fullmatch(call.name) if declared is None else call.name in declared
        return "output" if all_are_output or is_output or call.name == forced else "tool"

    return list(map(kind_of, calls))


def _is_handoff(call: Call, attributes: Attributes) -> bool:
    if not call.name.startswith(HANDOFF_PREFIXES):
        return call.name in shapes.HANDOFF_TOOLS
    arguments = as_data(call.arguments)
    has_arguments = arguments is not ABSENT and bool(arguments)
    return call.name in shapes.HANDOFF_TOOLS or not has_arguments or _is_described_as_handoff(call.name, attributes)


def _is_described_as_handoff(name: str, attributes: Attributes) -> bool:
    definitions = (as_data(value) for key, value in attributes.items() if key.startswith(shapes.DEFINITION_PREFIXES))
    tools = (tool for each in definitions for tool in (each if isinstance(each, list) else [each]))
    for tool in tools:
        match tool:
            case {"function": {"name": found, "description": str(text)}} | {"name": found, "description": str(text)}:
                if found == name:
                    return shapes.HANDOFF_DESCRIPTION.search(text) is not None
    return False


def _declared_output_tools(attributes: Attributes) -> list[object] | None:
    attribute, key = shapes.DECLARED_OUTPUT_TOOLS
    parameters = attributes.get(attribute)
    if isinstance(parameters, str) and f'"{key}":[]' in parameters:
        return []
    if isinstance(parameters := as_data(parameters), dict) and isinstance(tools := parameters.get(key), list):
        return [tool.get("name") for tool in tools if isinstance(tool, dict)]
    return None


def _asks_for_structured_output(attributes: Attributes) -> bool:
    key = shapes.STRUCTURED_OUTPUT
    return key in str(attributes.get(shapes.METADATA)) or any(key in each for each in attributes)


def _forced_tool(attributes: Attributes, request: object) -> object:
    """Return the name of the one tool that the request's `tool_choice` names, or None."""
    choices = [{"tool_choice": as_data(attributes[key])} for key in shapes.TOOL_CHOICE_KEYS if key in attributes]
    parameters = [as_data(attributes[key]) for key in shapes.PARAMETER_KEYS if key in attributes]
    return next(filter(None, map(_tool_named_by, [*choices, *parameters, request])), None)


def _tool_named_by(parameters: object) -> object:
    match parameters:
        case (
            {"tool_choice": {"function": {"name": name}} | {"name": name} | {"toolName": name}}
            | {"toolConfig": {"toolChoice": {"tool": {"name": name}}}}
            | {"tool_config": {"function_calling_config": {"allowed_function_names": [name]}}}
        ):
            return name
    return None
