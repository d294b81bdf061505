"""Takes the messages of any model API apart into texts, calls and replies. `message_shapes.py` has the spellings.

Only the keys that lead to a message's parts are followed. So nothing that a user, a model or a tool wrote can be
mistaken for a call or a reply.
"""

from collections.abc import Iterable
from typing import Any

import msgspec

from .._model.text import to_json
from .._model.values import Attributes
from . import message_shapes as shapes
from .payloads import ABSENT

Node = dict[str, Any]
_DEEPEST_FLAT_KEY = 12


class Text(msgspec.Struct, frozen=True):
    role: str | None
    text: str
    """Empty for a message that has no text."""


class Call(msgspec.Struct, frozen=True):
    id: str | None
    name: str
    arguments: object
    """As recorded, which is often JSON text. ABSENT if there are none."""
    hosted: bool = False
    failed: bool = False


class Answer(msgspec.Struct, frozen=True):
    """A reply to a call, with its content."""

    id: str | None
    name: str | None
    content: object
    failed: bool = False
    hosted: bool = False


Part = Text | Call | Answer


def parts_of(node: object, role: str | None = None, holder: str = "") -> list[Part]:
    """Return the parts of a message or a list of messages. The list is empty if the node is neither.

    Args:
        role: The role of the message that the node is in.
        holder: The key under which the node was found.
    """
    if isinstance(node, list):
        items = node[:1] if holder in shapes.ALTERNATIVES else node
        return [part for item in items for part in parts_of(item, role, holder)]
    if isinstance(node, str):
        return [_text_or_printed_call(node, role)] if holder in shapes.TEXT_KEYS else []
    if not isinstance(node, dict):
        return []
    kind = _type_of(node)
    if kind in shapes.SKIPPED_TYPES or node.get("thought") is True:
        return [Text(role, "")]
    if _is_answer(kind, holder):
        return [_answer(node, holder)]
    if call := _call(node, kind, holder):
        return [call]
    role = _role_of(node) or role
    if role == "tool" and not node.keys().isdisjoint(shapes.REPLY_CONTENTS):
        return _answers_in(node)
    return _parts_inside(node, role)


def _type_of(node: Node) -> str:
    kind = node.get("type")
    return kind if isinstance(kind, str) else ""


def _role_of(node: Node) -> str | None:
    # LangChain's serialized form names the message's class at the end of a list.
    path = node.get("id") if "lc" in node else None
    name = node.get("role") or (path[-1] if isinstance(path, list) and path else node.get("type"))
    return shapes.ROLES.get(name) if isinstance(name, str) else None


def _text_or_printed_call(text: str, role: str | None) -> Part:
    if role != "user" and (found := shapes.PRINTED_CALL.match(text)):
        return Call(found["id"], found["name"], found["arguments"])
    return Text(role, text)


_INNER_KEYS = (*shapes.CALL_HOLDERS, *shapes.REPLY_HOLDERS, *shapes.CONTAINERS)


def _parts_inside(node: Node, role: str | None) -> list[Part]:
    """Some formats repeat a message's calls or its text under a second key. The first key counts."""
    is_message = not shapes.MESSAGE_MARKS.isdisjoint(node)
    parts: list[Part] = []
    for key in filter(node.__contains__, _INNER_KEYS):
        inner = parts_of(node[key], role, key)
        if parts and key not in shapes.CALL_HOLDERS:
            known = set(map(_identity, parts)) - {None}
            inner = [part for part in inner if _identity(part) not in known]
        parts += inner
    return parts or ([Text(role, "")] if is_message else [])


def _identity(part: Part) -> object:
    if isinstance(part, Call):
        return part.id, part.name
    return "text" if isinstance(part, Text) and part.text else None


def _first(node: Node, keys: Iterable[str]) -> object:
    for key in keys:
        if key in node and node[key] is not None:
            return node[key]
    return ABSENT


def _name_of(node: Node) -> str | None:
    name = _first(node, shapes.CALL_NAMES)
    return name if isinstance(name, str) and name else None


def _id_of(node: Node) -> str | None:
    return call_id_text(_first(node, shapes.CALL_IDS))


def call_id_text(value: object) -> str | None:
    """Return a call's id as text. Agent Framework uses a list as an id, and writes it on a tool's span as JSON."""
    if value is ABSENT or value is None or value == "":
        return None
    return to_json(value).decode() if isinstance(value, (list, tuple)) else str(value)


