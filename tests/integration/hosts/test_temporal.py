import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("ledger", ["memory", "sqlite"])
def test_a_workflow_replays(url):
    """A workflow's loop makes each `call_later` part of its history, and has no threads to run anything on."""
    command = [sys.executable, "-c", "import workflows; workflows.main()"]
    environment = os.environ | {"OTEL_FANOUT_LEDGER": url}
    done = subprocess.run(
        command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True, timeout=60
    )
    assert done.stdout.splitlines() == ["Selected replayed", "Declared replayed"], done.stderr
    assert "otel-fanout failed" not in done.stderr
