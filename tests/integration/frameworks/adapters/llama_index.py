from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.tools import BaseTool, FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from opentelemetry import trace
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


def instrument(instrumentation):
    """None of them records content."""
    if instrumentation == "otel":
        from opentelemetry.instrumentation.genai.llama_index import LlamaIndexInstrumentor

        LlamaIndexInstrumentor().instrument()
    elif instrumentation == "openinference":
        from openinference.instrumentation import TraceConfig
        from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

        LlamaIndexInstrumentor().instrument(config=TraceConfig(hide_inputs=True, hide_outputs=True))
    else:
        from llama_index.observability.otel import LlamaIndexOpenTelemetry

        provider = trace.get_tracer_provider()
        LlamaIndexOpenTelemetry(
            tracer_provider=provider, span_exporter=InMemorySpanExporter(), span_processor="simple"
        ).start_registering()


async def ask_a_person(ctx):
    await ctx.wait_for_event(HumanResponseEvent, waiter_id="approval", waiter_event=InputRequiredEvent())


def asking(body):
    async def review(ctx: Context, query: str) -> str:
        await ask_a_person(ctx)
        return await body(query)

    return FunctionTool.from_defaults(review, name=body.__name__)


def delegate(script):
    async def ask(query: str) -> str:
        return str(await build(script).run(user_msg="go"))

    return FunctionTool.from_defaults(ask, name=script.name)


def build(script):
    def respond(messages, **options):
        calls = script.next_calls()
        blocks = [
            ToolCallBlock(tool_call_id=call.id, tool_name=call.tool, tool_kwargs=call.arguments) for call in calls
        ]
        return ChatMessage(role="assistant", blocks=blocks) if calls else ChatMessage(role="assistant", content="done")

    tools = [tool if isinstance(tool, BaseTool) else FunctionTool.from_defaults(tool) for tool in script.bodies(asking)]
    return FunctionAgent(
        name=script.name,
        tools=tools + [delegate(helper) for helper in script.helpers],
        llm=MockFunctionCallingLLM(response_generator=respond, is_chat_model=True),
        streaming=False,
        timeout=script.timeout,
    )


class Lead:
    def __init__(self, script):
        self.agent = build(script)

    def start(self):
        return self.agent.run(user_msg="go")

    async def run(self):
        await self.start()
