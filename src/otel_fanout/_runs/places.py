"""The places in which a span has content for expressions.

Any span may have its own arguments and result. A model call has its messages, which may stand for an agent's content,
and its requests and replies, which may stand for that of tools. Content is read only when a query asks for it.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from .._dialects import shapes
from .._dialects.content import ABSENT, arguments_of, result_of
from .._dialects.conversation import (
    output_text_of,
    prompt_of,
    read_model_call,
    reply_contents_of,
    request_arguments_of,
)
from .._dialects.envelopes import Result
from .._dialects.payloads import as_data, first_recorded
from .._judge.borrowed import Conversations, first_and_last, spans_of
from .._model.expressions import TEXT, Query
from .._model.manifest import FrozenManifest
from .._model.outcomes import MESSAGES, OWN, reply_place, request_place
from .._model.record import ModelCall
from .._model.span import Span
from .._model.text import to_json


class Place(NamedTuple):
    name: str
    queries: Sequence[Query]
    read: Callable[[set[str]], Mapping[str, object]]
    """Returns those of the given variables that are known."""
    is_unreadable: Callable[[str], bool] = lambda variable: False
    """Whether a variable that is not known was recorded all the same."""
    tool: str | None = None
    """The tool that a request or a reply is for."""
    is_reply: bool = False


def own_place(span: Span, queries: Sequence[Query], name: str = OWN) -> Place:
    return Place(name, queries, partial(own_content, span), partial(_is_unreadable, span))


def own_content(span: Span, variables: set[str]) -> dict[str, object]:
    readers = {"args": arguments_of, "result": result_of}
    return {name: value for name in variables if (value := readers[name](span)) is not ABSENT}


def _is_unreadable(span: Span, variable: str) -> bool:
    key = first_recorded(span.attributes, shapes.ARGUMENT_KEYS if variable == "args" else shapes.RESULT_KEYS)
    value = span.attributes.get(key or "", "")
    if isinstance(value, str) and value.lstrip('"').startswith(shapes.PLACEHOLDERS):
        return False
    return isinstance(value, Result) or as_data(value) is ABSENT


def model_places(span: Span, call: ModelCall, manifest: FrozenManifest) -> list[Place]:
    places = [Place(MESSAGES, manifest.model_queries, partial(message_content, span, call))]
    places += call_places(span, call, manifest) if manifest.tool_queries else ()
    return [place for place in places if place.queries]


def message_content(span: Span, call: ModelCall, variables: set[str]) -> dict[str, object]:
    """The last user message is `args`. The output is `result`, and as text it is also `TEXT`."""
    content: dict[str, object] = {}
    if "args" in variables:
        content["args"] = as_data(span.attributes.get(shapes.SEEN_PROMPT) or prompt_of(span))
    if "result" in variables:
        text = _output_of(span, call)
        result = as_data(text) if text else ABSENT
        content |= {"result": result, TEXT: text if text == "" or result is not ABSENT else ABSENT}
    return {name: value for name, value in content.items() if value is not ABSENT}


def borrowed_content(
    conversations: Conversations, agent_id: int | None, spans: Mapping[int, Span]
) -> dict[str, object]:
    """What an agent's model calls tell of its `args` and `result`. The id None stands for the run's parent."""
    content: dict[str, object] = {}
    for name, turn in zip(("args", "result"), first_and_last(conversations.of(agent_id)), strict=True):
        for span in (spans[it.id] for it in (spans_of(turn) if turn else ()) if it.id in spans):
            if name in (found := message_content(span, read_model_call(span), {name})):
                content.setdefault(name, found[name])
    return content


def _output_of(span: Span, call: ModelCall) -> object:
    """The text is empty if the model only asked for calls. The arguments of an output tool count as its text."""
    if shapes.SEEN_OUTPUT in span.attributes:
        return span.attributes[shapes.SEEN_OUTPUT]
    kinds = [request.kind for request in call.requests or ()]
    if "output" in kinds:
        answer = request_arguments_of(span, call)[kinds.index("output")]
        return ABSENT if answer is ABSENT else to_json(answer).decode()
    # An output with neither text nor calls is likelier to have had its text left out than to be empty.
    text = output_text_of(span)
    return text if text or kinds else ABSENT


def call_places(span: Span, call: ModelCall, manifest: FrozenManifest | None) -> list[Place]:
    """The places of a model call's replies and requests."""
    replies = cache(partial(reply_contents_of, span))
    requests = cache(lambda: [(arguments, ABSENT) for arguments in request_arguments_of(span, call)])
    places = []
    for index, reply in enumerate(call.replies or ()):
        queries = [query for query in _queries_of(reply.tool, manifest) if query.variables != {"args"}]
        places.append(
            Place(reply_place(index), queries, partial(_content_at, replies, index), tool=reply.tool, is_reply=True)
        )
    for index, request in enumerate(call.requests or ()):
        queries = [query for query in _queries_of(request.tool, manifest) if query.variables != {"result"}]
        places.append(Place(request_place(index), queries, partial(_content_at, requests, index), tool=request.tool))
    return places


def _content_at(
    read: Callable[[], Sequence[tuple[object, object]]], index: int, variables: set[str]
) -> dict[str, object]:
    found = zip(("args", "result"), read()[index], strict=True)
    return {name: value for name, value in found if name in variables and value is not ABSENT}


def _queries_of(tool: str | None, manifest: FrozenManifest | None) -> Sequence[Query]:
    """A reply that does not name its tool may be that of any."""
    if manifest is None or tool is None:
        return manifest.tool_queries if manifest else ()
    expressions = manifest.expressions_of(manifest.branch_of_tool(tool))
    return expressions.queries if expressions else ()
