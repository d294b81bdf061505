import logging
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import App

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

pytest.register_assert_rewrite("tests.ledger.suite", "tests.ledger.shared_suite")
pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_unexpected_fault(request, caplog):
    """The processor swallows its own faults, so a test would otherwise not notice one."""
    from otel_fanout import _faults as faults

    faults._last.clear()
    yield
    if not request.node.get_closest_marker("faults"):
        logged = [record for record in caplog.get_records("call") if record.name == "otel_fanout"]
        assert not [record.getMessage() for record in logged if record.levelno >= logging.ERROR]


@pytest.fixture
def make_app():
    apps = []

    def make(*args, **options):
        apps.append(App(*args, **options))
        return apps[-1]

    yield make
    for each in apps:
        each.processor.shutdown()


@pytest.fixture
def app(make_app):
    return make_app()
