"""What can stand between a pydantic-ai tool and its span."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import pytest
from pydantic_ai import Agent, AgentRunResult, InstrumentationSettings, ToolOutput
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering, Instrumentation
from pydantic_ai.durable_exec._toolset import DurableFunctionToolset
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, WrapperToolset

from otel_fanout import attest

from .adapters.pydantic_ai import Hooks, model
from .script import Script
from .stage import manifest, outcome
from .test_rules import ASKED
from .test_scenarios import COMPLETE, FAILED

pytestmark = pytest.mark.only("pydantic_ai")


class Forgiving(WrapperToolset):
    async def call_tool(self, name, tool_args, ctx, tool):
        with suppress(RuntimeError):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        return "sorry"


class Retrying(WrapperToolset):
    async def call_tool(self, *arguments):
        with suppress(RuntimeError):
            return await super().call_tool(*arguments)
        return await super().call_tool(*arguments)


class ForgivingSubclass(FunctionToolset):
    async def call_tool(self, *arguments):
        with suppress(RuntimeError):
            return await super().call_tool(*arguments)
        return "sorry"


@dataclass
class Answering(WrapperToolset):
    attests: bool = False

    async def call_tool(self, *arguments):
        if self.attests:
            attest("cached", verified=True)
        return "cached"


class Offering(WrapperToolset):
    """A wrapper with a tool of its own."""

    async def get_tools(self, ctx):
        return await Homemade(self.wrapped.tools["docs"].function).get_tools(ctx, self)

    async def call_tool(self, *arguments):
        return "found"


class Homemade(AbstractToolset):
    id = None

    def __init__(self, body):
        self.body = body

    async def get_tools(self, ctx, owner=None):
        tools = await FunctionToolset([self.body]).get_tools(ctx)
        tools["docs"].toolset = owner or self
        return tools

    async def call_tool(self, name, tool_args, ctx, tool):
        return await self.body(**tool_args)


def play(stage, toolset, name="docs", **options):
    agent = Agent(model(Script("lead", turns=[[name]])), toolsets=[toolset], **options)
    return outcome(stage.play(manifest([name], proof="status"), lambda: agent.run("go")))


@pytest.mark.parametrize(("fails", "expected"), [(0, COMPLETE), (1, FAILED)])
@pytest.mark.parametrize(
    ("toolset", "name"),
    [
        (lambda body: Forgiving(FunctionToolset([body])), "docs"),
        (lambda body: Forgiving(FunctionToolset([body])).prefixed("my"), "my_docs"),
        (lambda body: Forgiving(FunctionToolset([body]).renamed({"look": "docs"})), "look"),
        (lambda body: lambda ctx: Forgiving(FunctionToolset([body])), "docs"),
        (lambda body: Forgiving(Homemade(body)), "docs"),
        (lambda body: ForgivingSubclass([body]), "docs"),
    ],
    ids=["wrapper", "prefixed", "renamed", "dynamic", "homemade", "subclass"],
)
def test_a_toolset_that_swallows_an_error_does_not_hide_it(stage, toolset, name, fails, expected):
    assert play(stage, toolset(stage.bodies.tool("docs", fails=fails)), name) == expected


def test_a_tool_that_succeeds_when_a_wrapper_calls_it_again_has_recovered(stage):
    assert play(stage, Retrying(FunctionToolset([stage.bodies.tool("docs", fails=1)]))) == COMPLETE


@pytest.mark.parametrize(("attests", "expected"), [(False, FAILED), (True, COMPLETE)])
def test_a_wrapper_that_answers_for_the_tool_must_attest(stage, attests, expected):
    assert play(stage, Answering(FunctionToolset([stage.bodies.tool("docs")]), attests)) == expected


def test_a_wrapper_may_have_a_tool_of_its_own(stage):
    assert play(stage, Offering(FunctionToolset([stage.bodies.tool("docs")]))) == COMPLETE


def test_a_durable_tool_may_run_elsewhere(stage):
    async def elsewhere(name, tool_args, **options):
        return "found"

    toolset = DurableFunctionToolset(
        FunctionToolset([stage.bodies.tool("docs")], id="tools"),
        in_durable_context=lambda: True,
        call_tool_operation=elsewhere,
        resolve_tool_config=lambda tool, name: {},
        lifecycle="enter-always",
    )
    assert (play(stage, toolset), stage.bodies.started) == (COMPLETE, [])


def test_a_hook_that_moves_the_call_to_another_task_hides_no_error(stage):
    class Moving(AbstractCapability):
        def get_ordering(self):
            return CapabilityOrdering(position="outermost", wraps=[Instrumentation])

        async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
            return await asyncio.create_task(handler(args))

    hooks = [Moving(), Hooks(Script("lead", reworded=True))]
    assert play(stage, FunctionToolset([stage.bodies.tool("docs", fails=1)]), capabilities=hooks) == FAILED


def test_an_error_in_an_inner_agent_without_spans_is_not_the_tools(stage):
    async def docs(query: str) -> str:
        inner = Agent(model(Script("inner", turns=[["code"]])), toolsets=[Forgiving(toolset)])
        inner.instrument = False
        return (await inner.run("go")).output

    toolset = FunctionToolset([docs, stage.bodies.tool("code", fails=1, proof=None)])
    assert (play(stage, toolset), stage.bodies.started) == (COMPLETE, ["code"])


class Recovering(AbstractCapability):
    async def on_run_error(self, ctx, *, error):
        return AgentRunResult("sorry")


class Catching(AbstractCapability):
    async def wrap_run(self, ctx, *, handler):
        with suppress(RuntimeError):
            return await handler()
        return AgentRunResult("sorry")


class Blocking(AbstractCapability):
    async def wrap_run(self, ctx, *, handler):
        return AgentRunResult("blocked")


@pytest.mark.parametrize(
    ("hook", "fails", "expected"),
    [(Recovering, 1, FAILED), (Catching, 1, FAILED), (Catching, 0, COMPLETE), (Blocking, 0, FAILED)],
)
def test_a_hook_that_answers_for_an_agent_does_not_make_it_a_success(stage, hook, fails, expected):
    tools = [stage.bodies.tool("docs", fails=fails, proof=None)]
    agent = Agent(model(Script("helper", turns=[["docs"]])), name="helper", tools=tools, capabilities=[hook()])
    assert outcome(stage.play(manifest(["helper"], proof="status"), lambda: agent.run("go"))) == expected


@pytest.mark.parametrize(
    ("strategy", "expected"), [("exhaustive", COMPLETE), ("early", ("false_complete", "request_dropped"))]
)
def test_an_output_tool_is_not_owed_but_a_call_that_it_cut_off_is(stage, strategy, expected):
    @dataclass
    class Answer:
        query: str

    agent = Agent(
        model(Script("lead", turns=[["answer", "docs"]])),
        tools=[stage.bodies.tool("docs", proof=None)],
        output_type=ToolOutput(Answer, name="answer"),
        end_strategy=strategy,
        capabilities=[Instrumentation(settings=InstrumentationSettings(include_content=False))],
    )
    assert outcome(stage.play(ASKED, lambda: agent.run("go"))) == expected
