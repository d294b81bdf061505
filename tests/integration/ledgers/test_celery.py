import os
import subprocess
import sys

import pytest

from tests.integration.ledgers.servers import redis
from tests.ledger.processes import ROOT

TASKS = "tests.integration.ledgers.tasks"


@pytest.fixture(scope="module", params=["child spans", "span links"])
def python(postgres, tmp_path_factory, request):
    """Runs Python beside a prefork worker."""
    with redis() as broker:
        environment = os.environ | {
            "OTEL_FANOUT_LEDGER": postgres.new_database(),
            "CELERY_BROKER_URL": broker,
            "CELERY_RESULT_BACKEND": broker,
            "SPAN_LINKS": "yes" if request.param == "span links" else "",
            "MARKERS": str(tmp_path_factory.mktemp("markers")),
        }
        command = [
            sys.executable,
            "-m",
            "celery",
            "--quiet",
            "--app",
            TASKS,
            "worker",
            "--concurrency=3",
            "--without-mingle",
        ]
        with subprocess.Popen(command, cwd=ROOT, env=environment) as worker:
            try:
                yield lambda *arguments: subprocess.check_output(
                    [sys.executable, *arguments], cwd=ROOT, env=environment, text=True
                )
            finally:
                worker.terminate()


@pytest.mark.parametrize(("kind", "count"), [("healthy", 100), ("celery-spans", 100), ("redelivered", 1)])
def test_healthy_chords_are_all_complete(python, kind, count):
    assert python("-m", TASKS, kind, str(count)).split() == ["complete"] * count


def test_a_check_that_fails_in_a_worker_fails_the_run(python):
    assert python("-m", TASKS, "rejected", "3").split() == ["unverified"] * 3


def test_the_example_shows_a_chord_that_left_a_region_out(python):
    printed = python("examples/celery_chord.py")
    assert printed.startswith("complete (covered): crawl@1")
    assert "false_complete (required_missing)" in printed
    assert "'asia' never started" in printed
