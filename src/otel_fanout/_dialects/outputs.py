"""What a model's span says of its output: the tool calls that it asked for, and why it stopped."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from .._model.record import Request
from .._model.span import Span
from .._model.values import Attributes, read_list
from . import shapes, table
from .payloads import ABSENT, as_data, first_recorded

# Inside a JSON string the quotes would be escaped, so what the model wrote cannot match.
_LENGTH_IN_JSON = re.compile(rf'eason": ?"(?i:{"|".join(table.LENGTH_REASONS)})"')


class _Call(NamedTuple):
    id: str | None
    name: str
    arguments: object


def read_finish(attributes: Attributes) -> Literal["length", "tool_calls"] | None:
    if (key := first_recorded(attributes, table.FINISH_KEYS)) is not None:
        # Some write an enum's name, such as `FinishReason.LENGTH`.
        reason = str(next(iter(read_list(attributes[key])), "")).rpartition(".")[2].lower()
        return "length" if reason in table.LENGTH_REASONS else "tool_calls" if reason in table.TOOL_REASONS else None
    output = attributes.get(first_recorded(attributes, shapes.OUTPUT_KEYS) or "")
    return "length" if isinstance(output, str) and _LENGTH_IN_JSON.search(output) else None


def read_requests(span: Span) -> tuple[Request, ...] | None:
    calls = _calls(span)
    if calls is None or (not calls and read_finish(span.attributes) == "tool_calls"):
        return None
    if not calls or _asks_for_structured_output(span.attributes):
        return ()
    return tuple(Request(call.id, call.name) for call in calls if _is_owed(call, span.attributes))


def _calls(span: Span) -> list[_Call] | None:
    attributes = span.attributes
    flat = [key for key in attributes if key.startswith(shapes.FLAT_PREFIXES)]
    flat_calls = list(_flat_calls(flat, attributes))
    # The SDK's limit on attributes may have cost some of them.
    if flat_calls and not span.dropped:
        return flat_calls
    has_answer = bool(flat and not span.dropped) or any(key in attributes for key in shapes.PLAIN_ANSWER_KEYS)
    if (key := first_recorded(attributes, shapes.OUTPUT_KEYS)) is not None:
        output = as_data(attributes[key])
        if output is ABSENT:
            return flat_calls or None
        search = _Search()
        search.visit(output, is_call=key.endswith(shapes.CALL_HOLDERS))
        if search.is_understood:
            return search.calls() or flat_calls
    return flat_calls or ([] if has_answer else None)


def _flat_calls(keys: list[str], attributes: Attributes) -> Iterator[_Call]:
    for key in keys:
        if found := shapes.FLAT_CALL_NAME.fullmatch(key):
            id = attributes.get(f"{found[1] or found[2]}id")
            arguments = attributes.get(f"{key.removesuffix('name')}arguments")
            yield _Call(str(id) if id else None, str(attributes[key]), arguments)


class _Search:
    """Goes through a model's output along the keys that lead to calls, and never into text or arguments."""

    def __init__(self) -> None:
        self.is_understood = False
        self._found: dict[object, _Call] = {}
        self._answered: set[str | None] = set()

    def calls(self) -> list[_Call]:
        """A call whose answer is in the same output was run by the provider. It stays in the list without a name."""
        answered = self._answered - {None}
        return [call._replace(name="") if call.id in answered else call for call in self._found.values()]

    def visit(self, node: object, is_call: bool) -> None:
        if isinstance(node, list):
            self.is_understood |= is_call
            for each in node:
                self.visit(each, is_call)
        elif isinstance(node, dict):
            self.is_understood |= not shapes.ANSWER_MARKS.isdisjoint(node)
            if is_call or node.get("type") in shapes.CALL_TYPES:
                self._add(node)
            elif node.get("type") in shapes.ANSWERED_TYPES:
                self._answered.add(_id_of(node))
            else:
                self._visit_children(node)

    def _visit_children(self, node: dict[str, Any]) -> None:
        for key, value in node.items():
            if key in shapes.CALL_HOLDERS:
                self.visit(value, True)
            elif key in shapes.CONTAINERS:
                self.visit(value[:1] if key in shapes.ALTERNATIVES and isinstance(value, list) else value, False)

    def _add(self, call: dict[str, Any]) -> None:
        function = call["function"] if isinstance(call.get("function"), dict) else call
        name, id = _first(function, shapes.CALL_NAMES), _id_of(call)
        if not isinstance(name, str):
            return
        self.is_understood = True
        if any(call.get(flag) is True for flag in shapes.HOSTED_FLAGS):
            name = ""
        # LangChain lists a call both in `content` and in `tool_calls`. Without an id, each is a call of its own.
        arguments = _first(function, shapes.CALL_ARGUMENTS)
        identity = (id, name, repr(as_data(arguments or {}))) if id else len(self._found)
        self._found.setdefault(identity, _Call(id, name, arguments))


def _first(node: dict[str, Any], keys: tuple[str, ...]) -> object:
    return next((node[key] for key in keys if node.get(key) is not None), None)


def _id_of(call: dict[str, Any]) -> str | None:
    return str(id) if (id := _first(call, shapes.CALL_IDS)) else None


def _is_owed(call: _Call, attributes: Attributes) -> bool:
    name = call.name
    if not name or name in shapes.HANDOFF_TOOLS or (call.id or "").startswith(shapes.HOSTED_ID_PREFIXES):
        return False
    if name.startswith(shapes.HANDOFF_PREFIXES):
        return bool(as_data(call.arguments)) and not _is_described_as_handoff(name, attributes)
    return not _is_output_tool(name, attributes)


def _is_described_as_handoff(name: str, attributes: Attributes) -> bool:
    definitions = (as_data(value) for key, value in attributes.items() if key.startswith(shapes.DEFINITION_PREFIXES))
    tools = (tool for each in definitions for tool in (each if isinstance(each, list) else [each]))
    for tool in tools:
        match tool:
            case {"function": {"name": found, "description": str(text)}} | {"name": found, "description": str(text)}:
                if found == name:
                    return shapes.HANDOFF_DESCRIPTION.search(text) is not None
    return False


def _is_output_tool(name: str, attributes: Attributes) -> bool:
    attribute, key = shapes.DECLARED_OUTPUT_TOOLS
    parameters = attributes.get(attribute)
    if isinstance(parameters, str) and f'"{key}":[]' in parameters:
        return False
    if isinstance(parameters := as_data(parameters), dict) and isinstance(tools := parameters.get(key), list):
        return any(isinstance(tool, dict) and tool.get("name") == name for tool in tools)
    return shapes.OUTPUT_TOOLS.fullmatch(name) is not None


def _asks_for_structured_output(attributes: Attributes) -> bool:
    key = shapes.STRUCTURED_OUTPUT
    return f'"{key}"' in str(attributes.get(shapes.METADATA)) or any(key in each for each in attributes)
