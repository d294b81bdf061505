"""How instrumentations name tools, agents and model calls, and how their spans mislead. All of it is data.

shapes.py has the same for arguments and results, and message_shapes.py for a model's input and output.
"""

import re
from typing import Literal, NamedTuple

# The GenAI constants of opentelemetry-semantic-conventions are private and marked as moved.
OPERATION = "gen_ai.operation.name"
TOOL_OPERATION, TOOL_NAME = "execute_tool", "gen_ai.tool.name"
AGENT_OPERATION, AGENT_NAME = "invoke_agent", "gen_ai.agent.name"
WORKFLOW_OPERATION = "invoke_workflow"
MODEL_OPERATIONS = ("chat", "text_completion", "generate_content")
SETUP_OPERATIONS = frozenset({"create_agent"})
CALL_ID, TOOL_TYPE = "gen_ai.tool.call.id", "gen_ai.tool.type"

OPENINFERENCE_KIND = "openinference.span.kind"
OPENINFERENCE_INPUT = "input.value"
KIND_KEYS = frozenset({OPERATION, OPENINFERENCE_KIND})
"""A span that has one of these has said what it is."""
LANGFUSE_TYPE, LANGFUSE_METADATA = "langfuse.observation.type", "langfuse.observation.metadata."
PROTOCOL_METHOD, PROTOCOL_CALL = "mcp.method.name", "tools/call"
_TRACELOOP_KIND, _TRACELOOP_NAME = "traceloop.span.kind", "traceloop.entity.name"
_GENKIT_KIND = "genkit:metadata:subtype"
_MONOCLE_KIND, _MONOCLE_NAME = "span.type", "entity.1.name"
GRAPH_NODE, TASK_PATH = "traceloop.association.properties.langgraph_node", "traceloop.entity.path"

Role = Literal["tool", "agent", "workflow", "task", "model", "handoff"]


class Spelling(NamedTuple):
    """A span whose attribute `key` has one of `values` has this role. If `values` is None, any value will do."""

    key: str
    values: tuple[str, ...] | None
    role: Role
    name: str | None = None
    """The attribute that holds the name of the tool or agent. With None, the span's own name is used."""
    span: str = ""
    """How the span's name must end."""


