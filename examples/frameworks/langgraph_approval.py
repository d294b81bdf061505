"""A run that pauses for approval in one process and is finished in another. Both keep their state in FOLDER.

pip install langgraph langgraph-checkpoint-sqlite
python langgraph_approval.py FOLDER            # waiting
python langgraph_approval.py FOLDER approve    # complete; any other word refuses
"""

import sys
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out

folder, *answer = sys.argv[1:] or sys.exit(__doc__)
provider = TracerProvider()
provider.add_span_processor(FanoutProcessor(ledger=f"sqlite:///{folder}/ledger.db", on_verdict=print))
trace.set_tracer_provider(provider)


class State(TypedDict):
    release: str


@branch("tests")
def tests(state):
    print("running the tests")
    attest({"release": state["release"], "failed": 0}, verified=True)


@branch("review")
def review(state):
    decision = interrupt(f"Ship {state['release']}?")
    attest({"release": state["release"], "decision": decision}, verified=decision == "approve")


graph = StateGraph(State).add_node(tests).add_node(review).add_edge(START, "tests").add_edge(START, "review")
manifest = Manifest(name="release", deadline="2d", required=["tests", "review"])
request = Command(resume=answer[0]) if answer else {"release": "2.4"}

with SqliteSaver.from_conn_string(f"{folder}/graph.db") as saver, fan_out(manifest, run_id="release-2.4"):
    graph.compile(saver).invoke(request, {"configurable": {"thread_id": "release-2.4"}})
