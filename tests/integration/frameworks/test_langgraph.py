"""Graphs built by hand. The official instrumentation gives their nodes no spans, so the nodes use `branch`."""

import asyncio
import operator
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from opentelemetry import trace

from otel_fanout import Manifest, attest, branch, fan_out

from .bodies import PATIENCE
from .script import Script
from .stage import AT_ONCE, THREE, manifest, outcome
from .test_scenarios import COMPLETE, FAILED, MISSING, assert_ran_in_turn, assert_ran_together

pytestmark = pytest.mark.only("langgraph")

DROPPED = ("false_complete", "request_dropped")


class State(TypedDict):
    found: Annotated[list[str], operator.add]


def sending(node, topics=THREE):
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    graph = StateGraph(State).add_node("search", node)
    return graph.add_conditional_edges(START, lambda state: [Send("search", topic) for topic in topics]).compile()


def node_of(tool):
    async def search(topic):
        try:
            return {"found": [await tool(topic)]}
        except RuntimeError:
            return {"found": []}

    return search


def play(stage, owed, graph):
    return stage.play(owed, lambda: graph.ainvoke({"found": []}))


def test_sent_nodes_that_ran_together_are_complete_and_pass(stage):
    graph = sending(node_of(stage.bodies.tool("search", "awaiting", together=3, apart=True)))
    assert_ran_together(stage, play(stage, manifest(overlap=AT_ONCE), graph))


def test_sent_nodes_on_threads_are_complete_and_pass_without_a_loop(stage):
    tool = stage.bodies.tool("search", "threaded", together=3, apart=True)
    with stage.parent(manifest(overlap=AT_ONCE)):
        sending(lambda topic: {"found": [tool(topic)]}).invoke({"found": []})
    assert_ran_together(stage, stage.verdict())


def test_sent_nodes_that_block_in_turn_never_pass(stage):
    graph = sending(node_of(stage.bodies.tool("search", "blocking", apart=True)))
    assert_ran_in_turn(stage, play(stage, manifest(overlap=AT_ONCE), graph))


@pytest.mark.parametrize(("topics", "fails", "expected"), [(THREE[:2], 0, MISSING), (THREE, 1, FAILED)])
def test_every_send_is_owed(stage, topics, fails, expected):
    graph = sending(node_of(stage.bodies.tool("search", fails=fails, apart=True)), topics)
    assert outcome(play(stage, manifest(), graph)) == expected
    assert len(stage.bodies.succeeded) == 2


@pytest.mark.lacking("langgraph-otel")
@pytest.mark.parametrize(("kind", "holds"), [("awaiting", assert_ran_together), ("blocking", assert_ran_in_turn)])
def test_each_serves_for_sent_nodes_that_have_spans(stage, pytestconfig, kind, holds):
    name = "search" if pytestconfig.getoption("setup").endswith("openinference") else "execute_task search"
    owed = manifest([{"id": "search", "span": name, "authority": "each", "min_calls": 3}], overlap=AT_ONCE)
    holds(stage, play(stage, owed, sending(node_of(stage.bodies.tool("search", kind, together=3)))))


@pytest.mark.parametrize("handled", ["handle_tool_error", "handle_validation_error"])
def test_an_error_that_the_tool_turns_into_a_message_is_no_success(stage, handled):
    from langchain.agents import create_agent
    from langchain_core.tools import ToolException, tool

    @tool
    async def docs(query: str) -> str:
        """Fails."""
        raise ToolException("the index is down")

    setattr(docs, handled, True)
    script = Script("lead", turns=[["docs" if handled == "handle_tool_error" else "docs:?"]])
    agent = create_agent(stage.adapter.model(script), [docs])
    assert outcome(stage.play(manifest(["docs"], proof="status"), lambda: agent.ainvoke(stage.adapter.GO))) == FAILED


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("arguments", [{"query": "q"}, {}], ids=["raises", "invalid"])
def test_nor_is_it_when_a_node_invokes_the_tool_itself(stage, arguments, awaited):
    from langchain_core.tools import StructuredTool, ToolException

    def docs(query: str) -> str:
        """Fails."""
        raise ToolException("the index is down")

    async def docs_awaited(query: str) -> str:
        return docs(query)

    tool = StructuredTool.from_function(docs, docs_awaited, handle_tool_error=True, handle_validation_error=True)

    async def node(topic):
        return {"found": [await tool.ainvoke(arguments) if awaited else tool.invoke(arguments)]}

    assert outcome(play(stage, manifest(["docs"], proof="status"), sending(node, ["docs"]))) == FAILED


