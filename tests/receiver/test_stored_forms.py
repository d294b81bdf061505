"""What a receiver of version 0.3.0 stored must stay readable. Never write the file again to make these tests pass."""

import json

import msgspec

from otel_fanout._ledger.verdicts import StoredVerdict
from otel_fanout._receiver.batches import decode_batch, encode_batch
from otel_fanout._receiver.notes import EarlierVerdict
from otel_fanout._receiver.settings import Settings
from otel_fanout._receiver.trace_store import TraceStore
from otel_fanout._runs.replay import JudgedRun
from tests.ledger.released import DATA
from tests.receiver.stepping import Stepped

STORED = {key: json.dumps(value) for key, value in json.loads((DATA / "receiver.json").read_text()).items()}
RUN = msgspec.json.decode(STORED["run"], type=JudgedRun)


def test_a_stored_verdict_is_read():
    assert (RUN.verdict.reason, RUN.verdict.status, RUN.service) == ("forbidden_call", "fail", "shop")
    assert EarlierVerdict.of(StoredVerdict(RUN, STORED["notes"])).notes.placeholders == ("mail",)


def test_stored_spans_give_the_same_verdict_by_their_fingerprints_and_outcomes():
    receiver, batch = Stepped(), encode_batch(RUN.trace_id, decode_batch(STORED["batch"]), has_parent=True)
    with receiver.connection.transaction() as transaction:
        TraceStore(transaction).add([batch], Settings(0, 0, 0))
    assert receiver.settled() == ["forbidden_call"]
    assert [(row.id, row.status) for row in receiver.runs()[0].verdict.branches] == [
        ("fetch", "covered"),
        ("mail", "missing"),
    ]
