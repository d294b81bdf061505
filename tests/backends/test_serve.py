"""`serve --from`, `--write-back` and `--notify`, as real processes."""

import json
import threading
import time
from contextlib import ExitStack

import pytest

from tests.backends.runs import Run, add_runs, planned_run
from tests.backends.stand_ins import Langfuse, Reply, StandIn, as_document
from tests.receiver.serving import Server
from tests.support import eventually


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/runs.db"


@pytest.fixture
def serve(url):
    def start(*options, **settings):
        return Server("--ledger", url, *options, **dict(Langfuse.KEYS), **settings)

    return start


@pytest.fixture
def hook():
    with StandIn() as server:
        server.address = f"json://user:hunter2@127.0.0.1:{server.url.rpartition(':')[2]}/hunter2"
        yield server


def messages(hook):
    return ["{title}\n{message}".format(**json.loads(request.body)) for request in hook.requests]


def expect(server, reasons):
    def listed():
        return sorted((run["trace_id"], run["reason"]) for run in server.runs())

    eventually(lambda: listed() == sorted(reasons.items()), timeout=60)


def test_receivers_that_come_and_go_skip_and_double_no_run(serve, langfuse, hook, tmp_path):
    options = ["--from", langfuse.address, "--write-back", "--notify", hook.address]
    add_runs(langfuse, [Run(ago=7200)])
    expected = add_runs(langfuse, [Run(ago=3000), Run("a", ago=60)])
    long_run = Run(ago=30, lasts=29)
    langfuse.add(long_run.calls[0])
    with serve(*options) as first:
        expect(first, expected)
        eventually(lambda: len(langfuse.scores) == 2 and hook.requests)
        langfuse.interfere = lambda request, handler: Reply(403)
        eventually(lambda: "check LANGFUSE_PUBLIC_KEY" in first.log)
        expected |= add_runs(langfuse, [Run(ago=0.1)])

    langfuse.interfere = lambda request, handler: None
    langfuse.add(*long_run.spans[1:])
    expected |= {long_run.id: "covered"} | add_runs(langfuse, [Run("a", ago=0.1)])
    with ExitStack() as running:
        # The ledger's position goes before `--since`.
        both = [running.enter_context(serve(*options, "--since", since)) for since in ("1ms", "3h")]
        expected |= add_runs(langfuse, [Run(ago=0.1)])
        for server in both:
            expect(server, expected)
        eventually(lambda: len(langfuse.scores) == len(expected))
    assert {score["traceId"]: score["metadata"]["reason"] for score in langfuse.scores.values()} == expected
    (message,) = messages(hook)
    assert f"Trace: {langfuse.url}/trace/" in message
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert [secret for secret in (b"hunter2", b"sk-lf") if secret in stored] == []


def test_a_span_that_arrives_after_the_poll_corrects_the_run(serve, jaeger):
    with serve("--from", jaeger.address, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.url) as server:
        run = Run(ago=0.1)
        jaeger.add(run.parent, run.calls[0])
        expect(server, {run.id: "required_missing"})
        jaeger.add(run.calls[1])
        expect(server, {run.id: "covered"})
        assert server.runs()[0]["trace_url"] == f"{jaeger.url}/trace/{run.id}"
    assert "/v1/traces" not in {request.path for request in jaeger.requests}


def test_a_trace_that_is_read_again_after_give_up_is_not_announced_again(serve, jaeger):
    # The last sweep comes after half of `--keep`.
    with serve("--from", jaeger.address, "--give-up", "500ms", "--keep", "4s") as server:
        expect(server, add_runs(jaeger, [Run("a", ago=0.1)]))
        first = len(jaeger.requests)
        eventually(lambda: server.metric("fanout_receiver_spans_total", fate="late") or time.sleep(0.1), timeout=60)
        assert (len(jaeger.requests) > first, server.metric("fanout_runs_total")) == (True, 1)


def test_a_count_that_waits_for_its_quiet_period_is_no_lag(hook):
    with Server("--notify", hook.address) as server:
        server.judge(as_document(Run("a", ago=0).spans))
        eventually(lambda: messages(hook) and not server.stored("outbox"))
        server.judge(as_document(Run("a", ago=0).spans))
        assert (server.stored("outbox"), server.metric("fanout_receiver_lag_seconds", queue="outbox")) == (1, 0)


def test_failed_runs_are_told_of_while_another_endpoint_hangs(serve, hook):
    over = threading.Event()
    with StandIn() as dead:
        dead.interfere = lambda request, handler: over.wait(60) and Reply(500, b"hunter2")
        urls = ["--notify", f"json://127.0.0.1:{dead.url.rpartition(':')[2]}/hunter2", "--notify", hook.address]
        links = ["--public-url", "https://fanout.example/", "--trace-url", "https://jaeger.example/{trace_id}"]
        with serve(*urls, *links) as server:
            runs = [Run(), planned_run("a secret gift", show_keys=True)]
            assert server.post(json.dumps(as_document([span for run in runs for span in run.spans]))).status == 200
            (message,) = eventually(lambda: messages(hook))
            assert len(server.runs()) == 2
            over.set()
            eventually(lambda: "--notify URL number 1 (JSON) did not take a message" in server.log)
            assert "hunter2" not in server.log
    failed = runs[1]
    assert message.startswith("1 run of 'job@1' in 'shop' failed")
    assert message.splitlines()[-2:] == [
        f"Run: https://fanout.example/runs/{failed.id}/{failed.parent_id}",
        f"Trace: https://jaeger.example/{failed.id}",
    ]
    assert "secret gift" not in message


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--notify", "nothing://hunter2"], "Apprise cannot use URL number 1"),
        (["--write-back"], "--write-back needs --from"),
        (["--public-url", "fanout.example"], "--public-url must be"),
    ],
)
def test_wrong_options_are_refused(cli, options, message):
    code, _, said = cli("serve", "--listen", "127.0.0.1:0", "--ledger", "memory", *options)
    assert (code, message in said, "hunter2" in said) == (2, True, False)
