"""What a model's span says of its input: the newest replies to calls, and the user's last message.

Each call of a model repeats the whole conversation. So the history is read from its end, and only as far back as the
calls that its last replies answer.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from .._model import limits
from .._model.span import Span
from . import message_shapes as shapes
from .messages import Answer, Call, Part, Text, parts_of, unflatten
from .payloads import ABSENT, as_data, first_recorded


class MessageHistory:
    def __init__(self, messages: Sequence[Any], request: object = None, *, is_damaged: bool = False) -> None:
        self.request = request
        """All that was sent to the model, if the span has it."""
        self.is_damaged = is_damaged
        """Some of the messages may have been lost."""
        self.places = range(len(messages))
        self._messages = messages
        self._parts: dict[int, list[Part]] = {}

    def parts_at(self, place: int) -> list[Part]:
        """Return the parts of one message. It is taken apart when it is first asked for."""
        if place not in self._parts:
            self._parts[place] = parts_of(self._messages[place])
        return self._parts[place]

    @property
    def ends_in_a_message(self) -> bool:
        return bool(self.places and self.parts_at(self.places[-1]))


class Exchange(msgspec.Struct, frozen=True):
    """A reply, and the call that it answers if the history repeats that."""

    answer: Answer
    call: Call | None
    position: int | None
    """The place of that call's message in the history. It tells a new reply from an equal one of an earlier turn."""


def read_history(span: Span) -> MessageHistory | None:
    """Return None if the input was not recorded, is cut short or makes no sense."""
    attributes = span.attributes
    for key in filter(attributes.__contains__, shapes.INPUT_KEYS):
        if first_recorded(attributes, (key,)):
            request = as_data(attributes[key])
            if (history := MessageHistory(_messages_in(request), request)).ends_in_a_message:
                return history
    history = MessageHistory(unflatten(attributes, shapes.FLAT_INPUT_PREFIXES), is_damaged=span.dropped)
    return history if history.ends_in_a_message else None


def _messages_in(request: object) -> list[Any]:
    if isinstance(request, dict):
        request = next((request[key] for key in shapes.HISTORY_KEYS if key in request), None)
        if isinstance(request, str):
            return [{"role": "user", "content": request}]
    match request:
        case [list(messages)]:  # LangChain records a batch that holds one conversation.
            return messages
    return request if isinstance(request, list) else []


def first_user_text(history: MessageHistory, places: Iterable[int]) -> object:
    """Return the text of the first user message at these places that has any, or ABSENT."""
    for place in places:
        texts = [part.text for part in history.parts_at(place) if isinstance(part, Text) and part.role == "user"]
        if any(texts):
            return "".join(texts)
    return ABSENT


def system_text(span: Span, history: MessageHistory) -> object:
    """Return the model's instructions, whether they have an attribute of their own or open the history, or ABSENT."""
    if shapes.INSTRUCTIONS in span.attributes:
        parts = parts_of(as_data(span.attributes[shapes.INSTRUCTIONS]), "system", "parts")
    else:
        parts = history.parts_at(0)
    return "".join(part.text for part in parts if isinstance(part, Text) and part.role == "system") or ABSENT


def last_user_text(history: MessageHistory) -> object:
    return first_user_text(history, reversed(history.places))


def newest_exchanges(history: MessageHistory) -> tuple[list[Exchange], bool]:
    """Return the replies that may be new, oldest first, and whether a limit left earlier ones out.

    A loop may append each call of a turn together with its reply. That looks just like turns of one call each, so in
    such a history a few earlier replies are kept too. The judge knows which of them are new.
    """
    exchanges: list[Exchange] = []
    for answers, calls, position in _rounds_backwards(history):
        is_single = len(answers) == 1 and len(calls) == 1
        if exchanges and not is_single:
            break
        if len(exchanges) >= limits.ALTERNATING_REPLIES:
            return exchanges, True
        if not calls and len(answers) > limits.UNPLACED_REPLIES:
            return _paired(answers[-limits.UNPLACED_REPLIES :], calls, position), True
        exchanges[:0] = _paired(answers, calls, position)
        if not is_single:
            break
    return exchanges, False


def _rounds_backwards(history: MessageHistory) -> Iterator[tuple[list[Answer], list[Call], int | None]]:
    """Yield each series of replies with the calls just before it, back to the user's message before those calls."""
    answers: list[Answer] = []
    calls: list[Call] = []
    position = None
    for place in reversed(history.places):
        parts = [part for part in history.parts_at(place) if isinstance(part, Text) or not part.hosted]
        for part in reversed(parts):
            if isinstance(part, Answer):
                if calls:
                    yield answers[::-1], calls[::-1], position
                    answers, calls, position = [], [], None
                answers.append(part)
            elif isinstance(part, Call) and answers:
                calls.append(part)
                position = place
        if calls and parts and all(isinstance(part, Text) and part.role != "assistant" for part in parts):
            break
    if answers:
        yield answers[::-1], calls[::-1], position


def _paired(answers: list[Answer], calls: list[Call], position: int | None) -> list[Exchange]:
    """Pair by id. If no id matches, and no call went without a reply, pair by name and order."""
    by_id = len({call.id for call in calls}.intersection(answer.id for answer in answers) - {None}) > 0
    if not by_id and len(calls) != len(answers):
        return [Exchange(answer, None, position) for answer in answers]
    by_name = not by_id and all(answer.name for answer in answers)

    def key_of(part: Call | Answer) -> str | None:
        return part.id if by_id else part.name if by_name else None

    waiting: dict[str | None, list[Call]] = {}
    for call in reversed(calls):
        waiting.setdefault(key_of(call), []).append(call)
    return [Exchange(it, found.pop() if (found := waiting.get(key_of(it))) else None, position) for it in answers]
