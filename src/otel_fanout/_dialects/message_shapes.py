"""Where instrumentations record a model's input and output, and how each API spells a message. All of it is data."""

import re

EVENT_MESSAGE = "gen_ai.choice.message"
EVENT_INPUT = "gen_ai.client.inference.operation.details.gen_ai.input.messages"
EVENT_OUTPUT = "gen_ai.client.inference.operation.details.gen_ai.output.messages"
LANGFUSE_INPUT, LANGFUSE_OUTPUT = "langfuse.observation.input", "langfuse.observation.output"

# In each of these two lists, the first attribute that holds messages decides.
INPUT_KEYS = (
    "gen_ai.input.messages",
    "ai.prompt.messages",
    "gcp.vertex.agent.llm_request",
    EVENT_INPUT,
    "gen_ai.tool.message.content",
    "haystack.agent.step.llm.input",
    "input.value",
    "mlflow.spanInputs",
    "genkit:input",
    LANGFUSE_INPUT,
    "request_data",
    "gen_ai.prompt",
)
OUTPUT_KEYS = (
    "gen_ai.output.messages",
    "ai.response.toolCalls",
    "mastra.model_step.output",
    "gcp.vertex.agent.llm_response",
    EVENT_MESSAGE,
    EVENT_OUTPUT,
    "haystack.agent.step.llm.output",
    "output.value",
    "mlflow.spanOutputs",
    "genkit:output",
    "gen_ai.output",
    LANGFUSE_OUTPUT,
    "response_data",
    "gen_ai.completion",
)
INSTRUCTIONS = "gen_ai.system_instructions"
# These hold either a list of calls, each of which has the given key, or else the answer itself.
CALLS_OR_ANSWER = {"gen_ai.output": "tool.name"}
# These hold the text of an answer and nothing else.
ANSWER_TEXT_KEYS = ("ai.response.text", "ai.response.object")
# Messages may also be spread over attributes, such as `llm.input_messages.0.message.role`.
FLAT_INPUT_PREFIXES = ("llm.input_messages.", "gen_ai.prompt.")
FLAT_OUTPUT_PREFIXES = ("llm.output_messages.", "gen_ai.completion.")
# A request to a model has its messages under one of these keys.
HISTORY_KEYS = ("messages", "input", "contents", "prompt")

# The keys that lead from a message to its parts. Nothing else is searched, and so no text, argument or result.
CONTAINERS = (
    "parts",
    "content",
    "contents",
    "message_content",
    "message",
    "output",
    "generations",
    "kwargs",
    "data",
    "replies",
    "choices",
    "candidates",
    "text",
)
ALTERNATIVES = frozenset({"choices", "candidates"})
"""An application acts only on the first item of these."""
TEXT_KEYS = frozenset({"content", "text", "parts"})
MESSAGE_MARKS = frozenset({"role", "text", "parts", "content", "tool_calls", "toolCalls", "output"})
"""An object with one of these keys is a message or a part of one."""
SKIPPED_TYPES = frozenset({"reasoning", "thinking", "redacted_thinking", "mcp_list_tools"})
# The values of `role` or `type`, and the names of LangChain's classes.
ROLES = {
    **dict.fromkeys(("user", "human", "HumanMessage"), "user"),
    **dict.fromkeys(("assistant", "model", "ai", "AIMessage", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "SystemMessage"), "system"),
    **dict.fromkeys(("tool", "ToolMessage"), "tool"),
}

# A call is an object under one of these keys, or an object with one of these types.
CALL_HOLDERS = (
    "tool_calls",
    "toolCalls",
    "invalid_tool_calls",
    "toolUse",
    "function_call",
    "functionCall",
    "tool_call",
    "toolRequest",
)
CALL_TYPES = frozenset({"tool_call", "tool-call", "tool_use", "function_call", "function", "custom_tool_call"})
CALL_NAMES = ("name", "toolName", "tool_name", "tool.name")
CALL_IDS = ("tool_call_id", "tool_use_id", "call_id", "callId", "toolCallId", "toolUseId", "ref", "id")
CALL_ARGUMENTS = ("arguments", "args", "input", "action")
# The Responses API has calls that the application carries out, and that are named only by their type.
UNNAMED_CALL_TYPES = frozenset({"computer_call", "local_shell_call", "shell_call", "apply_patch_call"})
# One instrumentation records a call as the text that Python prints for it.
PRINTED_CALL = re.compile(
    r"ResponseFunctionToolCall\(arguments=.(?P<arguments>.*?)., call_id='(?P<id>[^']*)', name='(?P<name>[^']*)'"
)

# A reply is an object under one of these keys, an object with one of these types, or a message with the role `tool`.
REPLY_HOLDERS = ("toolResult", "toolResponse", "function_response", "functionResponse")
REPLY_TYPES = frozenset(
    {
        "tool_call_response",
        "tool-result",
        "tool_result",
        "function_result",
        "function_call_output",
        "function_call_result",
        "custom_tool_call_output",
        *(f"{kind}_output" for kind in UNNAMED_CALL_TYPES),
    }
)
REPLY_CONTENTS = ("response", "result", "output", "content", "parts", "contents")
REPLY_FAILURES = (
    ("is_error", True),
    ("isError", True),
    ("tool_call_error", True),
    ("status", "error"),
    ("status", "failed"),
)
# Gemini takes only an object, so its clients put a result under one of these keys.
GEMINI_REPLY_HOLDERS, GEMINI_RESULT_KEYS = ("function_response", "functionResponse"), ("output", "result")
# The AI SDK writes `{"type": TYPE, "value": RESULT}`. Each type says whether the call failed.
TYPED_RESULTS = {"text": False, "json": False, "content": False, "error-text": True, "error-json": True}

# Calls that the provider carries out by itself.
HOSTED_CALL_TYPES = frozenset(
    {
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_call",
        "hosted_tool_call",
        "server_tool_call",
        "server_tool_use",
        "mcp_tool_use",
    }
)
HOSTED_REPLY_SUFFIXES = ("_tool_result", "server_tool_call_response")
HOSTED_FLAGS = ("builtin", "providerExecuted")
HOSTED_ID_PREFIXES = ("srvtoolu_", "mcptoolu_", "ws_", "mcp_", "fs_", "ci_", "ig_")

# Calls that a framework answers by itself.
OUTPUT_TOOLS = re.compile(r"final_result(_.+)?|final_answer|set_model_response|StructuredOutput|json_tool_call")
HANDOFF_TOOLS = frozenset({"transfer_to_agent", "handoff_to_agent", "handoff"})
# `transfer_to_savings` may move money. So a name with one of the `HANDOFF_PREFIXES` is a handoff only without
# arguments, or if its description says so.
HANDOFF_DESCRIPTION = re.compile(r"hand ?off", re.IGNORECASE)
DEFINITION_PREFIXES = ("gen_ai.tool.definitions", "llm.tools.")
# pydantic-ai lists its output tools in this attribute, under this key.
DECLARED_OUTPUT_TOOLS = "model_request_parameters", "output_tools"
# LangChain's `with_structured_output` leaves this key in the span's metadata, or in an attribute's key.
STRUCTURED_OUTPUT = "ls_structured_output_format"
METADATA = "metadata"

# The attributes that hold a request's `tool_choice`, and those that hold parameters among which it may be.
TOOL_CHOICE_KEYS = ("gen_ai.request.tool_choice", "llm.request.tool_choice", "ai.prompt.toolChoice")
PARAMETER_KEYS = ("llm.invocation_parameters", "langfuse.observation.model.parameters")
CHOICE_COUNT = "gen_ai.request.choice.count"
