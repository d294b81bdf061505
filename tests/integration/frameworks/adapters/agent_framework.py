from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    tool,
)
from agent_framework.observability import ChatTelemetryLayer, enable_instrumentation
from agent_framework.orchestrations import HandoffBuilder


def instrument(instrumentation):
    enable_instrumentation()


def client(script):
    handoff = f"handoff_to_{script.successor.name}" if script.successor else ""

    class Scripted(FunctionInvocationLayer, ChatMiddlewareLayer, ChatTelemetryLayer, BaseChatClient):
        def _inner_get_response(self, *, messages, stream, options, **kwargs):
            contents = [
                Content.from_function_call(call.id, call.tool, arguments={} if call.tool == handoff else call.arguments)
                for call in script.next_calls(handoff)
            ] or [Content.from_text("done")]

            async def updates():
                yield ChatResponseUpdate(role="assistant", contents=contents)

            async def response():
                return ChatResponse(messages=[Message("assistant", contents)])

            return self._build_response_stream(updates()) if stream else response()

    return Scripted()


def build(script, **options):
    tools = [
        tool(each, approval_mode="always_require" if script.declared(each) else "never_require")
        for each in script.tools
    ]
    tools += [build(helper).as_tool(arg_name="query") for helper in script.helpers]
    return Agent(client(script), name=script.name, tools=tools, **options)


class Lead:
    run_sync = None

    def __init__(self, script):
        if script.successor:
            team = [
                build(each, require_per_service_call_history_persistence=True) for each in (script, script.successor)
            ]
            self.agent, self.options = HandoffBuilder(participants=team).with_start_agent(team[0]).build(), {}
        else:
            self.agent = build(script)
            self.options = {"session": self.agent.create_session()}

    async def run(self):
        self.result = await self.agent.run("go", **self.options)

    def stream(self):
        return self.agent.run("go", stream=True, **self.options)

    async def answer(self, approved):
        answers = [request.to_function_approval_response(approved) for request in self.result.user_input_requests]
        await self.agent.run(Message("user", answers), **self.options)
