"""The pytest plugin. It loads nothing else until a test asks for the fixture."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from .capture import Capture

_CAPTURE = "_otel_fanout_capture"


@pytest.fixture
def fanout(request: pytest.FixtureRequest) -> Iterator[Capture]:
    """Captures the test's verdicts. Unless the test reads them, it fails if a run is not complete, or there is none."""
    from .capture import Capture

    with Capture() as capture:
        setattr(request.node, _CAPTURE, capture)
        yield capture


# Here and not in the fixture's teardown, where a bad verdict would be an error instead of the test's failure.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    capture: Capture | None = getattr(item, _CAPTURE, None)
    if capture is not None and outcome.excinfo is None and not capture.looked and (problem := capture.problem()):
        outcome.force_exception(pytest.fail.Exception(problem, pytrace=False))
