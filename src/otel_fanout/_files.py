"""Manifests and contracts from files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from ._model import limits
from ._model.manifest import FrozenManifest
from ._model.schema import Contract, ManifestError, check_size, parse_json, read_contract, refuse
from ._model.spelling import read_number
from ._model.text import clip, printable
from ._runs.catalog import Catalog

T = TypeVar("T")
_LOCATED_BYTES = 200_000
"""In a larger file, finding the line of a key would take seconds."""
IGNORE_VARIABLE = "OTEL_FANOUT_IGNORE"
StrPath = str | os.PathLike[str]


class Manifest(FrozenManifest):
    """What a fan-out owes. Immutable; the keyword arguments are the keys of a manifest file."""

    @classmethod
    def load(cls, path: StrPath) -> Manifest:
        """Read a YAML or JSON file. Raises `ManifestError`, which names the file, the key and the remedy."""
        return _read(Path(path), cls.from_data)

    @classmethod
    def auto(cls, ignore: Iterable[str] = ()) -> Manifest:
        """Return the manifest that owes every call that a model asks for, every tool's span and every sub-agent.

        Args:
            ignore: Tools and agents that are exempt, as are those in `OTEL_FANOUT_IGNORE`. A name may hold `*`.
        """
        names = [ignore] if isinstance(ignore, str) else [*ignore]
        return super().auto([*names, *_names_in(os.environ.get(IGNORE_VARIABLE, ""))])


def _names_in(text: str) -> list[str]:
    return [name for each in text.split(",") if (name := each.strip())]


Sources = StrPath | Manifest | Iterable[StrPath | Manifest]


def load_contract(path: StrPath) -> Contract:
    return _read(Path(path), read_contract)


def load_either(path: StrPath) -> Manifest | Contract:
    return _read(
        Path(path),
        lambda data: read_contract(data) if isinstance(data, dict) and "groups" in data else Manifest.from_data(data),
    )


def load_catalog(sources: Sources | None, auto: bool = False, ignore: Iterable[str] | None = None) -> Catalog:
    """From a file, a folder, a `Manifest`, or several of these. `auto` adds `Manifest.auto(ignore)`."""
    if isinstance(sources, str | os.PathLike | Manifest):
        sources = [sources]
    places = [
        each
        for source in sources or ()
        for each in ([source] if isinstance(source, Manifest) else manifest_files(Path(source)))
    ]
    if auto:
        places.append(Manifest.auto(_names_in(",".join(ignore or ()))))
    elif ignore:
        raise ManifestError("--ignore needs --auto; in a manifest, write `requested_calls: {ignore: [NAME]}`")
    return catalog_of((each, each if isinstance(each, Manifest) else Manifest.load(each)) for each in places)


def catalog_of(manifests: Iterable[tuple[object, Manifest]]) -> Catalog:
    """Each manifest comes with where it is from."""
    found: dict[str, tuple[object, Manifest]] = {}
    for place, manifest in manifests:
        first, known = found.setdefault(manifest.label, (place, manifest))
        if known != manifest:
            problem = f"{manifest.label} is also in {first}; change one's name or version"
            raise ManifestError(printable(f"{place}: name: {problem}"))
    return Catalog(manifest for _, manifest in found.values())


def manifest_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in visible_files(path)
        if file.suffix.lower() in (".yaml", ".yml", ".json") and not file.name.endswith("schema.json")
    ]
    if not files:
        raise ManifestError(printable(f"{path}: the folder holds no .yaml, .yml or .json file; add a manifest"))
    return files


def visible_files(folder: Path) -> Iterator[Path]:
    """The files at any depth, in order, but for hidden ones such as an editor's or Kubernetes' `..data`."""
    visited = set()
    for root, folders, names in os.walk(folder, followlinks=True):
        if (place := os.path.realpath(root)) in visited:
            folders.clear()
            continue
        visited.add(place)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(root, name) for name in sorted(names) if not name.startswith("."))


def _read(path: Path, build: Callable[[object], T]) -> T:
    try:
        with path.open("rb") as file:
            content = file.read(limits.MANIFEST_BYTES + 1)
        check_size(len(content))
        data = parse_json(content) if path.suffix.lower() == ".json" else _parse_yaml(content)
        try:
            return build(data)
        except ManifestError as error:
            line = _line_of(error.key, content)
            refuse("", f"{error} (line {line})" if line else str(error))
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); correct the path"
    except ManifestError as error:
        problem = str(error)
    raise ManifestError(printable(f"{path}: {problem}"))


def _line_of(key: str, content: bytes) -> int | None:
    """The line of a key such as `required[1].items.from`, or of the nearest key above it that the file has."""
    if not key or len(content) > _LOCATED_BYTES:
        return None
    from ruamel.yaml import YAML, MappingNode, SequenceNode
    from ruamel.yaml.error import YAMLError

    try:
        node, line = YAML(typ="safe", pure=True).compose(content.expandtabs(1)), None
    except YAMLError:  # JSON is read as YAML here, which a few JSON files are not
        return None
    for step in re.findall(r"\w+", key):
        children = {str(place): (it, it) for place, it in enumerate(node.value)} if type(node) is SequenceNode else {}
        children |= {str(name.value): (name, it) for name, it in node.value} if type(node) is MappingNode else {}
        if step not in children:
            break
        name, node = children[step]
        line = name.start_mark.line + 1
    return line


def _parse_yaml(content: bytes) -> object:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    _refuse_long_lists(content)
    yaml = YAML(typ="safe", pure=True)
    try:
        node = yaml.compose(content)
        if node is None:
            refuse("", "the file is empty; write its keys")
        _check_expansion(node)
        # A date is a name like any other, and a number may be one.
        yaml.constructor.yaml_constructors = {
            **yaml.constructor.yaml_constructors,
            "tag:yaml.org,2002:timestamp": lambda constructor, scalar: scalar.value,
            "tag:yaml.org,2002:int": lambda it, scalar: read_number(scalar.value, it.construct_yaml_int(scalar)),
            "tag:yaml.org,2002:float": lambda it, scalar: read_number(scalar.value, it.construct_yaml_float(scalar)),
        }
        return yaml.constructor.construct_document(node)
    except MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = clip(", ".join(filter(None, (error.context, error.problem))), 200)
        refuse(place, f"not valid YAML ({cause}); {_remedy(cause, content)}")
    except RecursionError:
        refuse("", f"nested deeper than the limit of {limits.NESTING} levels; flatten it")
    except ManifestError:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        refuse("", f"not valid YAML ({clip(' '.join(str(error).split()), 200)}); correct it, and save it as UTF-8")


def _remedy(cause: str, content: bytes) -> str:
    remedies = {
        "keep one of them": "duplicate" in cause,
        "indent with spaces, not tabs": r"'\t'" in cause,
        "remove the ``` lines around it": b"```" in content,
        "replace its no-break spaces with plain ones": "\xa0".encode() in content,
        "put a name that begins with * in quotes": "alias" in cause,
    }
    return next((remedy for remedy, applies in remedies.items() if applies), "correct it")


def _refuse_long_lists(content: bytes) -> None:
    """No valid list is longer than the limit on branches, and parsing a much longer one takes half a minute."""
    for section in re.split(rb"\n(?=\w+:)", content):
        first = re.search(rb"\n *- ", section)
        plain_flow = re.match(rb"\w+: *\[[^]{#'\"]*]", section)
        items = plain_flow[0].count(b",") if plain_flow else section.count(first[0]) if first else 0
        if items > limits.BRANCHES:
            refuse("", f"a list is longer than the limit of {limits.BRANCHES:,} branches; split the run")


def _check_expansion(root: Any) -> None:
    """Refuse aliases that multiply a small file, before anything is built from it."""
    sizes: dict[int, int] = {}

    def size(node: Any, depth: int) -> int:
        if depth > limits.NESTING:
            raise RecursionError
        if id(node) not in sizes:
            below = node.value if isinstance(node.value, list) else ()
            nodes = [each for item in below for each in (item if isinstance(item, tuple) else (item,))]
            sizes[id(node)] = 1 + sum(size(each, depth + 1) for each in nodes)
        return sizes[id(node)]

    if size(root, 0) - len(sizes) > limits.ALIAS_VALUES:
        refuse("", f"its aliases expand to more than the limit of {limits.ALIAS_VALUES:,} values; write it out")
