"""gevent and eventlet may patch a process before the import, after it, or after our threads have started."""

import http.client
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.ledger.processes import carrier
from tests.support import finish, manifest

HERE = Path(__file__).parent
LIVES = [
    "patch load start serve overdue fork serve overdue",
    "load patch start overdue_on_a_real_thread serve overdue",
    "load start request patch_in_a_run serve overdue",
    "load start request fork patch serve overdue",
]
LIVES_WITH_A_LEDGER = [
    "be_forked patch load start stuck_ledger fork serve overdue",
    "load start request patch idle stuck_ledger overdue fork serve",
]


def live(library, url, steps, **environment):
    command = [sys.executable, "-W", "ignore", HERE / "patched.py", library, url, *steps.split()]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stderr
    assert "otel_fanout" not in done.stderr
    assert "unavailable" not in done.stderr


@pytest.mark.parametrize("steps", LIVES)
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_requests_are_served_and_deadlines_reported(library, steps):
    live(library, "memory", steps)


@pytest.mark.parametrize("steps", LIVES_WITH_A_LEDGER)
@pytest.mark.parametrize("ledger", ["sqlite", "postgresql"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_a_request_that_waits_for_the_ledger_lets_the_others_run(library, url, steps):
    live(library, url, steps)


@pytest.mark.parametrize("ledger", ["sqlite"])
@pytest.mark.parametrize("before", ["", "work_for_another idle"])
@pytest.mark.parametrize("library", ["gevent", "eventlet"])
def test_a_process_that_only_serves_the_runs_of_others(make_app, library, before, url):
    app = make_app(ledger=url)
    with app.fan_out(manifest("a")):
        finish("a")
        live(library, url, f"load start {before} patch work_for_another idle serve", HEADERS=json.dumps(carrier()))
    assert app.last == ("unverified", "check_failed")


@pytest.mark.parametrize(
    ("launch", "ledger"),
    [
        ("gunicorn", "sqlite"),
        ("gunicorn --preload", "memory"),
        ("gunicorn --preload", "postgresql"),
        ("opentelemetry-instrument gunicorn", "memory"),
        ("opentelemetry-instrument gunicorn --preload", "sqlite"),
    ],
)
def test_gunicorns_gevent_worker(launch, url, tmp_path):
    (tmp_path / "other.yaml").write_text("{name: other, deadline: 1m, parent: {span: other}, required: [a]}")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "OTEL_FANOUT_LEDGER": url,
        "OTEL_FANOUT_MANIFESTS": str(tmp_path / "other.yaml"),
        **{f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")},
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def get(path):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=30)
            connection.request("GET", path, headers={"Connection": "close"})
            return connection.getresponse().read().decode()

        command = [*launch.split(), "-k", "gevent", "--graceful-timeout=2", f"--bind=fd://{listener.fileno()}"]
        with subprocess.Popen(
            [*command, "site_app"], cwd=HERE, env=environment, pass_fds=[listener.fileno()]
        ) as server:
            try:
                with ThreadPoolExecutor(10) as pool:
                    assert list(pool.map(get, ["/"] * 30)) == ["covered"] * 30
                assert get("/late") == "deadline_expired"
            finally:
                server.terminate()
