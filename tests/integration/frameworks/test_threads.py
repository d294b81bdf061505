"""DSPy and AutoGen, which hand work to threads without the trace context."""

import asyncio
import os
import tempfile
import threading
from importlib import import_module

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_fanout import attest
from otel_fanout.testing import check
from tests.support import App, otlp, outcome, tool_attributes

from .bodies import PATIENCE
from .stage import AT_ONCE, THREE, manifest

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", DSPY_CACHEDIR=tempfile.gettempdir())
pytestmark = pytest.mark.only("threads")


@pytest.fixture(params=["openinference.instrumentation.dspy", "opentelemetry.instrumentation.genai.dspy"])
def instrument_dspy(request):
    instrumentor = import_module(request.param).DSPyInstrumentor()
    yield lambda provider: instrumentor.instrument(tracer_provider=provider)
    instrumentor.uninstrument()


def in_parallel(names, broken=None):
    import dspy

    barrier = threading.Barrier(len(names), timeout=PATIENCE)

    class Research(dspy.Module):
        def forward(self, name):
            def look_up(query: str) -> str:
                barrier.wait()
                if name == broken:
                    raise RuntimeError("the tool broke")
                return "found"

            return dspy.Tool(look_up, name=name)(query="a")

    dspy.Parallel(num_threads=3, disable_progress_bar=True)([(Research(), {"name": name}) for name in names])


@pytest.mark.parametrize(
    ("names", "broken", "reason"),
    [(THREE, None, "covered"), (THREE, "code", "required_failed"), (THREE[:2], None, "required_missing")],
)
def test_the_calls_of_dspy_parallel_belong_to_their_run(instrument_dspy, names, broken, reason):
    app = App()
    instrument_dspy(app.provider)
    with app.fan_out(manifest(proof="status", overlap=AT_ONCE)) as run:
        in_parallel(names, broken)
    assert app.replayed() == [outcome(run.verdict())]
    assert run.verdict().reason == reason
    assert (run.verdict().status == "pass") == (reason == "covered")


def test_without_the_processor_they_leave_their_run_in_doubt(instrument_dspy):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument_dspy(provider)
    with provider.get_tracer("app").start_as_current_span("run"):
        in_parallel(THREE)
    given = manifest(proof="status", parent={"span": "run"})
    [run] = check(otlp(exporter.get_finished_spans()), manifests=given)["runs"]
    assert (run["status"], run["reason"]) == ("inconclusive", "context_lost")


def test_attest_in_a_synchronous_tool_of_autogen_reaches_its_span():
    from autogen_core import CancellationToken
    from autogen_core.tools import FunctionTool

    def docs(query: str) -> str:
        attest(query, verified=True)
        return "found"

    async def call(tool, query):
        with app.span("execute_tool docs", tool_attributes("docs")):
            return await tool.run(tool.args_type()(query=query), CancellationToken())

    async def main(tool):
        with app.fan_out(manifest([{"id": "docs", "authority": "each", "min_calls": 2}])):
            return await asyncio.gather(call(tool, "a"), call(tool, "b"))

    app = App()
    assert asyncio.run(main(FunctionTool(docs, "Looks something up."))) == ["found", "found"]
    assert app.last == ("complete", "covered")
