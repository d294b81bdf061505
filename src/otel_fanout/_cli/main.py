"""`otel-fanout`: the arguments, and errors as one line. Each command loads only what it needs."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .._extras import MissingExtraError
from .._ledger.base import ENVIRONMENT_VARIABLE, LedgerError
from .._model.schema import ManifestError
from .._model.text import printable
from .._model.verdict import State
from .._reports.terminal import tell
from .._sources.traces import TraceError

OUT_OF_MEMORY = "the input does not fit in memory; give it in parts"
_TRACE_HELP = "a file, a folder, - for standard input, or a backend such as phoenix+http://localhost:6006/my-project"


def _add_manifests(command: argparse.ArgumentParser) -> None:
    command.add_argument("-m", "--manifest", action="append", metavar="PATH", help="a file or folder; may be repeated")
    command.add_argument("--auto", action="store_true", help="need no manifest: check every tool call and sub-agent")
    command.add_argument(
        "--ignore", action="append", metavar="NAME", help="under --auto, a tool or agent that may fail; may be repeated"
    )


def _add_window(command: argparse.ArgumentParser) -> None:
    since = "read a backend's traces that started since then, such as 24h or 2027-01-03; default: 1h"
    command.add_argument("--since", metavar="WHEN", help=since)
    command.add_argument("--until", metavar="WHEN", help="and that started before then; default: now")


def _add_backend_outputs(command: argparse.ArgumentParser) -> None:
    command.add_argument("--write-back", action="store_true", help="store each verdict in the backend of its trace")
    command.add_argument("--trace-url", metavar="URL", help="link each run to this, with {trace_id} filled in")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="otel-fanout", description="Did every branch of a fan-out finish, with proof? Did they run in parallel?"
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, module: str, help: str, epilog: str | None = None) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help[0].upper() + help[1:] + ".", epilog=epilog)
        added.set_defaults(module=module)
        if module == "stored":
            added.add_argument("--ledger", metavar="URL", help=f"default: {ENVIRONMENT_VARIABLE}")
        return added

    exits = "Exit status: 0 pass, 1 fail, 2 invalid input, nothing to check, or something unfinished."
    check = command("check", "check", "judge the runs in trace files", exits)
    init = command("init", "check", "draft a manifest from the traces of good runs")
    explain = command("explain", "explain", "show one run as the judge saw it, with its arguments and results")
    for each in (check, init, explain):
        each.add_argument("traces", nargs="+", metavar="TRACE", help=_TRACE_HELP)
        _add_window(each)
    for each in (check, explain):
        _add_manifests(each)
    explain.add_argument("--trace-id", metavar="ID", help="the id or its start; default: the trace of the worst run")
    explain.add_argument("--all", action="store_true", help="cut neither long content nor long lists")
    check.add_argument(
        "--baseline", action="append", metavar="TRACE", help="also say what got worse since these; may be repeated"
    )
    check.add_argument(
        "--contract", action="append", metavar="FILE", help="overlap limits for spans that name their group"
    )
    check.add_argument("--baseline-since", metavar="WHEN", help="the window of a baseline that is a backend")
    check.add_argument("--baseline-until", metavar="WHEN", help="likewise; default: now")
    _add_backend_outputs(check)
    init.add_argument("--name", help="default: from the parent span")
    init.add_argument("-o", "--output", metavar="FILE", help="a new file; default: standard output")
    command("validate", "check", "check manifests and contracts").add_argument("paths", nargs="+", metavar="PATH")
    command("schema", "check", "print the JSON Schema of a manifest")
    command("demo", "demo", "run fan-outs that show each state", "Set OTEL_EXPORTER_OTLP_ENDPOINT to export them too.")

    exports = "It exports verdicts if OTEL_EXPORTER_OTLP_ENDPOINT is set. OTEL_FANOUT_TOKEN sets a bearer token."
    serve = command("serve", "serve", "receive spans over OTLP, from any language, and judge their runs", exports)
    _add_manifests(serve)
    for option, metavar, default, help in (
        ("--listen", "HOST:PORT", "127.0.0.1:4318", "for OTLP over HTTP, and the page"),
        ("--settle", "DURATION", "10s", "judge a run once its spans have been quiet this long"),
        ("--give-up", "DURATION", "10m", "stop waiting for a parent, or for late spans, after this long"),
        ("--keep", "DURATION", "30d", "delete a verdict after this long"),
    ):
        serve.add_argument(option, metavar=metavar, default=default, help=f"{help}; default: {default}")
    serve.add_argument("--grpc", metavar="HOST:PORT", help="also take OTLP over gRPC")
    serve.add_argument(
        "--ledger", metavar="URL", help=f"or `memory`; default: {ENVIRONMENT_VARIABLE}, else sqlite:///otel-fanout.db"
    )
    serve.add_argument("--from", dest="source", action="append", metavar="BACKEND", help="also poll this for traces")
    serve.add_argument("--since", metavar="WHEN", help="where polling begins on a new ledger; default: 1h")
    _add_backend_outputs(serve)
    serve.add_argument("--notify", action="append", metavar="URL", help="tell of failed runs, at an Apprise URL")
    serve.add_argument("--public-url", metavar="URL", help="the page's address, for links; default: from --listen")

    runs = command("runs", "stored", "list the runs in a ledger, latest first")
    runs.add_argument("--state", action="append", choices=[state.value for state in State], help="may be repeated")
    runs.add_argument("--manifest", metavar="NAME", help="a name, or name@version")
    runs.add_argument("--limit", type=int, default=50, help="default: 50")
    runs.add_argument("--format", choices=["text", "json"], default="text")
    show = command("show", "stored", "report one run of a ledger, with its attempts and revisions", exits)
    show.add_argument("run_id", metavar="RUN", help="a run id, a trace id, or TRACE_ID/SPAN_ID")
    for each in (check, show):
        each.add_argument("--format", choices=["text", "json", "junit", "markdown", "html"], default="text")
        each.add_argument("--all", action="store_true", help="show every run, branch and finding in the text report")
    prune = command("prune", "stored", "delete old runs that are final or past their deadline")
    prune.add_argument("--older-than", required=True, metavar="DURATION", help="such as 30d")
    prune.add_argument("--dry-run", action="store_true", help="only count them")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.version:
        print("otel-fanout", import_module("importlib.metadata").version("otel-fanout"))
        return 0
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code: int = getattr(import_module(f"{__package__}.{arguments.module}"), arguments.command)(arguments)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ManifestError, TraceError, LedgerError, MissingExtraError, OSError) as error:
        tell(printable(str(error)))
    except MemoryError:
        tell(OUT_OF_MEMORY)
    except KeyboardInterrupt:
        return 130
    return 2
