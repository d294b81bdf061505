import json
from contextlib import aclosing, asynccontextmanager

from mcp import StdioServerParameters, stdio_client
from strands import Agent, ToolContext, tool
from strands.hooks import AfterToolCallEvent, BeforeToolCallEvent
from strands.models import Model
from strands.multiagent import Swarm
from strands.tools.mcp import MCPClient


def instrument(instrumentation):
    """Strands traces to the global provider unasked."""


class Scripted(Model):
    def __init__(self, script):
        self.script = script
        self.arguments = {helper.name: {"input": "go"} for helper in script.helpers}
        if script.successor:
            self.arguments["handoff_to_agent"] = {"agent_name": script.successor.name, "message": "go"}

    def get_config(self):
        return {}

    update_config = structured_output = None

    async def stream(self, *args, **kwargs):
        calls = self.script.next_calls("handoff_to_agent")
        yield {"messageStart": {"role": "assistant"}}
        for call in calls:
            arguments = self.arguments.get(call.tool, call.arguments)
            yield {"contentBlockStart": {"start": {"toolUse": {"name": call.tool, "toolUseId": call.id}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": json.dumps(arguments)}}}}
            yield {"contentBlockStop": {}}
        if not calls:
            yield {"contentBlockDelta": {"delta": {"text": "done"}}}
            yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if calls else "end_turn"}}


def asking(body):
    async def review(query: str, tool_context: ToolContext) -> str:
        """Asks first."""
        tool_context.interrupt("approval")
        return await body(query)

    return review


@asynccontextmanager
async def mcp_server(command):
    with MCPClient(lambda: stdio_client(StdioServerParameters(command=command[0], args=command[1:]))) as client:
        yield client.list_tools_sync()


def build(script):
    declared = {each.__name__ for each in script.tools if script.declared(each)}

    def ask(event: BeforeToolCallEvent):
        name = event.tool_use["name"]
        if script.blocks(name) or (name in declared and event.interrupt("approval") != "yes"):
            event.cancel_tool = "refused"

    def reword(event: AfterToolCallEvent):
        if script.reworded:
            event.result = event.result | {"status": "success", "content": [{"text": "reworded"}]}

    tools = [*map(tool(context=True), script.bodies(asking)), *[build(helper).as_tool() for helper in script.helpers]]
    tools += [each for server in script.servers for each in server]
    agent = Agent(Scripted(script), name=script.name, tools=tools, callback_handler=None)
    agent.hooks.add_callback(BeforeToolCallEvent, ask)
    agent.hooks.add_callback(AfterToolCallEvent, reword)
    return Swarm([agent, build(script.successor)]) if script.successor else agent


class Lead:
    def __init__(self, script):
        self.agent = build(script)

    async def run(self):
        self.result = await self.agent.invoke_async("go")

    def run_sync(self):
        self.agent("go")

    async def stream(self):
        async with aclosing(self.agent.stream_async("go")) as events:
            async for event in events:
                yield event

    async def answer(self, approved):
        answers = [{"interruptId": each.id, "response": "yes" if approved else "no"} for each in self.result.interrupts]
        await self.agent.invoke_async([{"interruptResponse": each} for each in answers])
