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

# How a span ended, where it did not simply return. After a bypass, a hook has answered in the tool's place.
CANCELLATION, EXCEPTION, PAUSE, HANDOFF, BYPASS = "cancellation", "exception", "pause", "handoff", "bypass"

# Exceptions that frameworks use as control flow, by class name.
CONTROL_FLOW = {
    "GraphInterrupt": PAUSE,
    "NodeInterrupt": PAUSE,
    "ApprovalRequired": PAUSE,
    "CallDeferred": PAUSE,
    "InterruptException": PAUSE,
    "ParentCommand": HANDOFF,
    "SkipToolExecution": BYPASS,
}

# (module, function) that gives the span of the running tool, where that is not the current span.
SPAN_FINDERS = (("openinference.instrumentation.langchain", "get_current_span"),)

# Resource attributes that tell one clock from another, the most telling first.
HOST_KEYS = ("host.name", "host.id", "k8s.node.name", "k8s.pod.name", "container.id", "service.instance.id")


class Clue(NamedTuple):
    """An ending that leaves no mark on the span, and shows only in a variable of the code that ends the span."""

    role: Literal["tool", "agent"]
    function: str
    """Its top-level package, a colon and its name."""
    path: str
    """A local variable of that function, then attributes, keys, or `last` for the end of a list."""
    means: str
    value: str | None = None
    """A pattern for the text that is found there. None: anything that is true."""
    despite: str | None = None
    """The ending that it overrules. None: a plain return."""
    after: str | None = None
    """A path to a number of seconds that the span must have lasted."""


class ToolCall(NamedTuple):
    """Where hooks run within a tool's span and leave no sign of whether the tool returned: the call that tells."""

    function: str
    """It is running when the span starts. Named as in a `Clue`."""
    closure: str
    """A local function of it, which awaits the call."""
    variable: str
    """What that closure calls."""
    finds_error: str | None = None
    """A path to the framework's own test of whether a result is an error."""

    @property
    def clues(self) -> tuple[Clue, ...]:
        """Once the call is watched, the variable says how it ended."""
        path = f"{self.variable}.ended_by"
        endings = (BYPASS, None), (EXCEPTION, None), (EXCEPTION, BYPASS)
        return tuple(Clue("tool", self.function, path, how, how, despite) for how, despite in endings)


class Dialect(NamedTuple):
    early_tools: bool = False
    """It opens the spans of all tools before their bodies run."""
    early_agents: bool = False
    """Its agents' spans overlap even if their tools block in turn."""
    off_loop: bool = False
    """Under asyncio it starts all of its spans on the loop's executor threads."""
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
    tool_call: ToolCall | None = None


PLAIN = Dialect()

# The span of a tool that only asked for approval, was blocked or timed out looks like that of one that ran.
_OPENAI_CLUES = (
    Clue("tool", "agents:_run_single_tool", "approval_result.run_item.type", PAUSE, "tool_approval_item"),
    Clue("tool", "agents:_run_single_tool", "task_state.invoke_task.__class__.__name__", BYPASS, "NoneType"),
    Clue("tool", "agents:_run_single_tool", "result", CANCELLATION, r"Tool '.{1,200}' timed out after \S+ seconds\."),
    # The application's own message for a timeout looks like any result, and so does a guardrail's in its place.
    *(
        Clue("tool", "agents:_run_single_tool", f"func_tool.{hook}", BYPASS, after="func_tool.timeout_seconds")
        for hook in ("timeout_error_function", "tool_output_guardrails")
    ),
)
# LangChain's `handle_tool_error` turns an exception into a message.
_HANDLED_ERROR = Clue("tool", "opentelemetry:on_tool_end", "output.status", EXCEPTION, "error")
# A tool that is invoked without a model's call turns it into bare text.
_HANDLED_AS_TEXT = tuple(Clue("tool", f"langchain_core:{run}", "status", EXCEPTION, "error") for run in ("run", "arun"))
_ADK_CALL = "google:_execute_single_prepared_call"

