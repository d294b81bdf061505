"""The examples behind the FastAPI and Temporal recipes, with real servers."""

import http.client
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.integration.ledgers.servers import free_port
from tests.manual import ROOT

EXAMPLES = ROOT / "examples"


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def search_server(code_seconds):
    """Yields a response that is still streaming, and the server's output."""
    program = f"""if True:
        import fastapi_stream, uvicorn, sys
        fastapi_stream.SECONDS["code"] = {code_seconds}
        uvicorn.run(fastapi_stream.app, fd=int(sys.argv[1]), log_level="warning")
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-u", "-c", program, str(listener.fileno())]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with (
            running(*command, cwd=EXAMPLES, pass_fds=[listener.fileno()], **pipes) as server,
            closing(http.client.HTTPConnection(*listener.getsockname(), timeout=60)) as client,
        ):
            client.request("GET", "/search?query=retries", headers={"Connection": "close"})
            yield client.getresponse(), server.stdout


def test_a_stream_that_is_read_to_its_end_is_complete():
    with search_server(code_seconds=0.2) as (response, output):
        assert response.read() == b"['docs/retries']\n['code/retries']\n"
        assert output.readline() == "complete (covered): search@1\n"


def test_a_client_that_hangs_up_leaves_the_run_incomplete():
    with search_server(code_seconds=60) as (response, output):
        assert response.readline() == b"['docs/retries']\n"
        response.close()
        assert output.readline() == "incomplete (parent_failed): search@1\n"
        assert "not covered: 'code'" in output.readline()


@pytest.fixture
def temporal(tmp_path):
    """The address of a development server."""
    port = free_port()
    command = [ROOT / ".venv/temporal/bin/temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1"]
    with running(*command, f"--port={port}", env={"HOME": str(tmp_path)}, stdout=subprocess.PIPE) as server:
        assert any(f":{port}" in line for line in server.stdout)
        yield f"127.0.0.1:{port}"


def test_a_temporal_client_judges_the_activities_of_a_worker(temporal, tmp_path):
    example = [sys.executable, EXAMPLES / "temporal_research.py"]
    environment = os.environ | {"TEMPORAL_ADDRESS": temporal, "OTEL_FANOUT_LEDGER": f"sqlite:///{tmp_path}/runs.db"}

    def research(*sources):
        return subprocess.check_output([*example, *sources], env=environment, text=True, timeout=60)

    with running(*example, "worker", env=environment):
        assert research("docs", "code").startswith("complete (covered)")
        skipped = research("docs")
    assert skipped.startswith("false_complete (required_missing)")
    assert "'code' never started" in skipped
    assert "'docs'" not in skipped
