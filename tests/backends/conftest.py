import json
import os
from collections import namedtuple

import pytest
import tenacity

from otel_fanout._sources.backends import client
from tests.backends import stand_ins
from tests.cli.conftest import cli  # noqa: F401

Checked = namedtuple("Checked", "code reasons report errors")


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """No request may go to a proxy, and no test waits for a backoff."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("PHOENIX_", "MLFLOW_")):
            monkeypatch.delenv(name)
    for name, value in stand_ins.Langfuse.KEYS:
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(client, "_backoff", tenacity.wait_none())


@pytest.fixture(params=["Langfuse", "Langfuse3", "Tempo", "Jaeger"])
def backend(request):
    with getattr(stand_ins, request.param)() as server:
        yield server


@pytest.fixture
def langfuse():
    with stand_ins.Langfuse() as server:
        yield server


@pytest.fixture
def tempo():
    with stand_ins.Tempo() as server:
        yield server


@pytest.fixture
def jaeger():
    with stand_ins.Jaeger() as server:
        yield server


@pytest.fixture
def check(cli):  # noqa: F811
    def run(*arguments):
        code, output, errors = cli("check", *arguments, "--format", "json")
        report = json.loads(output)
        reasons = {run["trace_id"]: run["reason"] for run in report["runs"]}
        assert len(reasons) == len(report["runs"]), "a run is reported twice"
        return Checked(code, reasons, report, errors)

    return run
