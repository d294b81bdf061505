import pytest

from tests.integration.ledgers.servers import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def url(ledger, request, tmp_path):
    """A new ledger of the kind that the test's parameter `ledger` names."""
    if ledger == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/runs.db" if ledger == "sqlite" else "memory"
