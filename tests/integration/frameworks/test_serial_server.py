"""The MCP recipe: only the server's own spans show that it serves one call at a time."""

import sys

import pytest

from .test_examples import HERE, output_of

CLIENT = """
import sys
from fastmcp.client.transports import StdioTransport
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel
from otel_fanout import Manifest, install
from otel_fanout.testing import Recorder, check

script, ledger = sys.argv[1:]
manifest = Manifest(name="m", deadline="1m", proof="status", parent={"agent": "asker"}, required=["docs", "code"])
trace.set_tracer_provider(TracerProvider())
recorder = Recorder(trace.get_tracer_provider())
install(manifest, ledger=ledger, on_verdict=lambda verdict: print("with the server:", verdict.overlap.peak))
Agent.instrument_all()
server = StdioTransport(sys.executable, [script, ledger], keep_alive=False)
Agent(TestModel(), name="asker", toolsets=[MCPToolset(server, init_timeout=60)]).run_sync("Ask both.")
print("the client alone:", check(recorder.trace(), manifests=manifest)["runs"][0]["overlap"]["peak"])
"""


@pytest.mark.only("pydantic_ai")
def test_the_peak_is_one_only_with_the_servers_spans(tmp_path):
    output = output_of(sys.executable, "-c", CLIENT, HERE / "serial_mcp_server.py", f"sqlite:///{tmp_path}/runs.db")
    assert output.splitlines() == ["with the server: 1", "the client alone: 2"]
