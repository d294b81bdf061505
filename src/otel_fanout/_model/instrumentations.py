"""What each instrumentation needs in order to record a model's input and output. docs/calls.md has the same table."""

from typing import NamedTuple


class Instrumentation(NamedTuple):
    name: str
    """Records hold this name, so it must not change."""
    remedy: str
    """How to make the instrumentation record content."""
    scopes: tuple[str, ...] = ()
    """How the names of its instrumentation scopes begin."""
    marks: tuple[str, ...] = ()
    """Attributes by which it is known if the scope does not tell."""
    traces_tools: bool = False
    """The instrumentation belongs to a framework that gives each tool call a span."""

    @property
    def advice(self) -> str:
        return f"for {self.name.partition(' for ')[0]}, {self.remedy}"


_OFFICIAL = (
    "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY and "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental, which put content on spans instead of in logs"
)
_OPENINFERENCE = "unset OPENINFERENCE_HIDE_OUTPUTS and OPENINFERENCE_HIDE_INPUTS, and their `_MESSAGES` forms"
_TRACELOOP = "set TRACELOOP_TRACE_CONTENT=true"


def _official(*packages: str) -> tuple[str, ...]:
    return tuple(f"opentelemetry.instrumentation.{package}" for package in packages)


def _openinference(*packages: str) -> tuple[str, ...]:
    python = (f"openinference.instrumentation.{package}" for package in packages)
    return *python, *(f"@arizeai/openinference-instrumentation-{package.replace('_', '-')}" for package in packages)


