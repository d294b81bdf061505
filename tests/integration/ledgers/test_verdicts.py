from tests.ledger.verdict_suite import VerdictSuite


class TestPostgreSQL(VerdictSuite):
    pass
