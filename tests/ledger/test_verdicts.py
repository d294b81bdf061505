import pytest

from tests.ledger.verdict_suite import VerdictSuite


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


class TestSQLite(VerdictSuite):
    pass
