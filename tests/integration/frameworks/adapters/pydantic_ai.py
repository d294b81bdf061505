import json
from contextlib import suppress

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    InstrumentationSettings,
    RunContext,
    Tool,
    ToolFailed,
    ToolOutput,
)
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.exceptions import SkipToolExecution
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel


def instrument(instrumentation):
    Agent.instrument_all()


def mcp_server(command, **options):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    return MCPToolset(StdioTransport(command[0], command[1:], keep_alive=False), init_timeout=60, **options)


class Hooks(AbstractCapability):
    def __init__(self, script):
        self.script = script

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        if self.script.reworded and self.script.blocks(call.tool_name):
            return "blocked"
        if self.script.hook_retries:
            with suppress(ToolFailed):
                return await handler(args)
        return await handler(args)

    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        if self.script.blocks(call.tool_name):
            raise SkipToolExecution("blocked")
        return args

    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        if self.script.skips_on_error:
            raise SkipToolExecution("skipped") from error
        if not self.script.reworded:
            raise ToolFailed("the tool failed") from error
        return "the tool failed"

    async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
        return "reworded" if self.script.reworded else result


def model(script):
    async def respond(messages, info):
        parts = [ToolCallPart(call.tool, call.arguments, call.id) for call in script.next_calls("hand_off")]
        return ModelResponse(parts or [TextPart("done")])

    async def stream(messages, info):
        calls = script.next_calls()
        deltas = [DeltaToolCall(call.tool, json.dumps(call.arguments), tool_call_id=call.id) for call in calls]
        yield dict(enumerate(deltas)) or "done"

    return FunctionModel(respond, stream_function=stream)


def delegate(script):
    agent = build(script)

    async def ask(query: str) -> str:
        return (await agent.run(query)).output

    return ask


def asking(body):
    async def review(ctx: RunContext, query: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return await body(query)

    return review


def build(script):
    tools = [
        Tool(tool, requires_approval=script.declared(tool), timeout=script.timeout) for tool in script.bodies(asking)
    ]
    tools += [Tool(delegate(helper), name=helper.name) for helper in script.helpers]
    outputs = [str, DeferredToolRequests]
    if script.successor:
        outputs.append(ToolOutput(delegate(script.successor), name="hand_off"))
    hooks = [Hooks(script)]
    if not script.content:
        hooks.append(Instrumentation(settings=InstrumentationSettings(include_content=False)))
    return Agent(
        model(script), name=script.name, tools=tools, toolsets=script.servers, output_type=outputs, capabilities=hooks
    )


class Lead:
    def __init__(self, script):
        self.agent = build(script)

    async def run(self):
        self.result = await self.agent.run("go")

    def run_sync(self):
        self.agent.run_sync("go")

    async def stream(self):
        async with self.agent.run_stream_events("go") as events:
            async for event in events:
                yield event

    async def answer(self, approved):
        answers = DeferredToolResults(approvals={call.tool_call_id: approved for call in self.result.output.approvals})
        await self.agent.run(message_history=self.result.all_messages(), deferred_tool_results=answers)
