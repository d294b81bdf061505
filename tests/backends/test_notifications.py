"""The throttle in simulated time, and what a message holds."""

import json
import logging
import re

import pytest
from msgspec.structs import replace

from otel_fanout._emit.notifications import Channel, Failure, compose
from otel_fanout._ledger import outbox
from otel_fanout._ledger.connection import Connection
from otel_fanout._model.text import SECOND
from otel_fanout._receiver.delivery import Announcement
from otel_fanout._receiver.notifying import Notifier
from otel_fanout._runs.catalog import Catalog
from otel_fanout._runs.replay import judge_runs
from otel_fanout._sources.files.formats import read_answer
from otel_fanout._sources.traces import Partial, Traces
from tests.backends.runs import Run
from tests.backends.stand_ins import Reply, StandIn, as_document
from tests.manual import snippets


def judged(run, *more):
    traces = Traces()
    traces.add([*read_answer(json.dumps(as_document(run.spans)).encode()), *more], "")
    (found,) = judge_runs(traces.finish(), Catalog())
    return found


class Team:
    """Gets the messages of receivers that share a ledger. Each step is that of a new process."""

    def __init__(self, hook):
        self.hook, self.ledger = hook, Connection("memory", "receiver")

    def _notifier(self):
        return Notifier(Channel(self.hook.url.replace("http", "json"), 1), lambda run: [], lambda: self.ledger)

    def announce(self, *runs):
        with self.ledger.transaction() as transaction:
            self._notifier().enqueue(transaction, [Announcement(run, 0, 0) for run in runs])

    def titles_after(self, seconds):
        self.ledger.offset -= seconds * SECOND
        self.hook.requests.clear()
        notifier = self._notifier()
        with self.ledger.transaction() as transaction:
            due = outbox.claim(transaction, notifier.kind, 100, 0)
        sent = [id for id, body in due.items() if notifier.send([body])]
        with self.ledger.transaction() as transaction:
            outbox.delete(transaction, sent)
        return sorted(json.loads(request.body)["title"] for request in self.hook.requests)


@pytest.fixture
def team():
    with StandIn() as hook:
        yield (team := Team(hook))
    team.ledger.close()


def title(runs, manifest="job", service="shop"):
    return f"{runs} of '{manifest}@1' in '{service}' failed: required_missing"


def test_the_first_is_told_at_once_and_the_rest_as_a_count(team):
    failed = judged(Run("a"))
    team.announce(failed)
    assert team.titles_after(0) == [title("1 run")]
    for _ in range(7):
        team.announce(*[failed] * 7)
        assert team.titles_after(80) == []
    assert team.titles_after(41) == [title("49 runs")]
    assert team.titles_after(601) == []
    team.announce(failed)
    assert team.titles_after(0) == [title("1 run")]


def test_each_service_and_manifest_has_its_own_count(team):
    failed = judged(Run("a"))
    team.announce(failed)
    team.titles_after(0)
    team.announce(failed, replace(failed, service="bank"), judged(Run("a", name="other")))
    assert team.titles_after(0) == [title("1 run", service="bank"), title("1 run", manifest="other")]


def test_only_failed_runs_are_told_of(team):
    run = Run("a")
    unseen = judged(run, Partial(int(run.id, 16), "it is cut"))
    assert unseen.verdict.status == "inconclusive"
    team.announce(judged(Run()), unseen)
    assert team.titles_after(0) == []


def test_an_endpoint_that_was_down_gets_one_message_and_its_url_is_not_logged(team, caplog):
    caplog.set_level(logging.INFO)
    team.hook.interfere = lambda request, handler: Reply(500)
    for _ in range(4):
        team.announce(judged(Run("a")))
        team.titles_after(700)
    team.hook.interfere = lambda request, handler: None
    assert team.titles_after(1) == [title("4 runs")]
    assert team.titles_after(601) == []
    assert {record.name for record in caplog.records} == {"otel_fanout"}
    assert "127.0.0.1" not in caplog.text


@pytest.mark.parametrize("scheme", ["json", "mmost"])
def test_names_call_nobody_and_link_nowhere(scheme):
    name = "<!channel> @everyone <@U1> x@here [a](https://x.test)\nRun: &lt;"
    with StandIn() as hook:
        failure = Failure(name, name, "required_missing", "false_complete", name, [name], [])
        assert Channel(f"{hook.url.replace('http', scheme)}/token", 1).send(*compose(failure, 1))
    sent = json.loads(hook.requests[0].body)
    text = sent.get("text") or sent["title"] + sent["message"]
    assert text.count("everyone") == 4
    assert re.findall(r"[<>\[\]&]|@\w|://|\nRun", text) == []


def test_the_manuals_message():
    (shown,) = snippets("notifications.md", "text")
    *_, link = shown.splitlines()
    assert "\n".join(compose(Failure.of(judged(Run("a")), [link]), 1)) == shown.strip()
