"""Arrows point one way, and a program loads only what it uses."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import otel_fanout

SOURCE = Path(otel_fanout.__file__).parent
FILES = {".".join(file.relative_to(SOURCE.parent).with_suffix("").parts): file for file in SOURCE.rglob("*.py")}
PURE = {
    "_live",
    "_emit",
    "_ledger",
    "_reports",
    "_cli",
    "_receiver",
    "integrations",
    "opentelemetry",
    "time",
    "threading",
    "os",
}


def imports_of(module):
    """Also those inside a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            for alias in node.names:
                yield next((it for it in (f"{base}.{alias.name}", f"{base}.__init__") if it in FILES), base)


def test_no_import_closes_a_circle():
    graph = {module: set(imports_of(module)) & FILES.keys() for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("_model", PURE | {"_dialects", "_judge", "_runs", "_sources"}),
        ("_dialects", PURE | {"_judge", "_runs", "_sources"}),
        ("_judge", PURE | {"_dialects", "_runs", "_sources"}),
        ("_runs", PURE),
        ("_ledger", {"_live", "_sources", "_reports", "_cli"}),
        ("_emit", {"_live", "_cli", "_receiver", "integrations"}),
        ("_live", {"_sources", "_reports", "_cli", "_receiver"}),
        ("_reports", {"_live", "_ledger", "_cli", "_receiver"}),
    ],
)
def test_arrows_point_inward(package, forbidden):
    modules = [module for module in FILES if module.startswith(f"otel_fanout.{package}.")]
    # The semantic conventions are only names.
    names = {name for module in modules for name in imports_of(module) if not name.startswith("opentelemetry.semconv.")}
    used = {name.removeprefix("otel_fanout.").partition(".")[0] for name in names}
    assert not used & forbidden


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("state", set()),
        ("tracking", {"state"}),
        ("api", {"state", "tracking"}),
        ("workers", {"state"}),
        ("setup", {"state", "tracking", "api", "workers"}),
    ],
)
def test_the_processors_folders_import_in_one_direction(folder, allowed):
    folders = {each.name for each in (SOURCE / "_live").iterdir() if (each / "__init__.py").exists()}
    modules = [module for module in FILES if module.startswith(f"otel_fanout._live.{folder}.")]
    names = [name.removeprefix("otel_fanout._live.") for module in modules for name in imports_of(module)]
    assert modules
    assert {name.partition(".")[0] for name in names} & folders <= {folder, *allowed}


def test_only_one_file_touches_the_sdks_private_parts():
    def private_names(file):
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        return {node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_[a-zA-Z]", node.attr)}

    # The other names are so common that our own classes use them too.
    private = private_names(SOURCE / "_sdk.py") - {"_attributes", "_context", "_limits", "_events", "_parent"}
    assert {"_dict", "_span_processor", "_active_span_processor"} <= private
    assert [module for module, file in FILES.items() if private & private_names(file)] == ["otel_fanout._sdk"]


@pytest.mark.parametrize(
    ("program", "unused"),
    [
        (
            "from otel_fanout import *; FanoutProcessor()",
            ["ruamel.yaml", "sqlite3", "psycopg", "rich", "argparse", "google.protobuf", "pytest", "aiohttp"],
        ),
        (
            "import otel_fanout._cli.check, otel_fanout._cli.main",
            ["opentelemetry.sdk", "ruamel.yaml", "sqlite3", "rich", "jinja2", "aiohttp", "tempfile", "xml"],
        ),
    ],
)
def test_nothing_is_loaded_that_is_not_in_use(program, unused):
    loaded = subprocess.check_output([sys.executable, "-c", f"{program}; import sys; print(*sys.modules)"], text=True)
    assert not set(loaded.split()) & set(unused)


def test_type_checkers_and_programs_see_the_same_names():
    tree = ast.parse((SOURCE / "__init__.py").read_text())
    declared = [node.names[0].name for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]
    assert sorted(declared) == sorted(otel_fanout.__all__)
    assert all(getattr(otel_fanout, name).__doc__ for name in declared)