def test_a_handled_error_does_not_spoil_the_next_call(stage):
    from langchain_core.tools import StructuredTool, ToolException

    def look_up(query: str) -> str:
        """Fails for one query."""
        if query == "bad":
            raise ToolException("the index is down")
        return "found"

    docs, code = (StructuredTool.from_function(look_up, name=name, handle_tool_error=True) for name in THREE[:2])
    with stage.parent(manifest(THREE[:2], proof="status")):
        assert (docs.invoke("bad"), code.invoke("good")) == ("the index is down", "found")
    verdict = stage.verdict()
    assert (verdict.failed, verdict.coverage.required_covered) == (("docs",), 1)


@pytest.mark.parametrize("branch", ["helper", {"id": "helper", "agent": "helper"}], ids=["name", "agent"])
@pytest.mark.parametrize(
    ("errors", "expected"), [(1, COMPLETE), (2, FAILED), (None, ("unverified", "ending_unseen"))], ids=str
)
def test_middleware_that_answers_for_the_model_does_not_cover_its_agent(stage, branch, errors, expected):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
    from langchain_core.messages import AIMessage

    def fail(calls):
        raise RuntimeError("the model is down")

    @wrap_model_call
    async def answer(request, handler):
        return AIMessage("Try later.")

    model = stage.adapter.model(Script("helper", turns=[["docs"]] * (errors or 0), on_plan=fail))
    middleware = ModelRetryMiddleware(max_retries=1, initial_delay=0) if errors else answer
    agent = create_agent(model, name="helper", middleware=[middleware])
    assert outcome(stage.play(manifest([branch], proof="status"), lambda: agent.ainvoke(stage.adapter.GO))) == expected


def asking_first(stage, static):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    tool = stage.bodies.tool("search", "threaded", apart=True)
    graph = StateGraph(State).add_edge(START, "ask")
    graph.add_sequence(
        [
            ("ask", lambda state: None if static else interrupt("May I?")),
            ("work", lambda state: {"found": [tool("docs")]}),
        ]
    )
    return graph.compile(InMemorySaver(), interrupt_before=["work"] if static else []), None if static else Command(
        resume={"found": []}
    )


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("static", [False, True], ids=["interrupt", "interrupt_before"])
def test_an_interrupt_outside_any_branch_waits(stage, static, awaited):
    graph, _ = asking_first(stage, static)
    with fan_out(manifest()):
        if awaited:
            asyncio.run(graph.ainvoke({"found": []}, stage.adapter.CONFIG))
        else:
            graph.invoke({"found": []}, stage.adapter.CONFIG)
    assert outcome(stage.verdict()) == ("waiting", "required_missing")


@pytest.mark.parametrize(("owed", "expected"), [(["docs"], COMPLETE), (THREE, MISSING)])
@pytest.mark.parametrize("static", [False, True], ids=["interrupt", "interrupt_before"])
def test_an_interrupt_that_was_answered_waits_no_longer(stage, static, owed, expected):
    graph, answer = asking_first(stage, static)
    with fan_out(manifest(owed)):
        graph.invoke({"found": []}, stage.adapter.CONFIG)
        graph.invoke(answer, stage.adapter.CONFIG)
    assert outcome(stage.verdict()) == expected


@pytest.mark.parametrize("branch", ["lead", {"id": "lead", "agent": "lead"}], ids=["name", "agent"])
def test_an_agent_that_stops_before_its_tools_is_not_covered(stage, branch):
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    model, tools = stage.adapter.model(Script("lead", turns=[["docs"]])), [stage.bodies.tool("docs")]
    agent = create_agent(model, tools, name="lead", checkpointer=InMemorySaver(), interrupt_before=["tools"])
    verdict = stage.play(
        manifest([branch], proof="status"), lambda: agent.ainvoke(stage.adapter.GO, stage.adapter.CONFIG)
    )
    assert outcome(verdict) == ("waiting", "required_missing")


def test_tools_on_threads_without_a_loop_or_attest_are_unproven(stage):
    with stage.parent(manifest(overlap=AT_ONCE, proof="status")):
        stage.lead(stage.tools("threaded", together=3, proof=None), THREE).run_sync()
    overlap = stage.verdict().overlap
    assert (overlap.status, overlap.unproven) == ("inconclusive", "overlap_unmeasured")


def test_no_loop_is_measured_once_a_selected_parent_has_ended(stage):
    async def main():
        await stage.lead(stage.tools(), THREE, name="selected").run()
        await asyncio.sleep(0.3)
        return [timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()]

    assert asyncio.run(main()) == []
    assert stage.verdict().ok


