"""`otel-fanout serve`: its options, and what it says when it starts."""

import asyncio
import gc
import os
from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from .._emit.exporters import endpoint_of, place_of, requested
from .._extras import require
from .._files import load_catalog
from .._ledger.opening import DEFAULT_LEDGER, ledger_url
from .._model.text import parse_duration, printable, quote, spell_duration
from .._receiver.access import TOKEN_VARIABLE, Address, SetupError, leads_to, require_token
from .._receiver.settings import Settings
from .._runs.catalog import Catalog

_LONGEST = parse_duration("10000d")
"""Anything longer means for ever, and would overflow the ledger's columns."""


def serve(arguments: Namespace) -> int:
    for module in ("aiohttp", "google.rpc", "opentelemetry.proto", "jinja2"):
        require(module, "the receiver", "serve")
    if arguments.grpc:
        require("grpc", "--grpc", "grpc")
    from .._receiver.service import Receiver
    from .serve_backends import BackendOptions

    http = Address.parse("--listen", arguments.listen)
    grpc = Address.parse("--grpc", arguments.grpc) if arguments.grpc else None
    addresses = [http, grpc] if grpc else [http]
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    require_token(addresses, token)
    settings = _settings(arguments)
    exporters = list(requested())
    _refuse_own_endpoint(exporters, addresses)
    catalog = load_catalog(arguments.manifest, arguments.auto, arguments.ignore)
    backends = BackendOptions(arguments)
    exporters = [(signal, name) for signal, name in exporters if backends.allows_export(signal)]
    ledger = ledger_url(arguments.ledger) or DEFAULT_LEDGER
    receiver = Receiver(ledger, catalog, settings, exporters, backends.destinations(), backends.trace_url)

    # Spans make no cycles, so frequent collections would only cost time.
    gc.freeze()
    gc.set_threshold(50_000)
    greet = partial(
        _greet,
        catalog=catalog,
        exporters=exporters,
        settings=settings,
        ledger=receiver.ledger_label,
        has_token=token is not None,
        more=list(backends.greeting()),
    )

    def ready(http: Address, grpc: Address | None) -> None:
        backends.start(receiver, settings, http)
        greet(http, grpc)

    asyncio.run(receiver.run(http, grpc, token, ready))
    return 0


def _settings(arguments: Namespace) -> Settings:
    settle, give_up = _duration("--settle", arguments.settle), _duration("--give-up", arguments.give_up)
    return Settings(settle, max(give_up, settle), _duration("--keep", arguments.keep))


def _duration(option: str, text: str) -> int:
    try:
        return min(parse_duration(text), _LONGEST)
    except ValueError as error:
        raise SetupError(f"{option}: {error}") from None


def _refuse_own_endpoint(exporters: list[tuple[str, str]], addresses: list[Address]) -> None:
    for signal, name in exporters:
        if (endpoint := endpoint_of(signal, name)) and any(leads_to(endpoint, address) for address in addresses):
            raise SetupError(
                f"the receiver would export {signal} to itself, at {place_of(signal, name)}; point "
                "OTEL_EXPORTER_OTLP_ENDPOINT at your backend or unset it, or choose another port with --listen"
            )


def _greet(
    http: Address,
    grpc: Address | None,
    catalog: Catalog,
    exporters: list[tuple[str, str]],
    settings: Settings,
    ledger: str,
    has_token: bool,
    more: list[str],
) -> None:
    lines = [f"Send spans to  http://{http}/v1/traces" + (f", or by gRPC to {grpc}" if grpc else "")]
    if has_token:
        lines.append(f"               with OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20${TOKEN_VARIABLE}")
    lines.append(
        f"See runs at    http://{http}/ once their spans have been quiet for {spell_duration(settings.settle)}"
    )
    lines.append(f"They are kept  in {ledger} for {spell_duration(settings.keep)}")
    if places := dict.fromkeys(place_of(signal, name) for signal, name in exporters):
        lines.append(f"Verdicts go to {', '.join(places)}")
    elif not more:
        lines.append("Nothing is exported. To get verdicts in your backend, set OTEL_EXPORTER_OTLP_ENDPOINT.")
    print(*lines, *more, *_what_is_judged(catalog), sep="\n", flush=True)


def _what_is_judged(catalog: Catalog) -> Iterator[str]:
    if not catalog.manifests:
        yield "Only spans with a manifest in fanout.manifest start a run. For others, add --auto or --manifest."
    if catalog.single:
        yield printable(
            f"{quote(catalog.single.name)} has no `parent`, so it applies to each trace with one of its branches."
        )
        return
    for name in dict.fromkeys(it.name for it in catalog.manifests if it.parent is None and it is not catalog.auto):
        yield printable(f"{quote(name)} has no `parent`, so only spans that name it in fanout.manifest start its runs.")