# The first row that fits decides. `execute_tool` and `invoke_agent` are tried before all of them.
SPELLINGS = (
    Spelling(OPERATION, (WORKFLOW_OPERATION,), "workflow", "gen_ai.workflow.name"),
    Spelling(OPERATION, (WORKFLOW_OPERATION,), "workflow"),
    Spelling(OPERATION, MODEL_OPERATIONS, "model"),
    Spelling(OPERATION, ("agent_handoff", "handoff"), "handoff"),
    Spelling(PROTOCOL_METHOD, (PROTOCOL_CALL,), "tool", TOOL_NAME),
    Spelling(PROTOCOL_METHOD, (PROTOCOL_CALL,), "tool", "mcp.tool.name"),
    Spelling(PROTOCOL_METHOD, (PROTOCOL_CALL,), "tool"),
    Spelling("ai.toolCall.name", None, "tool", "ai.toolCall.name"),
    Spelling("ai.operationId", ("ai.generateText", "ai.streamText"), "agent", "ai.telemetry.functionId"),
    Spelling("ai.operationId", ("ai.generateText", "ai.streamText"), "agent"),
    Spelling("ai.operationId", ("ai.generateText.doGenerate", "ai.streamText.doStream"), "model"),
    Spelling(OPENINFERENCE_KIND, ("TOOL",), "tool", "tool.name"),
    Spelling(OPENINFERENCE_KIND, ("TOOL",), "tool"),
    # OpenInference labels a tool AGENT if its name holds that word.
    Spelling(OPENINFERENCE_KIND, ("AGENT",), "tool", "tool.name"),
    Spelling(OPENINFERENCE_KIND, ("AGENT",), "agent", "agent.name"),
    Spelling(OPENINFERENCE_KIND, ("AGENT",), "agent"),
    Spelling(OPENINFERENCE_KIND, ("LLM",), "model"),
    Spelling(_TRACELOOP_KIND, ("tool",), "tool", _TRACELOOP_NAME),
    Spelling(_TRACELOOP_KIND, ("agent",), "agent", _TRACELOOP_NAME),
    Spelling(_TRACELOOP_KIND, ("workflow",), "workflow", _TRACELOOP_NAME),
    Spelling(_TRACELOOP_KIND, ("task",), "task", _TRACELOOP_NAME),
    Spelling("llm.request.type", ("chat", "completion"), "model"),
    Spelling("mastra.span.type", ("model_step",), "model"),
    Spelling("haystack.tool.name", None, "tool", "haystack.tool.name", span="haystack.agent.step.tool"),
    Spelling("haystack.agent.max_steps", None, "agent"),
    Spelling("haystack.agent.step.llm.output", None, "model"),
    Spelling("gcp.vertex.agent.llm_request", None, "model"),
    # Older versions of pydantic-ai do not write `gen_ai.operation.name`.
    Spelling("logfire.msg", None, "tool", TOOL_NAME),
    Spelling("pydantic_ai.all_messages", None, "agent", "agent_name"),
    # MLflow writes each value as JSON.
    Spelling("mlflow.spanType", ('"TOOL"', "TOOL"), "tool"),
    Spelling("mlflow.spanType", ('"AGENT"', "AGENT"), "agent"),
    Spelling("mlflow.spanType", ('"CHAT_MODEL"', "CHAT_MODEL", '"LLM"', "LLM"), "model"),
    Spelling(LANGFUSE_TYPE, ("tool",), "tool"),
    Spelling(LANGFUSE_TYPE, ("agent",), "agent"),
    Spelling(LANGFUSE_TYPE, ("generation",), "model"),
    # any-agent follows the conventions for its tools and agents, but not for its model calls.
    Spelling(OPERATION, ("call_llm",), "model"),
    Spelling(_GENKIT_KIND, ("tool", "tool.v2"), "tool", "genkit:name"),
    Spelling(_GENKIT_KIND, ("flow",), "workflow", "genkit:name"),
    Spelling(_GENKIT_KIND, ("model",), "model"),
    Spelling(_MONOCLE_KIND, ("agentic.tool.invocation",), "tool", _MONOCLE_NAME),
    Spelling(_MONOCLE_KIND, ("agentic.invocation",), "agent", _MONOCLE_NAME),
    Spelling(_MONOCLE_KIND, ("agentic.turn", "agentic.request"), "workflow", "workflow.name"),
    Spelling(_MONOCLE_KIND, ("inference", "inference.framework", "inference.modelapi"), "model"),
    # mcp-agent has the conventions' names, but no operation. Its agent's name is on all of that agent's spans.
    Spelling("request_params.max_iterations", None, "agent", AGENT_NAME),
    Spelling(CALL_ID, None, "tool", TOOL_NAME, span=".execute_tool_call"),
)

# What instrumentations put around a name to make a span's name. One group holds the name.
DECORATED_NAME = re.compile(
    r"(?:invoke_workflow|(?:MCP send )?tools/call) (.+)"
    r"|agent_run \[(.+)\]"
    r"|(.+)\.(?:_execute_core|acall|__call__|a?run|kickoff)"
    r"|([^.]+)\..*\.execute",
    re.DOTALL,
)
# The first words of a span's name, for a span that has no attribute to tell its role.
NAME_PREFIXES: dict[str, Role] = {
    TOOL_OPERATION: "tool",
    PROTOCOL_CALL: "tool",
    AGENT_OPERATION: "agent",
    WORKFLOW_OPERATION: "workflow",
}

# The names of spans that are labelled with a role that they do not have.
LOOKALIKES: dict[Role, re.Pattern[str]] = {
    # LlamaIndex only puts a request together in these.
    "model": re.compile(r"\w+\._(prepare_chat_with_tools\w*|get_\w+)"),
    # OpenInference labels any step of LangChain AGENT if its name holds that word.
    "agent": re.compile(r"agent|\w+Middleware(\[.*\])?\.\w+|\w+<.*>|\w+OutputParser"),
}
# An instrumentation with this attribute writes every model call onto the caller's span, each over the one before,
# unless the span's name begins like this.
OVERWRITING = {"litellm.call_id": ("litellm_request", "chat ", "text_completion ")}

SYNTHETIC_TOOLS = frozenset({"(merged tools)"})

CALL_ID_KEYS = (
    CALL_ID,
    "ai.toolCall.id",
    "tool.id",
    "tool_call.id",
    "traceloop.association.properties.lc_tool_call_id",
)
NO_CALL_ID = "<not specified>"