def _call(node: Node, kind: str, holder: str) -> Call | None:
    is_hosted = kind in shapes.HOSTED_CALL_TYPES
    is_named_by_type = is_hosted or kind in shapes.UNNAMED_CALL_TYPES
    if not (is_named_by_type or kind in shapes.CALL_TYPES or holder in shapes.CALL_HOLDERS):
        return None
    function = _function_of(node)
    name, id = _name_of(function) or (kind if is_named_by_type else None), _id_of(node)
    if name is None:
        return None
    is_hosted = is_hosted or _is_flagged_as_hosted(node) or (id or "").startswith(shapes.HOSTED_ID_PREFIXES)
    return Call(id, name, _first(function, shapes.CALL_ARGUMENTS), is_hosted, is_hosted and _is_marked_failed(node))


def _is_marked_failed(hosted: Node) -> bool:
    """The GenAI conventions put the provider's own fields under a key that is named like the part's type."""
    holders = (it for it in (hosted, hosted.get(_type_of(hosted))) if isinstance(it, dict))
    return any(it.get("status") == "failed" or it.get("error") for it in holders)


def _function_of(call: Node) -> Node:
    """Some APIs put a call's name and arguments one level down."""
    for key in ("function", "custom"):
        if isinstance(inner := call.get(key), dict):
            return inner
    return call


def _is_flagged_as_hosted(node: Node) -> bool:
    return not node.keys().isdisjoint(shapes.HOSTED_FLAGS) and any(
        node.get(flag) is True for flag in shapes.HOSTED_FLAGS
    )


def _is_answer(kind: str, holder: str) -> bool:
    return holder in shapes.REPLY_HOLDERS or kind in shapes.REPLY_TYPES or kind.endswith(shapes.HOSTED_REPLY_SUFFIXES)


def _answers_in(message: Node) -> list[Part]:
    """A tool's message either lists its replies as parts, or is itself the reply."""
    inner = _first(message, ("parts", "content"))
    answers: list[Part] = []
    for item in inner if isinstance(inner, list) else ():
        if isinstance(item, dict):
            holder = next(filter(item.__contains__, shapes.REPLY_HOLDERS), "")
            if isinstance(node := item[holder] if holder else item, dict) and _is_answer(_type_of(node), holder):
                answers.append(_answer(node, holder))
    return answers or [_answer(message, "")]


def _answer(node: Node, holder: str) -> Answer:
    content = _first(node, shapes.REPLY_CONTENTS)
    failed = not node.items().isdisjoint(shapes.REPLY_FAILURES)
    is_hosted = _type_of(node).endswith(shapes.HOSTED_REPLY_SUFFIXES) or _is_flagged_as_hosted(node)
    if isinstance(content, list):
        content = [_as_text_block(block) for block in content]
    elif isinstance(content, dict):
        kind, keys = _type_of(content), list(content)
        if kind in shapes.TYPED_RESULTS and "value" in content:
            content, failed = content["value"], failed or shapes.TYPED_RESULTS[kind]
        elif holder in shapes.GEMINI_REPLY_HOLDERS and len(keys) == 1 and keys[0] in shapes.GEMINI_RESULT_KEYS:
            content = content[keys[0]]
        elif is_hosted:
            failed = failed or kind.endswith("_error")
    failed = failed or (is_hosted and _is_marked_failed(node))
    return Answer(_id_of(node), _name_of(node), "" if content is ABSENT else content, failed, is_hosted)


def _as_text_block(block: object) -> object:
    """Bring a block of content into the one form that `envelopes.py` knows."""
    match block:
        case {"message_content": inner}:
            return inner
        case {"type": "text", "content": text}:
            return {"type": "text", "text": text}
        case dict() if list(block) in (["text"], ["json"]):
            return {"type": "text", **block}
    return block


def unflatten(attributes: Attributes, prefixes: tuple[str, ...]) -> list[Any]:
    """Return the messages that are spread over attributes, such as `PREFIX.0.message.role`."""
    tree: Node = {}
    prefix = None
    for key in [key for key in attributes if key.startswith(prefixes)]:
        prefix = prefix or next(filter(key.startswith, prefixes))
        *path, last = key.removeprefix(prefix).split(".", _DEEPEST_FLAT_KEY)
        if not (path and path[0].isdecimal()):
            continue
        node = tree
        for step in path:
            if not isinstance(node.get(step), dict):
                node[step] = {}
            node = node[step]
        node.setdefault(last, attributes[key])
    return _with_lists(tree) if tree else []


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(str(key).isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(str(key)), str(key)))]
    fields = {key: _with_lists(value) for key, value in node.items()}
    # An instrumentation leaves out the content of a reply if that is empty.
    if fields.get("role") == "tool" and "contents" not in fields:
        fields.setdefault("content", "")
    return fields
