from contextlib import aclosing

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

GO = {"messages": [("user", "go")]}
CONFIG = {"configurable": {"thread_id": "1"}}


def instrument(instrumentation):
    if instrumentation == "otel":
        from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor
    elif instrumentation == "openinference":
        from openinference.instrumentation.langchain import LangChainInstrumentor
    else:
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor as LangChainInstrumentor
    LangChainInstrumentor().instrument()


class CarryOn(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except RuntimeError:
            return ToolMessage("the tool failed", tool_call_id=request.tool_call["id"], status="error")

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except RuntimeError:
            return ToolMessage("the tool failed", tool_call_id=request.tool_call["id"], status="error")


def model(script, name="scripted"):
    class Scripted(BaseChatModel):
        _llm_type = property(lambda self: "scripted")
        model_name: str | None = name

        def bind_tools(self, tools, **options):
            return self.bind(**options)

        def _generate(self, messages, stop=None, run_manager=None, **options):
            calls = [{"name": c.tool, "args": c.arguments, "id": c.id} for c in script.next_calls("hand_off")]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])

    return Scripted()


def delegate(script):
    agent = build(script)

    @tool(script.name, description="A sub-agent.")
    async def ask(query: str) -> str:
        return (await agent.ainvoke(GO))["messages"][-1].content

    return ask


def asking(body):
    async def review(query: str) -> str:
        """Asks first."""
        interrupt("May I?")
        return await body(query)

    return review


def build(script, checkpointer=None):
    tools = [*map(tool, script.bodies(asking)), *map(delegate, script.helpers)]
    middleware = [
        CarryOn(),
        *[HumanInTheLoopMiddleware({t.__name__: True}) for t in script.tools if script.declared(t)],
    ]
    if not (successor := script.successor):
        return create_agent(model(script), tools, name=script.name, middleware=middleware, checkpointer=checkpointer)

    @tool(description="Hands off.")
    def hand_off(query: str) -> Command:
        return Command(goto=successor.name, graph=Command.PARENT)

    team = StateGraph(MessagesState)
    team.add_node(script.name, create_agent(model(script), [*tools, hand_off], name=script.name))
    team.add_node(successor.name, build(successor))
    return team.add_edge(START, script.name).compile()


class Lead:
    def __init__(self, script):
        self.agent = build(script, InMemorySaver())

    async def run(self):
        await self.agent.ainvoke(GO, CONFIG)

    def run_sync(self):
        self.agent.invoke(GO, CONFIG)

    async def stream(self):
        async with aclosing(self.agent.astream(GO, CONFIG)) as events:
            async for event in events:
                yield event

    async def answer(self, approved):
        await self.agent.ainvoke(Command(resume={"decisions": [{"type": "approve" if approved else "reject"}]}), CONFIG)
