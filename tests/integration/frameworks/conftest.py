"""The tests run once for each setup, in that setup's environment: `pytest --setup langgraph-otel`."""

import asyncio
import gc
import os
from importlib import import_module
from pathlib import Path

import pytest

from .script import Script
from .stage import Stage

os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    TRACELOOP_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
)

FRAMEWORKS = {path.stem.partition("-")[0] for path in Path(__file__).with_name("requirements").glob("*.in")}
WITHOUT_SCENARIOS = {"llama_index", "threads"}
"""Only tests that name these frameworks run under them."""


def pytest_addoption(parser):
    parser.addoption("--setup", required=True, help="framework[-instrumentation], as in requirements/")


def pytest_configure(config):
    config.addinivalue_line("markers", "only(*setups): for these setups or frameworks alone")
    config.addinivalue_line("markers", "lacking(*setups): these setups or frameworks have no such feature")


def pytest_ignore_collect(collection_path, config):
    """A file that is named after a framework may import it."""
    others = FRAMEWORKS - {config.getoption("setup").partition("-")[0]}
    return collection_path.stem.removeprefix("test_") in others or None


def pytest_collection_modifyitems(config, items):
    setup = config.getoption("setup")
    names = {setup, setup.partition("-")[0]}

    def applies(item):
        only, lacking = list(item.iter_markers("only")), item.iter_markers("lacking")
        if names & WITHOUT_SCENARIOS and not only:
            return False
        return all(names & set(mark.args) for mark in only) and not any(names & set(mark.args) for mark in lacking)

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def theatre(pytestconfig):
    framework, _, instrumentation = pytestconfig.getoption("setup").partition("-")
    adapter = import_module(f"{__package__}.adapters.{framework}")
    stage = Stage(adapter)
    adapter.instrument(instrumentation)
    # Imports on first use, and full collections of all that was imported, would stall the loop of a timed run.
    helper = Script("helper", [stage.bodies.tool("warm", "threaded")], [["warm"]])
    asyncio.run(adapter.Lead(Script("lead", [], [["helper"]], [helper])).run())
    gc.freeze()
    return stage


@pytest.fixture
def stage(theatre):
    theatre.clear()
    yield theatre
    theatre.bodies.released.set()
