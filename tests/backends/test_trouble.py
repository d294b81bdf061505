"""What APIs do. A window that was not read whole is exit status 2 with the cause, and no secret is ever shown."""

import socket
import threading
from base64 import b64encode

import pytest
import tenacity

from tests.backends.runs import Run, add_runs
from tests.backends.stand_ins import Reply, StandIn


def refused(found, cause):
    assert (found.code, found.reasons, found.report["status"]) == (2, {}, "inconclusive")
    assert "were not read whole" in found.errors
    assert cause in found.errors
    assert found.errors.count("\n") == 1


def on_request(server, numbers, reply):
    server.interfere = lambda request, handler: reply if len(server.requests) in numbers else None


def test_a_rate_limit_is_waited_out(langfuse, check, monkeypatch):
    expected, pauses = add_runs(langfuse, [Run()]), []
    monkeypatch.setattr(tenacity.nap.time, "sleep", pauses.append)
    on_request(langfuse, range(2, 8), Reply(429, {}, {"Retry-After": "42"}))
    assert check(langfuse.address)[:2] == (0, expected)
    assert pauses == [42] * 6


@pytest.mark.parametrize(("headers", "requests"), [({"Retry-After": "3600"}, 1), ({"Retry-After": "0"}, 10), ({}, 4)])
def test_a_rate_limit_that_does_not_end_is_the_cause(langfuse, check, headers, requests):
    on_request(langfuse, range(99), Reply(429, {}, headers))
    refused(check(langfuse.address), "its rate limit is used up")
    assert len(langfuse.requests) == requests


def test_a_passing_fault_is_retried(backend, check):
    expected = add_runs(backend, [Run()])
    backend.interfere = lambda request, handler: {1: Reply(503), 2: True}.get(len(backend.requests))
    assert check(backend.address)[:2] == (0, expected)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(500, b"the storage \x1b[2Jis down"), r"the storage \x1b[2Jis down"),
        (Reply(200, b"<html>Sign in</html>"), "it is a web page"),
        (Reply(404, b"no such trace"), "answered 404"),
        (Reply(200, {"trace": {"resourceSpans": []}}), "gave none of its spans"),
    ],
)
def test_one_trace_that_cannot_be_fetched_spoils_the_window(tempo, check, reply, cause):
    *_, last = add_runs(tempo, (Run() for _ in range(12)))
    tempo.interfere = lambda request, handler: reply if request.path.endswith(last) else None
    refused(check(tempo.address), cause)


@pytest.mark.parametrize("stalls", [True, False])
def test_an_answer_that_stops_halfway_is_not_taken_for_whole(langfuse, check, monkeypatch, stalls):
    add_runs(langfuse, [Run()])
    over = threading.Event()

    def stop_halfway(request, handler):
        handler.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n{"data": [], "meta": {}}')
        return over.wait(30) if stalls else True

    langfuse.interfere = stop_halfway
    monkeypatch.setenv("OTEL_FANOUT_SOURCE_TIMEOUT", "100ms" if stalls else "30s")
    found = check(langfuse.address)
    over.set()
    refused(found, "timed out after 100 ms" if stalls else "the connection failed")


def test_an_error_in_the_middle_of_jaegers_stream_is_seen(jaeger, check):
    on_request(jaeger, [1], Reply(200, b'{"result": {"resourceSpans": []}}\n{"error": {"message": "shard failed"}}\n'))
    refused(check(jaeger.address), "shard failed")


def test_a_search_that_tempo_did_not_finish_is_seen(tempo, check):
    on_request(tempo, [1], Reply(200, {"traces": [], "metrics": {"completedJobs": 2, "totalJobs": 9}}))
    refused(check(tempo.address), "only 2 of 9 jobs")


def test_a_cursor_that_goes_in_a_circle_ends(langfuse, check):
    on_request(langfuse, range(99), Reply(200, {"data": [], "meta": {"cursor": "again"}}))
    refused(check(langfuse.address), "the same page again")


def test_a_404_of_a_wrong_address_is_not_taken_for_no_match(backend, check):
    refused(check(backend.address.replace(backend.url, f"{backend.url}/wrong")), "answered 404")


def test_a_backend_that_is_down_is_the_cause(check):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        refused(check(f"phoenix+http://127.0.0.1:{held.getsockname()[1]}/default"), "refused")


def test_a_wrong_key_is_named_and_not_shown(langfuse, check, monkeypatch):
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "hunter2")
    found = check(langfuse.address)
    refused(found, "check LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY")
    encoded = b64encode(b"pk-lf-public:hunter2").decode()
    assert (len(langfuse.requests), encoded in found.errors) == (1, False)
    langfuse.interfere = lambda request, handler: Reply(400, f"bad {request.headers['Authorization']} hunter2".encode())
    refused(check(langfuse.address), "bad Basic *** ***")


@pytest.mark.parametrize(
    ("kind", "variables", "headers"),
    [
        ("phoenix", {"PHOENIX_API_KEY": " key\n"}, {"Authorization": "Bearer key"}),
        ("phoenix", {"PHOENIX_CLIENT_HEADERS": "api_key=key"}, {"api_key": "key", "Authorization": None}),
        ("mlflow", {"MLFLOW_TRACKING_TOKEN": "key"}, {"Authorization": "Bearer key"}),
        ("mlflow", {"MLFLOW_TRACKING_USERNAME": "u", "MLFLOW_TRACKING_PASSWORD": "p"}, {"Authorization": "Basic dTpw"}),
        ("jaeger", {"PHOENIX_API_KEY": "key"}, {"Authorization": None}),
        (
            "langfuse",
            {"OTEL_FANOUT_SOURCE_HEADERS": "Authorization=Basic%20dTpw==, X-Scope-OrgID = team a,"},
            {"Authorization": "Basic dTpw==", "X-Scope-OrgID": "team a"},
        ),
    ],
)
def test_credentials_come_from_the_backends_own_variables(check, monkeypatch, tmp_path, kind, variables, headers):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login other password other")
    for name, value in (variables | {"NETRC": str(tmp_path / "netrc")}).items():
        monkeypatch.setenv(name, value)
    with StandIn() as server:
        check(f"{kind}+{server.url}/name")
    assert {name: server.requests[0].headers[name] for name in headers} == headers


@pytest.mark.parametrize("value", ["Authorization: Bearer hunter2", "a=hunter2%0d%0aHost: b", "a=hunter2\u2019"])
def test_malformed_headers_are_refused_and_not_shown(tempo, check, monkeypatch, value):
    monkeypatch.setenv("OTEL_FANOUT_SOURCE_HEADERS", value)
    found = check(tempo.address)
    assert (found.code, tempo.requests) == (2, [])
    assert "OTEL_FANOUT_SOURCE_HEADERS" in found.errors
    assert "hunter2" not in found.errors


def test_a_redirect_is_followed_only_on_the_same_server(tempo, check):
    expected = add_runs(tempo, [Run()])

    def move_to(server):
        def redirect(request, handler):
            if request.path.startswith("/old/"):
                return Reply(307, {}, {"Location": server + handler.path.removeprefix("/old")})
            return None

        tempo.interfere = redirect
        return check(f"tempo+{tempo.url}/old/shop")

    assert move_to("").reasons == expected
    with StandIn() as other:
        refused(move_to(other.url), f"redirects to another server, {other.url};")
    assert other.requests == []
