"""Where instrumentations record a tool's arguments and result, and what they wrap them in. All of it is data."""

from typing import NamedTuple

from .message_shapes import EVENT_INPUT, EVENT_MESSAGE, EVENT_OUTPUT, LANGFUSE_INPUT, LANGFUSE_OUTPUT

ARGUMENTS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
AGENT_OUTPUT = "final_result"
"""What an agent of pydantic-ai has returned. An integration hands over that of any agent under this key."""
SEEN_PROMPT, SEEN_OUTPUT = "prompt from an integration", "output from an integration"
"""The texts of a model call that an integration has handed over. They are never written on a span."""
_ADK_ARGUMENTS, _ADK_RESULT = "gcp.vertex.agent.tool_call_args", "gcp.vertex.agent.tool_response"

# In each of these lists, the first attribute that holds something decides.
ARGUMENT_KEYS = (
    ARGUMENTS,
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "tool_args",
    _ADK_ARGUMENTS,
    "gen_ai.tool.message.content",
    EVENT_INPUT,
    "haystack.agent.step.tool.input",
    "traceloop.entity.input",
    "input.value",
    "mlflow.spanInputs",
    "genkit:input",
    "gen_ai.tool.args",
    "data.input.input",
    LANGFUSE_INPUT,
)
RESULT_KEYS = (
    RESULT,
    "ai.toolCall.result",
    "ai.toolCall.output",
    "tool_response",
    _ADK_RESULT,
    EVENT_MESSAGE,
    EVENT_OUTPUT,
    "haystack.agent.step.tool.output",
    "traceloop.entity.output",
    "output.value",
    "mlflow.spanOutputs",
    "genkit:output",
    "gen_ai.output",
    "data.output.response",
    AGENT_OUTPUT,
    LANGFUSE_OUTPUT,
)

# Texts that stand in for content that was not recorded.
PLACEHOLDERS = (
    "__REDACTED__",
    "[REDACTED]",
    "<redacted>",
    "[Scrubbed due to ",
    "<not specified>",
    "<not serializable>",
    "<truncated due to size",
)
# ADK writes `{}` for each of these when it records no content. The second attribute shows whether that is so.
BLANKS = {
    "gcp.vertex.agent.llm_request": "gcp.vertex.agent.llm_request",
    _ADK_ARGUMENTS: _ADK_RESULT,
    _ADK_RESULT: _ADK_RESULT,
    "gcp.vertex.agent.llm_response": "gcp.vertex.agent.llm_response",
}
# A span with this attribute is Strands', whose result is a list of blocks without a type: `[{"text": "found"}]`.
UNTYPED_BLOCKS = "gen_ai.tool.status"
# These hold a list with one message, whose only part has the content.
MESSAGE_LISTS = frozenset({EVENT_INPUT, EVENT_OUTPUT})


class Envelope(NamedTuple):
    """An object that has the key `inner` and all of `marks` only wraps what is under `inner`."""

    inner: str
    marks: tuple[str, ...] = ()
    others: tuple[str, ...] | None = None
    """The only further keys that the envelope may have, or None if it may have any."""
    type: str | None = None
    """The value that the envelope has under the key `type`."""
    source: str | None = None
    """The attribute or the scope in which the envelope is found, if a tool's own data could look the same."""


ARGUMENT_ENVELOPES = (
    Envelope("inputs", ("input_str", "kwargs")),
    Envelope("arguments", ("tool_name",), (), source="traceloop.entity.input"),
    Envelope("arguments", ("name",), type="tool_call"),
    Envelope("args", ("name",), type="tool_call"),
    Envelope("input", (), (), source="langsmith"),
    Envelope("input", ("options",), (), source="openinference.instrumentation.beeai"),
)
# A Python call's arguments. Those given by position have lost their names.
POSITIONAL, BY_NAME, CALL_KEYS = "args", "kwargs", frozenset({"args", "kwargs", "sanitize_inputs_outputs"})

# The key under which a message or a protocol's answer has its text, or its list of content blocks.
CONTENT = "content"
TOOL_MESSAGE = Envelope(CONTENT, ("tool_call_id",))
TOOL_MESSAGE_WRAPPERS = (
    Envelope("kwargs", ("lc", "id"), (), type="constructor"),
    Envelope("data", (), (), type="tool"),
)
# LangGraph's `Command`. Some serializers leave out the fields that are not set.
COMMAND = Envelope("update", ("goto",), ("graph", "resume", "lg_name", "lc_direct_tool_output"))

RESULT_ENVELOPES = (
    # LangChain's ToolMessage, in the ways in which it is written down.
    Envelope("output", ("kwargs",), (), source=RESULT),
    Envelope("output", ("kwargs",), (), source="traceloop.entity.output"),
    Envelope("output", ("kwargs",), (), source=LANGFUSE_OUTPUT),
    Envelope("output", (), (), source="@arizeai/openinference-instrumentation-langchain"),
    *TOOL_MESSAGE_WRAPPERS,
    TOOL_MESSAGE,
    COMMAND,
    # pydantic-ai, LlamaIndex, Strands, ADK and Traceloop's MCP client.
    Envelope("return_value", ("content", "metadata", "kind")),
    Envelope("raw_output", ("tool_name", "raw_input")),
    Envelope(CONTENT, ("toolUseId",)),
    Envelope("response", (), ("id",), type="tool_call_response"),
    Envelope("response", ("id", "name"), (), source="openinference.instrumentation.google_adk"),
    Envelope("result", (), (), source=_ADK_RESULT),
    Envelope("result", (), (), source="gcp.vertex.agent"),
    Envelope("result", (), ("is_error",), source="@traceloop/instrumentation-mcp"),
)
# An envelope with one of these says that the call failed.
ENVELOPE_FAILURES = (("isError", True), ("is_error", True), ("status", "error"))
# These say so in any result.
FAILURE_MARKS = ("isError", "is_error")
# MCP's result: a list of blocks under `content`, and perhaps the same as data.
MCP_STRUCTURED = ("structuredContent", "structured_content")
MCP_KEYS = frozenset({"content", "isError", "is_error", "_meta", "meta", "resultType", "result_type", *MCP_STRUCTURED})
BLOCK_KEYS = frozenset({"type", "text", "json", "annotations", "_meta", "meta", "id"})
TEXT_BLOCKS = ("text", "input_text")
