import ast
import subprocess
import sys
from pathlib import Path

import pytest

import otel_fanout

SOURCE = Path(otel_fanout.__file__).parent


def imports_of(package):
    found = set()
    for file in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if getattr(node, "module", None) else [alias.name for alias in node.names]
                found |= {name.partition(".")[0] for name in names}
    return found


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        (
            "_core",
            {"_live", "_ledger", "_replay", "_cli", "_files", "opentelemetry", "time", "threading", "os", "logging"},
        ),
        ("_live", {"_replay", "_cli"}),
        ("_replay", {"_live", "_ledger", "_cli"}),
        ("_ledger", {"_live", "_replay", "_cli"}),
    ],
)
def test_arrows_point_inward(package, forbidden):
    assert not imports_of(package) & forbidden


@pytest.mark.parametrize(
    ("program", "unused"),
    [
        (
            "from otel_fanout import *; FanoutProcessor()",
            ["ruamel.yaml", "sqlite3", "psycopg", "rich", "argparse", "google.protobuf", "pytest"],
        ),
        ("import otel_fanout._cli.traces, otel_fanout._cli.main", ["opentelemetry", "ruamel.yaml", "sqlite3", "rich"]),
    ],
)
def test_nothing_is_loaded_that_is_not_in_use(program, unused):
    loaded = subprocess.check_output(
        [sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True
    ).split()
    assert not set(loaded) & set(unused)


def test_type_checkers_and_programs_see_the_same_names():
    declared = [
        node.names[0].name
        for node in ast.walk(ast.parse((SOURCE / "__init__.py").read_text()))
        if isinstance(node, ast.ImportFrom) and node.level
    ]
    assert sorted(declared) == sorted(otel_fanout.__all__)
    assert all(getattr(otel_fanout, name).__doc__ for name in declared)
