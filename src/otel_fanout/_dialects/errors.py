"""Tells whether a tool's text is an error message. Only the opening counts, since any text may mention an error."""

import re

_ERROR = "rror"
# These name a topic, as in the title "Error handling in Go: a guide", and not something that a tool was doing.
_TOPICS = "handling|reporting|tracking|logging|monitoring|correcting|checking|budgeting|proofing|modell?ing|rating"
# Each row has words that the opening always holds, by which most texts are ruled out quickly, and then its pattern.
OPENINGS = (
    (_ERROR, r"[Ee]rror:"),
    ("ERROR:", r"ERROR:"),
    (_ERROR, r"[\w.]{1,200}Error(?::(?!:)|\([\"')])"),
    ("Exception", r"[\w.]{0,200}Exception(?::(?!:)|\([\"')])"),
    ("Traceback", r"Traceback \(most recent call last\)"),
    (_ERROR, r"\{'error': ['\"][^'\"]"),  # a dict, as Python prints it
    ("_ERROR:", r"(?!NO_)[A-Z][A-Z_]{0,60}_ERROR:(?! ?-?\d{0,20}\.\d)"),  # unless it is a measurement
    ("_UNAVAILABLE:", r"(?:API|DATA|SERVER|SERVICE)_UNAVAILABLE:"),
    # What tools return from their `except` blocks: what they were doing, a colon, and the exception.
    (_ERROR, rf"Error (?:(?!(?:{_TOPICS})\b)[a-z]{{2,20}}ing|while|during|occurred)\b[^\n]{{0,200}}?:(?:\s|$)"),
    (_ERROR, r"(?:An (?:unexpected |unknown )?|Unexpected )error(?: has)?(?: occurred[^\n.]{0,200}?)?:(?:\s|$)"),
    ("Failed to ", r"Failed to [a-z][^\n]{0,200}?:(?:\s|$)"),
    # What frameworks answer a model with when its call has failed.
    (_ERROR, r"An error occurred while (?:running the tool|parsing tool arguments)"),  # OpenAI Agents SDK
    ("Multiple handoffs", r"Multiple handoffs detected, ignoring this one"),  # OpenAI Agents SDK
    ("Tool ", r"Tool '[^']{1,200}' (?:not found|failed after \d+ attempt)"),  # OpenAI Agents SDK, LangChain
    (_ERROR, r"Error (?:executing|invoking|calling|running) tool\b"),  # MCP servers, LangGraph, smolagents
    ("Tool ", r"Tool call \S{1,200} with id \S{1,200} (?:was cancelled|could not be executed)"),  # deepagents
    ("Unknown tool", r"Unknown tool(?: name)?:"),  # Strands, pydantic-ai
    (_ERROR, r"\d+ validation errors?(?::| for )"),  # pydantic
    ("Tool ", r"Tool \S{1,200} not found\. Please select"),  # LlamaIndex
    (_ERROR, r"I encountered an error while trying to use the tool"),  # CrewAI
    ("Sub-task ", r"Sub-task '[^']{1,200}' failed:"),  # AG2
    ("This tool is", r"This tool is not allowed to be used\."),  # BeeAI
    (_ERROR, r"MCP error -?\d+:"),
    (_ERROR, r"<tool_use_error>"),  # Claude Agent SDK
)
_match_opening = re.compile(rf"\s{{0,20}}\"?(?:{'|'.join(pattern for _, pattern in OPENINGS)})").match
# An object may also say `"ok": false`.
_ERROR_WORDS = tuple(dict.fromkeys([*(words for words, _ in OPENINGS), "false"]))


def opens_as_error(text: str) -> bool:
    return _match_opening(text) is not None


def opens_as_error_object(text: str) -> bool:
    """For JSON that was cut short, and so cannot be decoded."""
    return re.match(r'\{\s{0,20}"error": ?"[^"]', text) is not None


def reports_timeout(result: object, tool: str | None) -> bool:
    """Whether this is the OpenAI Agents SDK's timeout message. That SDK still ends the tool's span as a success."""
    return isinstance(result, str) and result.startswith(f"Tool '{tool}' timed out after ")


def may_hold_error(text: str) -> bool:
    """If this is false, the recorded text holds no error and no mark of failure, and need not be decoded."""
    return any(map(text.__contains__, _ERROR_WORDS))
