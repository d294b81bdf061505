"""Receivers on PostgreSQL share a poller's position, the notifications' counts and the verdicts to write back."""

from tests.backends.conftest import langfuse  # noqa: F401
from tests.backends.test_serve import (  # noqa: F401
    hook,
    serve,
    test_receivers_that_come_and_go_skip_and_double_no_run,
)