# By the name of the instrumentation scope.
DIALECTS = {
    "pydantic-ai": Dialect(
        early_agents=True,
        pause=(
            ("pydantic_ai.tool.deferral.name", "ApprovalRequired"),
            ("pydantic_ai.tool.deferral.name", "CallDeferred"),
        ),
        clues=(
            Clue("agent", "pydantic_ai:wrap_run", "result.output.__class__.__name__", PAUSE, "DeferredToolRequests"),
        ),
        tool_call=ToolCall("pydantic_ai:_run_execute_hooks", "lifecycle", "do_execute"),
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
        off_loop=True,
        # An interrupt leaves the agent's last calls unanswered.
        clues=(
            Clue("agent", "opentelemetry:on_chain_end", "outputs.messages.last.tool_calls", PAUSE),
            _HANDLED_ERROR,
            *_HANDLED_AS_TEXT,
        ),
    ),
    "openinference.instrumentation.langchain": Dialect(
        early_tools=True,
        early_agents=True,
        off_loop=True,
        bare_names=True,
        agent_mark=("metadata", '"lc_agent_name": "{}"'),
        clues=(
            Clue("tool", "openinference:_end_trace", "run.outputs.output.status", EXCEPTION, "error"),
            *_HANDLED_AS_TEXT,
        ),
    ),
    "opentelemetry.instrumentation.langchain": Dialect(
        early_tools=True,
        early_agents=True,
        finished="gen_ai.task.status",
        failure=(("gen_ai.task.status", "failure"),),
        clues=(_HANDLED_ERROR, *_HANDLED_AS_TEXT),
    ),
    "strands.telemetry.tracer": Dialect(
        early_agents=True,
        finished="gen_ai.tool.status",
        failure=(("gen_ai.tool.status", "error"),),
        clues=(
            Clue("agent", "strands:end_agent_span", "response.stop_reason", PAUSE, "interrupt"),
            Clue("agent", "strands:end_agent_span", "response.stop_reason", CANCELLATION, "cancelled"),
            Clue(
                "tool",
                "strands:terminal",
                "event.__class__.__name__",
                PAUSE,
                "ToolInterruptEvent",
                despite=CANCELLATION,
            ),
        ),
    ),
    "gcp.vertex.agent": Dialect(
        early_agents=True,
        failure=(("gen_ai.tool.call.id", "<not specified>"),),
        clues=(
            Clue("tool", _ADK_CALL, "tool_context.actions.requested_tool_confirmations", PAUSE),
            Clue("tool", _ADK_CALL, "tool_context.actions.requested_auth_configs", PAUSE),
            # For a call that was not watched, as that of a parent whose manifest came late.
            Clue("tool", _ADK_CALL, "response_source", EXCEPTION, "on_tool_error_callback"),
            Clue("tool", _ADK_CALL, "response_source", BYPASS, "before_tool_callback"),
            Clue(
                "agent", "google:_run_with_lifecycle", "event.actions.transfer_to_agent", HANDOFF, despite=CANCELLATION
            ),
        ),
        tool_call=ToolCall(_ADK_CALL, "_run_with_trace", "tool_runner", "tool._detect_error_in_response"),
    ),
    "agent_framework": Dialect(
        early_agents=True,
        clues=(
            # A stream that was closed, or collected, before its end.
            Clue("agent", "agent_framework:close", "self._consumed", CANCELLATION),
            Clue("agent", "weakref:__call__", "info.func.__name__", CANCELLATION, "_close_span"),
            Clue("agent", "agent_framework:_run", "response.user_input_requests", PAUSE),
            Clue("agent", "agent_framework:_finalize_stream", "response.user_input_requests", PAUSE),
        ),
    ),
}
# For a format that names no scope: an attribute, its value (None: any), and a scope that is read the same way.
SIGNATURES = (
    ("gen_ai.system", "strands-agents", "strands.telemetry.tracer"),
    ("gen_ai.provider.name", "strands-agents", "strands.telemetry.tracer"),
    ("openinference.span.kind", None, "openinference.instrumentation.langchain"),
    ("traceloop.association.properties.langgraph_node", None, "opentelemetry.instrumentation.langchain"),
    ("gen_ai.task.status", None, "opentelemetry.instrumentation.langchain"),
    ("gen_ai.tool.type", "FunctionTool", "gcp.vertex.agent"),
    ("gen_ai.agent.call.id", None, "pydantic-ai"),
)


def _clues_of(dialect: Dialect) -> list[Clue]:
    """The first that holds decides. Evidence can make up for a bypass, so those come last."""
    clues = dialect.clues + (dialect.tool_call.clues if dialect.tool_call else ())
    return sorted(clues, key=lambda clue: clue.means == BYPASS)


CLUES = {scope: _clues_of(dialect) for scope, dialect in DIALECTS.items()}
