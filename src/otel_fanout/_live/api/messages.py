"""What an integration may tell the processor about a model's messages, so that they need not be recorded.

They are handed over only if the run's manifest has an expression that may read them, and dropped at the span's end.
"""

from collections.abc import Iterable

from opentelemetry import trace

from ..._dialects.payloads import ABSENT, copy_as_data
from ..._dialects.shapes import AGENT_OUTPUT, SEEN_OUTPUT, SEEN_PROMPT
from ..._dialects.table import AGENT_OPERATION
from ..._model.manifest import FrozenManifest
from ..._model.record import SpanRecord
from ..._model.text import to_json
from ..tracking.tree import node_of
from .current import open_span


def wants_messages(span: trace.Span, agent: str | None = None) -> bool:
    """Whether an expression may read the messages of a model call here. The name of its agent narrows that down."""
    node = node_of(span)
    if node is None or not node.registry.integrations:
        return False
    # A worker may not have the manifest yet.
    manifests = [run.assembly.manifest for run in (node.own_run, node.run) if run is not None]
    return any(manifest is None or _reads_messages(manifest, agent) for manifest in manifests)


def _reads_messages(manifest: FrozenManifest, agent: str | None) -> bool:
    if agent is None or manifest.parent_queries or manifest.attribute_keys:
        return bool(manifest.model_queries)
    branch = manifest.branch_of(SpanRecord(0, None, f"{AGENT_OPERATION} {agent}", 0, None, agent=agent))
    return manifest.expressions_of(branch) is not None


def set_prompt(span: trace.Span, user_messages: Iterable[object]) -> None:
    """Hand over the last user message that has any text, for a model call whose span is open.

    Each message is a text, or a list of parts, of which the texts count.
    """
    if wants_messages(span):
        texts = (_text_in(message) for message in reversed(list(user_messages)))
        _hand_over(span, SEEN_PROMPT, next(filter(None, texts), None))


def set_output(span: trace.Span, parts: Iterable[object], answer: object = None) -> None:
    """Hand over the texts that the model said. `answer` is a structured one that it gave as a tool's arguments."""
    if wants_messages(span):
        text = _text_in(list(parts)) if answer is None else copy_as_data(answer)
        _hand_over(span, SEEN_OUTPUT, text if isinstance(text, str) or text is ABSENT else to_json(text).decode())


def _text_in(message: object) -> str:
    parts = message if isinstance(message, list | tuple) else [message]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str))


def set_agent_output(span: trace.Span, output: object) -> None:
    """Hand over what an agent returns, where the framework has made that of the model's answer."""
    if wants_messages(span):
        _hand_over(span, AGENT_OUTPUT, copy_as_data(output))


def _hand_over(span: trace.Span, key: str, value: object) -> None:
    if (target := open_span(span)) is not None:
        target.hand_over(key, value)
