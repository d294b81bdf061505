import agents
from agents import (
    Agent,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call


def instrument(instrumentation):
    agents.set_trace_processors([])  # the default one uploads to OpenAI
    if instrumentation == "otel":
        from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor
    else:
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
    OpenAIAgentsInstrumentor().instrument()


def mcp_server(command, **options):
    from agents.mcp import MCPServerStdio

    return MCPServerStdio({"command": command[0], "args": command[1:]}, client_session_timeout_seconds=60, **options)


def build(script):
    helpers = {helper.name for helper in script.helpers}
    handoff = f"transfer_to_{script.successor.name}" if script.successor else ""

    def respond(request):
        return [
            function_call(call.tool, {"input": "go"} if call.tool in helpers else call.arguments, call_id=call.id)
            for call in script.next_calls(handoff)
        ] or [assistant_message("done")]

    @tool_input_guardrail
    def guard(data):
        blocked = script.blocks(data.context.tool_name)
        return ToolGuardrailFunctionOutput.reject_content("blocked") if blocked else ToolGuardrailFunctionOutput.allow()

    options = {"timeout": script.timeout, "tool_input_guardrails": [guard]}
    if script.reworded:
        reword = tool_output_guardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("reworded"))
        options["tool_output_guardrails"] = [reword]
    if script.timeout_message:
        options["timeout_error_function"] = lambda context, error: script.timeout_message
    tools = [function_tool(tool, needs_approval=script.declared(tool), **options) for tool in script.tools]
    return Agent(
        name=script.name,
        model=ScriptedModel([ModelStep.respond(respond)] * (len(script.turns) + 1), emit_traces=True),
        tools=tools + [build(helper).as_tool(helper.name, "A sub-agent.") for helper in script.helpers],
        mcp_servers=list(script.servers),
        handoffs=[build(script.successor)] if script.successor else [],
    )


class Lead:
    def __init__(self, script):
        self.agent, self.config = build(script), RunConfig(trace_include_sensitive_data=script.content)

    async def run(self):
        self.result = await Runner.run(self.agent, "go", run_config=self.config)

    def run_sync(self):
        Runner.run_sync(self.agent, "go", run_config=self.config)

    async def stream(self):
        result = Runner.run_streamed(self.agent, "go", run_config=self.config)
        try:
            async for event in result.stream_events():
                yield event
        finally:
            result.cancel()

    async def answer(self, approved):
        state = self.result.to_state()
        for request in self.result.interruptions:
            (state.approve if approved else state.reject)(request)
        # OpenInference records nothing of a resumed run unless it has a trace of its own.
        with agents.trace("resumed"):
            await Runner.run(self.agent, state, run_config=self.config)
