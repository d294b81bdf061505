from contextlib import aclosing

from fastapi.openapi.models import HTTPBearer
from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode, ToolThreadPoolConfig
from google.adk.auth import AuthConfig
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import AgentTool, BaseTool, FunctionTool, ToolContext
from google.genai.types import Content, FunctionCall, FunctionDeclaration, FunctionResponse, Part


def instrument(instrumentation):
    """ADK traces to the global provider unasked."""


def asking(body):
    async def review(query: str, tool_context: ToolContext) -> str:
        """Asks first."""
        if tool_context.tool_confirmation:
            return await body(query)
        tool_context.request_confirmation(hint="May I?")
        return "asked"

    return review


def sign_in(query: str, tool_context: ToolContext) -> str:
    """Needs a token."""
    tool_context.request_credential(AuthConfig(auth_scheme=HTTPBearer()))
    return "asked"


class Fit(BaseTool):
    def _get_declaration(self):
        return FunctionDeclaration(name=self.name, description=self.description)

    async def run_async(self, *, args, tool_context):
        return {"slope": 2.0, "error": 0.03}


def build(script):
    arguments = {helper.name: {"request": "go"} for helper in script.helpers}
    if script.successor:
        arguments["transfer_to_agent"] = {"agent_name": script.successor.name}

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            calls = [
                FunctionCall(name=call.tool, args=arguments.get(call.tool, call.arguments), id=call.id)
                for call in script.next_calls("transfer_to_agent")
            ]
            parts = [Part(function_call=call) for call in calls] or [Part(text="done")]
            yield LlmResponse(content=Content(role="model", parts=parts))

    tools = [FunctionTool(tool, require_confirmation=script.declared(tool)) for tool in script.bodies(asking)]
    return LlmAgent(
        name=script.name,
        model=Scripted(model="scripted"),
        tools=tools + [AgentTool(build(helper)) for helper in script.helpers],
        sub_agents=[build(script.successor)] if script.successor else [],
        before_tool_callback=lambda tool, args, tool_context: {"result": "no"} if script.blocks(tool.name) else None,
        on_tool_error_callback=lambda tool, args, tool_context, error: {"result": "the tool failed"},
        after_tool_callback=lambda **_: {"result": "reworded"} if script.reworded else None,
    )


def request(part, **options):
    return {
        "user_id": "user",
        "session_id": "session",
        "new_message": Content(role="user", parts=[part]),
        "run_config": RunConfig(tool_thread_pool_config=ToolThreadPoolConfig(), **options),
    }


class Lead:
    def __init__(self, script):
        self.runner = InMemoryRunner(build(script))
        self.runner.auto_create_session = True

    async def run(self):
        self.events = [event async for event in self.runner.run_async(**request(Part(text="go")))]

    def run_sync(self):
        list(self.runner.run(**request(Part(text="go"))))

    async def stream(self):
        streamed = request(Part(text="go"), streaming_mode=StreamingMode.SSE)
        async with aclosing(self.runner.run_async(**streamed)) as events:
            async for event in events:
                yield event

    async def answer(self, approved):
        calls = [call for event in self.events for call in event.get_function_calls()]
        [asked] = [call for call in calls if call.name == "adk_request_confirmation"]
        response = FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": approved})
        async for _ in self.runner.run_async(**request(Part(function_response=response))):
            pass