def joining(stage, wire):
    """A graph in which the node `write` starts its span only after the branch `code` has ended."""
    from langgraph.graph import START, StateGraph

    code_ended = threading.Event()

    def search(name):
        def node(state):
            with branch(name):
                attest(name, verified=True)
            if name == "code":
                code_ended.set()
            return {"found": [name]}

        return node

    def write(state):
        assert code_ended.wait(PATIENCE)
        with trace.get_tracer("app").start_as_current_span("write report"):
            seen.append(sorted(state["found"]))

    def subgraph(node):
        return StateGraph(State).add_node("inner", node).add_edge(START, "inner").compile()

    seen = []
    nodes = {"docs": search("docs"), "clone": lambda state: None, "code": search("code"), "write": write}
    if wire in nodes:
        nodes[wire] = subgraph(nodes[wire])
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node)
    graph.add_edge(START, "docs").add_edge(START, "clone").add_edge("clone", "code")
    return graph.add_edge(["docs", "code"] if wire == "patient" else "docs", "write").compile(), seen


JOINED = manifest(["docs", "code"], join={"span": "write report"})


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(
    "wire", ["early", "code", "write", "patient"], ids=["early", "in_subgraph", "join_in_subgraph", "patient"]
)
def test_a_join_in_the_superstep_of_a_branch_is_early_though_it_starts_later(stage, wire, awaited):
    graph, seen = joining(stage, wire)
    with stage.parent(JOINED):
        asyncio.run(graph.ainvoke({"found": []})) if awaited else graph.invoke({"found": []})
    assert seen == [["code", "docs"] if wire == "patient" else ["docs"]]
    assert outcome(stage.verdict()) == (COMPLETE if wire == "patient" else ("false_complete", "joined_early"))


@pytest.mark.parametrize("api", ["one_node", "functional"])
def test_a_join_is_not_early_for_branches_that_its_own_node_awaited(stage, api):
    from langgraph.func import entrypoint, task

    def search(name):
        with branch(name):
            attest(name, verified=True)

    def write():
        trace.get_tracer("app").start_span("write report").end()

    def node(_):
        if api == "one_node":
            search("docs"), search("code"), write()
        else:
            for future in [task(search)("docs"), task(search)("code")]:
                future.result()
            task(write)().result()

    with stage.parent(JOINED):
        (sending(node, ["all"]) if api == "one_node" else entrypoint()(node)).invoke({"found": []})
    assert outcome(stage.verdict()) == COMPLETE


@pytest.mark.parametrize("config", [None, {"configurable": {"thread_id": "own"}}], ids=["nested", "own_thread"])
def test_a_join_that_waits_is_not_early_in_a_graph_that_a_subgraph_calls(stage, config):
    graph, seen = joining(stage, "patient")
    inner = sending(lambda _: graph.invoke({"found": []}, config), ["all"])
    with stage.parent(JOINED):
        sending(lambda _: inner.invoke({"found": []}), ["all"]).invoke({"found": []})
    assert (seen, outcome(stage.verdict())) == ([["code", "docs"]], COMPLETE)


ASKED = Manifest(name="asked", deadline="2m", requested_calls=True)


@dataclass
class Answer:
    query: str


@pytest.mark.parametrize(("calls", "expected"), [(["docs"], COMPLETE), (["made_up"], DROPPED)])
def test_the_tool_that_carries_a_structured_answer_is_not_owed(stage, calls, expected, pytestconfig):
    from langchain.agents import create_agent

    if expected == DROPPED and pytestconfig.getoption("setup") == "langgraph-traceloop":
        expected = "unverified", "error_result"  # It records the error that the model got for the unknown tool.
    model = stage.adapter.model(Script("lead", turns=[calls, ["Answer"]]))
    agent = create_agent(model, [stage.bodies.tool("docs")], response_format=Answer)
    assert outcome(stage.play(ASKED, lambda: agent.ainvoke(stage.adapter.GO))) == expected


@pytest.mark.parametrize("structured", [False, True])
def test_nor_is_that_of_a_models_structured_output(stage, structured):
    model = stage.adapter.model(Script("lead", turns=[["Answer"]]))
    with stage.parent(ASKED):
        (model.with_structured_output(Answer) if structured else model).invoke("go")
    assert outcome(stage.verdict()) == (COMPLETE if structured else DROPPED)


def test_a_model_without_a_name_has_its_requests_seen(stage):
    model = stage.adapter.model(Script("lead", turns=[["docs"]]), name=None)
    assert outcome(stage.play(ASKED, lambda: model.ainvoke("go"))) == DROPPED
