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


PLAIN = Dialect()

# By the name of the instrumentation scope.
DIALECTS = {
    "pydantic-ai": Dialect(
        early_agents=True,
        pause=(
            ("pydantic_ai.tool.deferral.name", "ApprovalRequired"),
            ("pydantic_ai.tool.deferral.name", "CallDeferred"),
        ),
    ),
    "opentelemetry.instrumentation.genai.openai_agents": Dialect(early_tools=True, early_agents=True),
    "openinference.instrumentation.openai_agents": Dialect(early_tools=True, early_agents=True, bare_names=True),
    "opentelemetry.instrumentation.genai.langchain": Dialect(
        early_tools=True,
        early_agents=True,
    ),
    "openinference.instrumentation.langchain": Dialect(
        early_tools=True,
        early_agents=True,
        bare_names=True,
        agent_mark=("metadata", '"lc_agent_name": "{}"'),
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
    ),
    "gcp.vertex.agent": Dialect(
        early_agents=True,
        failure=(("gen_ai.tool.call.id", "<not specified>"),),
    ),
    "agent_framework": Dialect(
        early_agents=True,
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
