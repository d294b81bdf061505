"""All that differs between instrumentations, as data. No other module names a framework."""

from typing import Literal, NamedTuple

# The GenAI constants of opentelemetry-semantic-conventions are private and marked as moved.
OPERATION = "gen_ai.operation.name"
TOOL_OPERATION, TOOL_NAME = "execute_tool", "gen_ai.tool.name"
AGENT_OPERATION, AGENT_NAME = "invoke_agent", "gen_ai.agent.name"


class Spelling(NamedTuple):
    """A span whose `key` is `value` is a tool's or an agent's, named by attribute `name` (None: by its name)."""

    key: str
    value: str
    role: Literal["tool", "agent"]
    name: str | None


# The first row that fits decides. The GenAI conventions are tried before all of them.
SPELLINGS = (
    Spelling("openinference.span.kind", "TOOL", "tool", "tool.name"),
    Spelling("openinference.span.kind", "TOOL", "tool", None),
    # OpenInference labels a tool AGENT if its name holds that word.
    Spelling("openinference.span.kind", "AGENT", "tool", "tool.name"),
    Spelling("openinference.span.kind", "AGENT", "agent", "agent.name"),
    Spelling("openinference.span.kind", "AGENT", "agent", None),
    Spelling("traceloop.span.kind", "tool", "tool", "traceloop.entity.name"),
    Spelling("traceloop.span.kind", "agent", "agent", "traceloop.entity.name"),
)

SYNTHETIC_TOOLS = frozenset({"(merged tools)"})
SETUP_OPERATIONS = frozenset({"create_agent"})

# Exceptions, by class name, with which a framework pauses for a person.
PAUSE_EXCEPTIONS = frozenset(
    {"GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred", "InterruptException"}
)

# Exceptions with which an agent that has done its part passes control to another.
HANDOFF_EXCEPTIONS = frozenset({"ParentCommand"})

# How a span ended, where it did not simply return.
CANCELLATION, EXCEPTION, PAUSE, HANDOFF = "cancellation", "exception", "pause", "handoff"

# (module, function) that gives the span of the running tool, where that is not the current span.
SPAN_FINDERS = (("openinference.instrumentation.langchain", "get_current_span"),)

# Resource attributes that tell one clock from another, the most telling first.
HOST_KEYS = ("host.name", "host.id", "k8s.node.name", "k8s.pod.name", "container.id", "service.instance.id")


class Clue(NamedTuple):
    """An ending that leaves no mark on the span, and shows only in a variable of the code that ends the span."""

    role: Literal["tool", "agent"]
    function: str
    path: str
    """A local variable of that function, then attributes, keys, or `last` for the end of a list."""
    means: str
    value: str | None = None
    """The text that is found there. None: anything that is true."""
    despite: str | None = None
    """The ending that it overrules. None: a plain return."""


class Dialect(NamedTuple):
    early_tools: bool = False
    """It opens the spans of all tools before their bodies run."""
    early_agents: bool = False
    """Its agents' spans overlap even if their tools block in turn."""
    bare_names: bool = False
    """It names a span just like its tool or agent, and sets the attributes late."""
    finished: str | None = None
    """An attribute that a tool's span lacks if the tool was cut short, whatever its status."""
    failure: tuple[tuple[str, str], ...] = ()
    """Attribute values that mark a failure."""
    pause: tuple[tuple[str, str], ...] = ()
    """Attribute values that mark a pause for approval."""
    agent_mark: tuple[str, str] | None = None
    """An attribute, and the text that it holds if the span is an agent's. `{}` stands for the span's name."""
    clues: tuple[Clue, ...] = ()


PLAIN = Dialect()

# The span of a tool that only asked for approval, or was refused it, looks like that of one that ran.
_OPENAI_CLUES = (
    Clue("tool", "_run_single_tool", "approval_result.run_item.type", PAUSE, "tool_approval_item"),
    Clue("tool", "_run_single_tool", "approval_result", EXCEPTION),
)

# By the name of the instrumentation scope.
DIALECTS = {
    "pydantic-ai": Dialect(
        early_agents=True,
        pause=(
            ("pydantic_ai.tool.deferral.name", "ApprovalRequired"),
            ("pydantic_ai.tool.deferral.name", "CallDeferred"),
        ),
        clues=(Clue("agent", "wrap_run", "result.output.__class__.__name__", PAUSE, "DeferredToolRequests"),),
    ),
    "opentelemetry.instrumentation.genai.openai_agents": Dialect(
        early_tools=True, early_agents=True, clues=_OPENAI_CLUES
    ),
    "openinference.instrumentation.openai_agents": Dialect(
        early_tools=True, early_agents=True, bare_names=True, clues=_OPENAI_CLUES
    ),
    "opentelemetry.instrumentation.genai.langchain": Dialect(
        early_tools=True,
        early_agents=True,
        # An agent stops with its model's calls unanswered only at an interrupt.
        clues=(Clue("agent", "on_chain_end", "outputs.messages.last.tool_calls", PAUSE),),
    ),
    "openinference.instrumentation.langchain": Dialect(
        early_tools=True, early_agents=True, bare_names=True, agent_mark=("metadata", '"lc_agent_name": "{}"')
    ),
    "opentelemetry.instrumentation.langchain": Dialect(
        early_tools=True,
        early_agents=True,
        finished="gen_ai.task.status",
        failure=(("gen_ai.task.status", "failure"),),
    ),
    "strands.telemetry.tracer": Dialect(
        early_agents=True,
        finished="gen_ai.tool.status",
        failure=(("gen_ai.tool.status", "error"),),
        clues=(
            Clue("agent", "end_agent_span", "response.stop_reason", PAUSE, "interrupt"),
            Clue("agent", "end_agent_span", "response.stop_reason", CANCELLATION, "cancelled"),
            Clue("tool", "terminal", "event.__class__.__name__", PAUSE, "ToolInterruptEvent", despite=CANCELLATION),
        ),
    ),
    "gcp.vertex.agent": Dialect(
        early_agents=True,
        failure=(("gen_ai.tool.call.id", "<not specified>"),),
        clues=(
            Clue("tool", "_execute_single_prepared_call", "tool_context.actions.requested_tool_confirmations", PAUSE),
            Clue("tool", "_execute_single_prepared_call", "response_source", EXCEPTION, "on_tool_error_callback"),
            Clue("agent", "_run_with_lifecycle", "event.actions.transfer_to_agent", HANDOFF, despite=CANCELLATION),
        ),
    ),
    "agent_framework": Dialect(
        early_agents=True,
        clues=(
            # A stream that was closed, or collected, before its end.
            Clue("agent", "close", "self._consumed", CANCELLATION),
            Clue("agent", "__call__", "info.func.__name__", CANCELLATION, "_close_span"),
            Clue("agent", "_run", "response.user_input_requests", PAUSE),
            Clue("agent", "_finalize_stream", "response.user_input_requests", PAUSE),
        ),
    ),
}
# Under asyncio these start all of their spans on the loop's executor threads.
OFF_LOOP_SCOPES = frozenset(
    {"opentelemetry.instrumentation.genai.langchain", "openinference.instrumentation.langchain"}
)

CLUES = {scope: dialect.clues for scope, dialect in DIALECTS.items() if dialect.clues}
