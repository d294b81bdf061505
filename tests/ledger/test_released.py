import json
import sqlite3
from contextlib import closing

from tests.ledger.released import DATA, said_of_ledger, said_of_trace


def test_a_ledger_of_the_first_release_is_listed_shown_and_resumed_as_it_was(tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db")) as connection:
        connection.executescript((DATA / "sqlite.sql").read_text())
    assert said_of_ledger(f"sqlite:///{tmp_path}/runs.db") == json.loads((DATA / "ledger-verdicts.json").read_text())


def test_a_trace_file_that_the_first_release_annotated_gives_the_same_verdicts():
    assert said_of_trace() == json.loads((DATA / "trace-verdicts.json").read_text())
