"""Content that instrumentations write as log events, and the attributes that it becomes on the event's span.

The current GenAI conventions have one event for each model call, whose attributes are those that a span could have.
The older ones have an event for each message of the input, and one for each choice of the output.
"""

from collections.abc import Iterable
from typing import Any

from .._model.span import LogEvent
from .._model.values import Attributes, read_integer
from .payloads import as_data
from .shapes import PLACEHOLDERS

_DETAILS, _CHOICE = "gen_ai.client.inference.operation.details", "gen_ai.choice"
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_NAMES = frozenset({_DETAILS, _CHOICE, *_ROLES})
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_DETAIL_KEYS = (_INPUT, _OUTPUT, "gen_ai.tool.definitions")
_NAME_ATTRIBUTE, _BODY_ATTRIBUTE = "event.name", "gen_ai.event.content"
# Google's instrumentations write this in place of content that they do not record.
_ELIDED = "<elided>"


def content_event_name(event_name: str | None, attributes: Attributes) -> str | None:
    """The name of a log record's event, if that is one which holds content. Older SDKs have it in an attribute."""
    name = event_name or attributes.get(_NAME_ATTRIBUTE)
    return name if isinstance(name, str) and name in _NAMES else None


def event_fields(attributes: Attributes, body: object) -> dict[str, Any]:
    """A log record's attributes with the fields of its body, which may be structured or JSON text."""
    body = body or attributes.get(_BODY_ATTRIBUTE)
    fields = as_data(body) if isinstance(body, str) else body
    return {**attributes, **fields} if isinstance(fields, dict) else dict(attributes)


def attributes_by_span(events: Iterable[LogEvent]) -> dict[tuple[int, int], dict[str, Any]]:
    """For each trace id and span id, the attributes that its events give."""
    by_span: dict[tuple[int, int], list[LogEvent]] = {}
    for event in events:
        by_span.setdefault((event.trace, event.span), []).append(event)
    return {ids: attributes_from_logs(own) for ids, own in by_span.items()}


def attributes_from_logs(events: Iterable[LogEvent]) -> dict[str, Any]:
    """Return the attributes that one span's events imply. The span's own attributes must override them."""
    # An event that was exported twice counts once.
    distinct = {(event.time, event.name, repr(event.attributes)): event for event in events}
    ordered = sorted(distinct.values(), key=lambda event: event.time)
    found: dict[str, Any] = {}
    if messages := [_input_message(event) for event in ordered if event.name in _ROLES]:
        found[_INPUT] = messages
    choices = (event.attributes for event in ordered if event.name == _CHOICE)
    # An application acts on the first choice only. A streamed answer may have an event for each chunk of it.
    first_choice = [_message(choice, "assistant") for choice in choices if not read_integer(choice.get("index"))]
    if any(map(_has_content, first_choice)):
        found[_OUTPUT] = [_joined(first_choice)]
    for details in (event.attributes for event in ordered if event.name == _DETAILS):
        found |= {key: details[key] for key in _DETAIL_KEYS if details.get(key) is not None}
    return found


def _input_message(event: LogEvent) -> dict[str, Any]:
    message = _message(event.attributes, _ROLES[event.name])
    if _ROLES[event.name] == "tool":
        message["tool_call_id"] = event.attributes.get("id") or event.attributes.get("tool_call_id")
        # Without content capture the event still shows that the call was answered, but not how.
        message.setdefault("content", PLACEHOLDERS[0])
    return message


def _message(fields: Attributes, role: str) -> dict[str, Any]:
    """The message as OpenAI's chat API has it, which the older conventions follow. Its content is the provider's."""
    if isinstance(inner := fields.get("message"), dict):
        fields = {**fields, **{key: value for key, value in inner.items() if value}}
    kept = {key: fields.get(key) for key in ("content", "tool_calls", "finish_reason")}
    return {"role": role} | {key: value for key, value in kept.items() if value not in (None, _ELIDED)}


def _has_content(message: dict[str, Any]) -> bool:
    """A choice without content may have asked for calls that were not recorded."""
    return "content" in message or bool(message.get("tool_calls"))


def _joined(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    """One message with the content and the calls of all the chunks."""
    message = {key: value for chunk in chunks for key, value in chunk.items()}
    for key in ("content", "tool_calls"):
        if len(values := [chunk[key] for chunk in chunks if key in chunk]) > 1:
            message[key] = [each for value in values for each in (value if isinstance(value, list) else [value])]
    return message