# The longest scope that fits decides. Without one, the first row whose mark the span has does.
INSTRUMENTATIONS = (
    Instrumentation(
        "LiteLLM",
        "set USE_OTEL_LITELLM_REQUEST_SPAN=true, and leave litellm.turn_off_message_logging off",
        ("litellm",),
        ("litellm.call_id",),
    ),
    Instrumentation(
        "pydantic-ai",
        "pass InstrumentationSettings(include_content=True)",
        ("pydantic-ai",),
        ("gen_ai.agent.call.id", "pydantic_ai.all_messages"),
        traces_tools=True,
    ),
    Instrumentation(
        "Strands",
        "keep the spans' events, and take gen_ai_unredacted_attributes out of OTEL_SEMCONV_STABILITY_OPT_IN; if a "
        "distro moves the gen_ai.* events to logs, give `check` or `serve` the logs too",
        ("strands.",),
        traces_tools=True,
    ),
    Instrumentation(
        "ADK",
        "set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true",
        ("gcp.vertex.agent",),
        ("gcp.vertex.agent.event_id", "gcp.vertex.agent.invocation_id"),
        traces_tools=True,
    ),
    Instrumentation("Agent Framework", "set ENABLE_SENSITIVE_DATA=true", ("agent_framework",), traces_tools=True),
    Instrumentation(
        "Semantic Kernel",
        f"instrument the model's client too, and {_OFFICIAL}",
        ("semantic_kernel.",),
        traces_tools=True,
    ),
    Instrumentation("AutoGen", f"instrument the model's client too, and {_OFFICIAL}", ("autogen",), traces_tools=True),
    Instrumentation(
        "Haystack",
        "set HAYSTACK_CONTENT_TRACING_ENABLED=true",
        marks=("haystack.agent.max_steps", "haystack.tool.name", "haystack.agent.step.llm.output"),
        traces_tools=True,
    ),
    Instrumentation(
        "AI SDK",
        "leave the telemetry settings recordInputs and recordOutputs on",
        ("ai", "gen_ai"),
        ("ai.operationId",),
        traces_tools=True,
    ),
    Instrumentation(
        "Mastra",
        "leave the tracing options hideInput and hideOutput off",
        ("@mastra/",),
        ("mastra.span.type",),
        traces_tools=True,
    ),
    Instrumentation(
        "OpenInference for the OpenAI Agents SDK",
        f"set OPENAI_AGENTS_TRACE_INCLUDE_SENSITIVE_DATA=true, and {_OPENINFERENCE}",
        _openinference("openai_agents"),
        traces_tools=True,
    ),
    Instrumentation(
        "OpenInference for a framework",
        f"{_OPENINFERENCE}; if the model's calls have no spans, instrument its client too",
        _openinference(
            "agno", "beeai", "crewai", "dspy", "google_adk", "langchain", "llama_index", "pydantic_ai", "smolagents"
        ),
        ("metadata.ls_provider",),
        traces_tools=True,
    ),
    Instrumentation(
        "OpenTelemetry for a framework",
        f"{_OFFICIAL}; if the model's calls have no spans, instrument its client too",
        _official("genai.agno", "genai.dspy", "genai.langchain", "genai.llama_index", "genai.openai_agents"),
        traces_tools=True,
    ),
    Instrumentation(
        "OpenTelemetry or Traceloop for the OpenAI Agents SDK",
        f"{_OFFICIAL}, or for Traceloop {_TRACELOOP}",
        _official("openai_agents"),
        traces_tools=True,
    ),
    Instrumentation(
        "Traceloop for a framework",
        _TRACELOOP,
        _official("langchain", "llamaindex", "agno"),
        ("traceloop.association.properties.langgraph_node",),
        traces_tools=True,
    ),
    Instrumentation(
        "LangSmith",
        "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS",
        ("langsmith",),
        ("langsmith.span.kind",),
        traces_tools=True,
    ),
    Instrumentation(
        "Langfuse for LangChain",
        "see that its `mask` function leaves messages whole",
        marks=("langfuse.observation.metadata.langgraph_node", "langfuse.observation.metadata.ls_integration"),
        traces_tools=True,
    ),
    Instrumentation(
        "OpenTelemetry",
        _OFFICIAL,
        (*_official("genai.", "openai_v2", "google_genai"), "opentelemetry.util.genai"),
    ),
    Instrumentation(
        "OpenTelemetry for Bedrock",
        "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=true, and give `check` or `serve` the logs too, since "
        "it puts content nowhere else",
        _official("botocore"),
    ),
    Instrumentation(
        "OpenInference", _OPENINFERENCE, ("openinference.", "@arizeai/openinference"), ("openinference.span.kind",)
    ),
    Instrumentation(
        "Traceloop",
        _TRACELOOP,
        (*_official("openai", "anthropic", "bedrock", "google_generativeai", "groq", "ollama"), "@traceloop/"),
        ("traceloop.span.kind", "llm.request.type"),
    ),
    Instrumentation(
        "OpenLIT",
        "pass openlit.init(capture_message_content=True); of the Responses API it records too little even then",
        ("openlit.",),
    ),
    Instrumentation(
        "Logfire",
        'pass version="latest" to instrument_openai() or instrument_anthropic(), and see that nothing is scrubbed',
        ("logfire.",),
    ),
    Instrumentation("Anthropic's SDK", "set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content", ("com.anthropic.",)),
    Instrumentation(
        "Langfuse",
        "set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true, and give each generation the model's whole message",
        marks=("langfuse.observation.type",),
    ),
    Instrumentation(
        "MLflow", "call autolog() for the model's client, or set the span's outputs", marks=("mlflow.spanType",)
    ),
    Instrumentation(
        "Genkit",
        "keep genkit:input and genkit:output on its spans, which some exporters redact",
        ("genkit-tracer",),
        ("genkit:type",),
        traces_tools=True,
    ),
    Instrumentation(
        "any-agent",
        "keep its default callbacks, which write gen_ai.output",
        ("any_agent",),
        ("gen_ai.output", "any_agent.version"),
        traces_tools=True,
    ),
    Instrumentation(
        "Monocle",
        "list the tools in a manifest, since no setting makes it record every call that a model asks for",
        ("monocle_apptrace",),
        ("monocle_apptrace.version",),
        traces_tools=True,
    ),
)
BY_NAME = {each.name: each for each in INSTRUMENTATIONS}
GENERAL_REMEDY = (
    "record gen_ai.input.messages and gen_ai.output.messages on each model call's span; with OpenTelemetry's own "
    f"instrumentations, {_OFFICIAL}"
)


def traces_tools(name: str | None) -> bool:
    """Whether the instrumentation of this name is known to give each tool call a span."""
    return name in BY_NAME and BY_NAME[name].traces_tools