FINISH_KEYS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.response.finish_reason",
    "gen_ai.completion.0.finish_reason",
    "gen_ai.choice.finish_reason",
    "ai.response.finishReason",
    "llm.finish_reason",
)
LENGTH_REASONS = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
TOOL_REASONS = ("tool_call", "tool_calls", "tool-calls", "tool_use", "function_call")

# Attribute values that mark a failure or a pause for approval, in any span. They are compared as text.
FAILURES = {
    "gen_ai.task.status": ("failure",),
    "gen_ai.tool.status": ("error",),
    "genkit:state": ("error",),
    "haystack.tool.error": ("true",),
    "langfuse.observation.level": ("ERROR",),
    "result.isError": ("true",),
}
PAUSES = {"pydantic_ai.tool.deferral.name": ("ApprovalRequired", "CallDeferred")}

# How a span ended, where it did not simply return. After a bypass, a hook has answered in the tool's place.
CANCELLATION, EXCEPTION, PAUSE, HANDOFF, BYPASS = "cancellation", "exception", "pause", "handoff", "bypass"

CANCELLATION_EVENTS = frozenset({"span.cancelled", "SpanCancelledEvent"})

# Events that hold content: each of these attributes is read as the span's attribute `EVENT.ATTRIBUTE`.
CONTENT_EVENTS = {
    "gen_ai.choice": ("message", "finish_reason"),
    "gen_ai.tool.message": ("content",),
    "data.input": ("input",),
    "data.output": ("response",),
    "gen_ai.client.inference.operation.details": ("gen_ai.input.messages", "gen_ai.output.messages"),
}

# Under these instrumentations the running tool's span is not the current span. Each row has a module, its instrumentor
# and the function that returns that span.
SPAN_FINDERS = (("openinference.instrumentation.langchain", "LangChainInstrumentor", "get_current_span"),)

LANGCHAIN_SCOPES = (
    "opentelemetry.instrumentation.genai.langchain",
    "openinference.instrumentation.langchain",
    "opentelemetry.instrumentation.langchain",
)

DSPY_SCOPES = frozenset({"openinference.instrumentation.dspy", "opentelemetry.instrumentation.genai.dspy"})
"""`dspy.Parallel` runs its work without the trace context, unless the integration carries it there."""

LATE_ROLE_SCOPES = frozenset({"langfuse-sdk", "mlflow.tracing.provider", "traceloop.tracer"})
"""The decorators of these scopes start a span, and only then write that it is a tool or an agent."""

# Resource attributes that tell one clock from another, the most specific first.
HOST_KEYS = ("host.name", "host.id", "k8s.node.name", "k8s.pod.name", "container.id", "service.instance.id")
LANGUAGE, COARSE_LANGUAGES = "telemetry.sdk.language", ("nodejs", "webjs")

Mark = tuple[str, str | None]
"""An attribute and the value that it must have, or None if any value will do."""


class Dialect(NamedTuple):
    scopes: tuple[str, ...] = ()
    """The names of the dialect's instrumentation scopes."""
    marks: tuple[Mark, ...] = ()
    """Any of these shows that a span is of this dialect, whatever scope an export has filed it under.

    None may be an attribute that a vendor's processor puts on the application's own spans as well.
    """
    may_be_queued: Literal["none", "agents", "calls", "clients", "all"] = "agents"
    """The spans that may be open while their work waits for a turn. `calls` are tools and agents."""
    coarse: bool = False
    """The instrumentation runs on JavaScript's SDK, which cuts times to whole milliseconds."""
    exact_models: bool = True
    """A model's span lasts only as long as the wait for the model."""
    bare_names: bool = False
    """A span has just the name of its tool or agent, and gets its attributes only at its end."""
    finished: str | None = None
    """An attribute that a tool's span lacks if the tool was cut short, whatever its status."""
    finished_agent: str | None = None
    """An attribute that an agent's span lacks if the agent was cut short."""
    hides_endings: bool = False
    """A call that is cancelled or paused leaves no mark, apart from having no result."""
    failure: Mark | None = None
    agent_metadata: str | None = None
    """The key in the attribute `metadata` that holds the span's own name if the span is an agent's."""
    event_key: str | None = None
    """An attribute of the spans that are mere events, though they are labelled like the call that they happen in."""
    plugin_separator: str | None = None
    """What the instrumentation puts between the name of a plugin and that of its tool."""


