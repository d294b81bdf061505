"""Reads the pages under docs/, so that tests can hold them to the product."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def snippets(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def table(name, heading):
    """The cells of the first table under a heading, without its head. A cell that is all code loses its backticks."""
    rows = re.search(r"(^\|.*\n)+", page(name).split(f"# {heading}\n")[1], re.MULTILINE)[0].splitlines()[2:]
    return [[re.sub(r"^`([^`]*)`$", r"\1", cell.strip()) for cell in row.split("|")[1:-1]] for row in rows]
