import socket

import pytest

from tests.receiver.serving import Backend


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    """Some tests use well-known ports, or listen on every interface."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "needs a network namespace: use `make test-receiver`"


@pytest.fixture
def backend():
    with Backend() as backend:
        yield backend