HANDWRITTEN = Dialect(may_be_queued="none")
"""The application's own spans, which the work itself opens."""
NO_SCOPE = Dialect()
WRONG_SCOPE = Dialect(may_be_queued="calls")
# Instrumentations of web frameworks and the like. Grafana files a whole service's spans under the first one's scope.
LIBRARY_SCOPES = ("opentelemetry.instrumentation.", "@opentelemetry/", "io.opentelemetry.", "go.opentelemetry.io/")

_OPENINFERENCE: tuple[Mark, ...] = ((OPENINFERENCE_KIND, None),)
_TRACELOOP: tuple[Mark, ...] = ((_TRACELOOP_KIND, None),)
_MODEL_CLIENTS = (
    "openai",
    "anthropic",
    "bedrock",
    "google_genai",
    "vertexai",
    "groq",
    "mistralai",
    "litellm",
    "portkey",
)
_TOOL_DURATION = "gen_ai.execute_tool.duration"
_TYPED_TOOL: tuple[Mark, ...] = ((TOOL_TYPE, None),)
SHARED_MARKS = (_OPENINFERENCE, _TRACELOOP, _TYPED_TOOL)
"""These marks do not identify a dialect. Phoenix even adds OpenInference's to other instrumentations' spans."""

# A span is of the dialect of its scope if it has one of that dialect's marks, or none of any other's. Otherwise the
# first dialect whose mark it has decides. So among dialects that share a mark, the most cautious comes first.
DIALECTS = (
    Dialect(("mcp-python-sdk", "fastmcp"), ((PROTOCOL_METHOD, None),), may_be_queued="clients"),
    Dialect(("pydantic-ai",), (("gen_ai.agent.call.id", None), ("pydantic_ai.all_messages", None))),
    Dialect(
        ("strands.telemetry.tracer",),
        (("gen_ai.system", "strands-agents"), ("gen_ai.provider.name", "strands-agents")),
        finished="gen_ai.tool.status",
    ),
    Dialect(
        ("gcp.vertex.agent", "openinference.instrumentation.google_adk"),
        (
            ("gcp.vertex.agent.event_id", None),
            ("gcp.vertex.agent.invocation_id", None),
            (TOOL_TYPE, "FunctionTool"),
            (CALL_ID, NO_CALL_ID),
        ),
        exact_models=False,
        failure=(CALL_ID, NO_CALL_ID),
    ),
    Dialect(
        ("agent_framework",),
        (("agent_framework.function.invocation.duration", None), ("gen_ai.provider.name", "microsoft.agent_framework")),
        hides_endings=True,
    ),
    Dialect(("autogen-core",), (("gen_ai.system", "autogen"),)),
    Dialect(("semantic_kernel.functions.kernel_function",), hides_endings=True, plugin_separator="-"),
    Dialect(("semantic_kernel.utils.telemetry.agent_diagnostics.decorators",)),
    Dialect(
        (),
        (("haystack.agent.max_steps", None), ("haystack.tool.name", None)),
        finished_agent="haystack.agent.steps_taken",
        hides_endings=True,
    ),
    Dialect(("llamaindex.opentelemetry.tracer",), (("llamaindex.step.input_event", None),), hides_endings=True),
    # JavaScript has one thread, and no span shows whether a body held it.
    Dialect(("ai",), (("ai.operationId", None),), may_be_queued="all", coarse=True, exact_models=False),
    Dialect((), ((_TOOL_DURATION, None),), may_be_queued="all", coarse=True),
    Dialect(
        ("@mastra/otel-bridge", "@mastra/otel-exporter"),
        (("mastra.span.type", None),),
        may_be_queued="all",
        coarse=True,
        exact_models=False,
    ),
    # Genkit's SDKs for Go and Python have exact clocks, so the resource decides whether its times are coarse.
    Dialect(("genkit-tracer",), (("genkit:type", None),), may_be_queued="all", exact_models=False),
    # These two open their spans in callbacks and wrappers of the frameworks that they cover.
    Dialect(
        ("any_agent",),
        (("any_agent.version", None), (OPERATION, "call_llm"), ("gen_ai.tool.args", None)),
        may_be_queued="all",
        exact_models=False,
    ),
    Dialect(("monocle_apptrace",), (("monocle_apptrace.version", None),), may_be_queued="all", exact_models=False),
    # OpenInference.
    Dialect(
        ("openinference.instrumentation.langchain",),
        _OPENINFERENCE,
        may_be_queued="all",
        exact_models=False,
        bare_names=True,
        agent_metadata="lc_agent_name",
    ),
    Dialect(
        ("openinference.instrumentation.openai_agents",),
        _OPENINFERENCE,
        may_be_queued="all",
        bare_names=True,
        hides_endings=True,
    ),
    Dialect(
        ("@arizeai/openinference-instrumentation-langchain",),
        _OPENINFERENCE,
        may_be_queued="all",
        coarse=True,
        exact_models=False,
        agent_metadata="lc_agent_name",
    ),
    Dialect(
        ("@arizeai/openinference-instrumentation-openai-agents",), _OPENINFERENCE, may_be_queued="all", coarse=True
    ),
    Dialect(
        (
            "openinference.instrumentation.agno",
            "openinference.instrumentation.crewai",
            "openinference.instrumentation.crewai._event_listener",
            "openinference.instrumentation.dspy",
            "openinference.instrumentation.smolagents",
        ),
        _OPENINFERENCE,
    ),
    # The clients of model providers. Their spans wrap the request itself, though their kind is INTERNAL.
    Dialect(
        tuple(f"openinference.instrumentation.{client}" for client in _MODEL_CLIENTS),
        _OPENINFERENCE,
        may_be_queued="all",
        hides_endings=True,
    ),
    Dialect(
        tuple(f"@arizeai/openinference-instrumentation-{client}" for client in ("openai", "anthropic", "bedrock")),
        _OPENINFERENCE,
        may_be_queued="all",
        coarse=True,
        hides_endings=True,
    ),
    Dialect(("openinference.instrumentation.llama_index",), _OPENINFERENCE, hides_endings=True),
    Dialect(
        ("openinference.instrumentation.beeai",),
        _OPENINFERENCE,
        may_be_queued="all",
        exact_models=False,
        hides_endings=True,
        event_key="metadata.path",
    ),
    # Traceloop.
    Dialect(
        ("opentelemetry.instrumentation.langchain",),
        (("gen_ai.task.status", None), ("gen_ai.provider.name", "langgraph")),
        may_be_queued="all",
        exact_models=False,
        finished="gen_ai.task.status",
    ),
    Dialect((), _TRACELOOP, may_be_queued="all"),
    Dialect(("@traceloop/instrumentation-mcp",), _TRACELOOP, may_be_queued="all", coarse=True),
    Dialect(("traceloop.tracer",), _TRACELOOP, may_be_queued="none"),
    # Vendors' spans: a decorator's are opened by the work itself, and a callback's are not.
    Dialect(("langsmith",), (("langsmith.span.kind", None),), may_be_queued="all", exact_models=False),
    Dialect(
        (),
        ((f"{LANGFUSE_METADATA}langgraph_node", None), (f"{LANGFUSE_METADATA}ls_integration", None)),
        may_be_queued="all",
        exact_models=False,
    ),
    Dialect((), (("mlflow.spanFunctionName", None),), may_be_queued="none"),
    Dialect(
        (),
        tuple(("mlflow.spanType", f'"{kind}"') for kind in ("TOOL", "AGENT", "CHAIN", "CHAT_MODEL", "LLM")),
        may_be_queued="all",
        exact_models=False,
    ),
    # OpenTelemetry's GenAI instrumentations have no attribute of their own, nor has an aborted tool of AI SDK 7.
    Dialect(("opentelemetry.instrumentation.genai.langchain",), _TYPED_TOOL, may_be_queued="all", exact_models=False),
    Dialect(
        ("opentelemetry.instrumentation.genai.openai_agents",), _TYPED_TOOL, may_be_queued="all", hides_endings=True
    ),
    Dialect(("gen_ai",), _TYPED_TOOL, may_be_queued="all", coarse=True, finished=_TOOL_DURATION),
    Dialect(("opentelemetry.instrumentation.genai.agno", "opentelemetry.instrumentation.genai.dspy"), _TYPED_TOOL),
    Dialect(("opentelemetry.instrumentation.genai.llama_index",), _TYPED_TOOL, hides_endings=True),
)
