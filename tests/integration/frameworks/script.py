"""What a scenario tells an adapter to build: agents, their tools, and what their models will say."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

_ids = count()


class Call(NamedTuple):
    tool: str
    query: str
    id: str

    @property
    def arguments(self) -> dict[str, str]:
        """The query "?" stands for a model that leaves the argument out."""
        return {} if self.query == "?" else {"query": self.query}


@dataclass
class Script:
    name: str
    tools: Sequence[Callable[..., Any]] = ()
    turns: list[list[str]] = field(default_factory=list)
    """For each answer of the model its calls, as `tool` or `tool:query`. After the last it says "done"."""
    helpers: Sequence[Script] = ()
    """Sub-agents, each offered as a tool of the same name."""
    successor: Script | None = None
    """The agent to hand off to after the last turn."""
    approval: str | None = None
    """The tool that a person must approve."""
    asks_itself: bool = False
    """Whether that tool asks from within its body, instead of being declared to need approval."""
    guarded: str | None = None
    """The tool in whose place a guard answers."""
    on_guard: Callable[[], object] = lambda: None
    reworded: bool = False
    """Whether a hook replaces every answer, whoever gave it."""
    hook_retries: bool = False
    """Whether a hook calls a tool that raised once more, within the same span."""
    skips_on_error: bool = False
    """Whether a hook answers an error as if it had skipped the call."""
    timeout: float | None = None
    """After so many seconds the framework gives up on a tool."""
    timeout_message: str | None = None
    """What the model is then told, if not the framework's own message."""
    servers: Sequence[Any] = ()
    """MCP servers, from the adapter's `mcp_server`."""
    content: bool = True
    """Whether the framework may record prompts, arguments and results."""
    on_plan: Callable[[list[Call]], object] = lambda calls: None

    def declared(self, tool: Callable[..., Any]) -> bool:
        return tool.__name__ == self.approval and not self.asks_itself

    def blocks(self, tool: str) -> bool:
        if tool == self.guarded:
            self.on_guard()
        return tool == self.guarded

    def bodies(self, asking: Callable[[Any], Any]) -> list[Callable[..., Any]]:
        """The tools. `asking` makes one that asks for approval and then calls the given one."""
        return [asking(tool) if self.asks_itself and tool.__name__ == self.approval else tool for tool in self.tools]

    def next_calls(self, handoff: str = "") -> list[Call]:
        """`handoff` is the framework's name for the tool that hands off."""
        if self.turns:
            turn = self.turns.pop(0)
        else:
            turn, self.successor = [handoff] if self.successor else [], None
        calls = [Call(tool, query, f"call_{next(_ids)}") for tool, _, query in (each.partition(":") for each in turn)]
        if calls:
            self.on_plan(calls)
        return calls
