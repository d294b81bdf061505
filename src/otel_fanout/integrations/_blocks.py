"""A tool's result without the list of content blocks that a framework puts around it."""

from collections.abc import Mapping


def unwrap(content: object, structured: object = None) -> object:
    """`structured` is the structured content that an MCP server may send beside the blocks."""
    if structured is not None:
        # A server puts a value that is no object under this key.
        return structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
    if not isinstance(content, list):
        return content
    parts = [_value_of(block) for block in content]
    return parts[0] if len(parts) == 1 else parts


def _value_of(block: object) -> object:
    return block.get("text", block.get("json", block)) if isinstance(block, Mapping) else block
