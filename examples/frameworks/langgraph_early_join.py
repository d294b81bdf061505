"""A graph whose paths differ in length. With one edge for each, its join runs before the longer path is done.

pip install langgraph
"""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out, merged

provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(on_verdict=print))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")


class State(TypedDict):
    found: Annotated[list[str], operator.add]


def search(name):
    @branch(name)
    def node(state):
        result = f"what {name} found"
        attest(result, verified=True)
        return {"found": [result]}

    return node


manifest = Manifest(name="report", deadline="1m", required=["docs", "code"], join={"span": "write report"})


@tracer.start_as_current_span("write report")
def write(state):
    merged(state["found"])


def paths():
    graph = StateGraph(State).add_node("docs", search("docs")).add_node("write", write)
    graph.add_sequence([("clone", lambda state: None), ("index", lambda state: None), ("code", search("code"))])
    return graph.add_edge(START, "docs").add_edge(START, "clone")


early = paths().add_edge("docs", "write").add_edge("code", "write")
patient = paths().add_edge(["docs", "code"], "write")

for graph in (early, patient):
    with fan_out(manifest):
        graph.compile().invoke({"found": []})
