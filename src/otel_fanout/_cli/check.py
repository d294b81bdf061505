"""The commands that read files: check, init, validate and schema."""

import gc
import json
import sys
from argparse import Namespace
from pathlib import Path

from .._checking.judging import check_arguments
from .._files import Manifest, catalog_of, load_catalog, load_contract, load_either, manifest_files
from .._model.schema import ManifestError, json_schema
from .._model.text import plural, printable
from .._reports.baseline import compare
from .._reports.formats import write
from .._reports.report import Report, invalid_input
from .._reports.terminal import Progress, progress, tell
from .._sources.backends.address import is_address
from .._sources.inputs import load
from .._sources.traces import TraceError
from .main import OUT_OF_MEMORY
from .sources import Sources

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 2}


def check(arguments: Namespace) -> int:
    # Nearly all that is made from files lives to the end, so looking for garbage is wasted time. A backend's HTTP
    # client does make garbage that only the collector can free.
    collecting = gc.isenabled()
    if not any(map(is_address, [*arguments.traces, *(arguments.baseline or ())])):
        gc.disable()
    try:
        if arguments.format == "html":
            from .._reports.html import templates

            templates()  # fails at once if the extra is missing
        with progress() as doing:
            report, sources = _checked(arguments, doing)
        is_invalid = report.problem is not None and report.problem.code == "invalid_input"
        if is_invalid:
            tell(report.totals())
        # Neither depends on the other: the report's reader may go, as after `| head`, and a backend may refuse.
        is_stored = sources is None or sources.write_back(report.runs)
        if arguments.format != "text" or not is_invalid:
            write(report, arguments.format, arguments.all)
        return EXIT_CODES[report.status] if is_stored else 2
    finally:
        if collecting:
            gc.freeze()
            gc.enable()


def _checked(arguments: Namespace, doing: Progress) -> tuple[Report, Sources | None]:
    try:
        sources = Sources(arguments, doing)
        catalog = load_catalog(arguments.manifest, arguments.auto, arguments.ignore)
        if len(contracts := arguments.contract or []) > 1:
            raise ManifestError("--contract was given more than once; put the groups in one file")
        contract = load_contract(contracts[0]) if contracts else None
        report = check_arguments(sources.traces, catalog, contract, doing)
        if arguments.baseline:
            earlier = check_arguments(sources.baseline, catalog, None, doing).runs
            report.baseline = compare(earlier, report.runs)
        sources.add_to(report)
        return report, sources
    except (ManifestError, TraceError) as error:
        return invalid_input(error), None
    except MemoryError:
        return invalid_input(TraceError(OUT_OF_MEMORY)), None


def init(arguments: Namespace) -> int:
    from .._drafting.draft import draft

    with progress() as doing:
        sources = Sources(arguments, doing)
        traces = load(sources.traces, doing)
        tell(*sources.notes())
        drafted = draft(traces, arguments.name, doing)
    tell(*drafted.warnings)
    text = drafted.text.encode()
    if arguments.output is None:
        sys.stdout.buffer.write(text)
        return 0
    output = Path(arguments.output)
    if output.exists():
        raise FileExistsError(f"{output} exists already; remove it or choose another name")
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("xb") as file:
        file.write(text)
    print(f"wrote {printable(str(output))}")
    return 0


def validate(arguments: Namespace) -> int:
    problems, manifests = [], []
    for path in arguments.paths:
        for file in manifest_files(Path(path)):
            try:
                found = load_either(file)
            except ManifestError as error:
                problems.append(error)
                continue
            if isinstance(found, Manifest):
                manifests.append((file, found))
                print(printable(f"{file}: {found.label} is valid, with {plural(len(found.terms), 'branch')}"))
            else:
                print(printable(f"{file}: the contract is valid, with {plural(len(found.groups), 'group')}"))
    tell(*problems)
    catalog_of(manifests)  # refuses two of one name and version
    return 2 if problems else 0


def schema(arguments: Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
