"""Tells whether a tool's text is an error message. Only the opening counts, since any text may mention an error."""

import re

# What frameworks answer a model with when its call has failed.
FRAMEWORK_OPENINGS = (
    r"An error occurred while (?:running the tool|parsing tool arguments)",  # OpenAI Agents SDK
    r"Multiple handoffs detected, ignoring this one",  # OpenAI Agents SDK
    r"Tool '[^']{1,200}' not found",  # OpenAI Agents SDK
    r"Error (?:executing|invoking|calling|running) tool\b",  # MCP servers, LangGraph, smolagents
    r"Tool call \S{1,200} with id \S{1,200} (?:was cancelled|could not be executed)",  # deepagents
    r"Tool '[^']{1,200}' failed after \d+ attempt",  # LangChain
    r"Unknown tool(?: name)?:",  # Strands, pydantic-ai
    r"\d+ validation errors?(?::| for )",  # pydantic
    r"Tool \S{1,200} not found\. Please select",  # LlamaIndex
    r"I encountered an error while trying to use the tool",  # CrewAI
    r"MCP error -?\d+:",
    r"<tool_use_error>",  # Claude Agent SDK
)
_OPENINGS = (
    r"(?i:error):",
    r"(?:[\w.]{1,200}(?:Error|Exception)|Exception)(?::(?!:)|\([\"')])",
    r"Traceback \(most recent call last\)",
    *FRAMEWORK_OPENINGS,
)
_match_opening = re.compile(rf"\s{{0,20}}\"?(?:{'|'.join(_OPENINGS)})").match
_search_for_a_mark = re.compile("rror|false|timed out").search


def opens_as_error(text: str) -> bool:
    return _match_opening(text) is not None


def reports_timeout(result: object, tool: str | None) -> bool:
    """The OpenAI Agents SDK answers so for a tool that it has given up on, and ends the tool's span as a success."""
    return isinstance(result, str) and result.startswith(f"Tool '{tool}' timed out after ")


def may_hold_error(text: str) -> bool:
    """If this is false, the recorded text holds no error and no mark of failure, and need not be decoded."""
    return bool(_search_for_a_mark(text) or _search_for_an_opening(text))


# Inside an envelope, a text follows a quotation mark.
_search_for_an_opening = re.compile(
    rf"(?:^|\")\s{{0,20}}(?:ERROR:|[\w.]{{0,200}}Exception|Traceback \(|{'|'.join(FRAMEWORK_OPENINGS)})"
).search
