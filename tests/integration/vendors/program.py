"""An application under one vendor: `program.py VENDOR ORDER SINK`. It prints what its gates and `on_verdict` said."""

import asyncio
import json
import logging
import sys
from types import SimpleNamespace

from opentelemetry import trace

import otel_fanout
from otel_fanout import Manifest, allows, attest, branch, current_verdict, fan_out


def flush_global():
    trace.get_tracer_provider().force_flush()


def by_name(decorator):
    return lambda function: decorator(function.__name__)(function)


def warm_up():
    """MLflow makes its provider for the first span."""


def phoenix(sink):
    from phoenix.otel import register

    tracer = register(endpoint=f"{sink}/v1/traces", verbose=False).get_tracer("app")
    return SimpleNamespace(tool=tracer.tool, agent=tracer.agent, flush=flush_global)


def langfuse(sink):
    from langfuse import Langfuse, observe

    client = Langfuse(public_key="pk", secret_key="sk", base_url=sink)
    return SimpleNamespace(tool=observe(as_type="tool"), agent=observe(as_type="agent"), flush=client.flush)


def mlflow(sink):
    import mlflow

    mlflow.set_tracking_uri(sink)
    mlflow.set_experiment(experiment_id="1")
    return SimpleNamespace(
        tool=mlflow.trace(span_type="TOOL"),
        agent=mlflow.trace(span_type="AGENT"),
        flush=mlflow.flush_trace_async_logging,
        again=mlflow.tracing.reset,
    )


def logfire(sink):
    import logfire
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    def configure():
        exporting = SimpleSpanProcessor(OTLPSpanExporter(f"{sink}/v1/traces"))
        logfire.configure(send_to_logfire=False, console=False, additional_span_processors=[exporting])

    configure()
    named = by_name(logfire.instrument)
    return SimpleNamespace(tool=named, agent=named, flush=logfire.force_flush, again=configure)


def traceloop(sink):
    from traceloop.sdk import Traceloop
    from traceloop.sdk.decorators import agent, tool
    from traceloop.sdk.instruments import Instruments

    Traceloop.init("app", api_endpoint=sink, telemetry_enabled=False, block_instruments=set(Instruments))
    return SimpleNamespace(tool=by_name(tool), agent=by_name(agent), flush=flush_global)


def sentry(sink):
    import sentry_sdk
    from sentry_sdk.integrations.otlp import OTLPIntegration

    sentry_sdk.init(sink.replace("//", "//key@") + "/1", default_integrations=False, integrations=[OTLPIntegration()])
    named = by_name(trace.get_tracer("app").start_as_current_span)
    return SimpleNamespace(tool=named, agent=named, flush=flush_global)


def manifests(vendor):
    """Logfire and Sentry have no spans of their own for tools and agents, so those are selected by name."""
    tool, agent = ("span", "span") if vendor in ("logfire", "sentry") else ("tool", "agent")
    search = {"id": "search", tool: "search"}
    return [
        Manifest(name="healthy", deadline="1m", required=[search, {"id": "review", "after": ["search"]}]),
        Manifest(name="skipping", deadline="1m", required=[search, "check_auth"]),
        Manifest(name="selected", deadline="1m", parent={agent: "researcher"}, required=[search]),
    ]


async def play(vendor):
    gates = []

    @vendor.tool
    async def search(passes=True):
        attest("found", verified=passes)

    @vendor.tool
    async def read():
        pass

    @branch("review")
    async def review():
        await read()
        attest("approved", verified=True)

    @vendor.agent
    async def researcher(busy):
        if busy:
            await search(passes=False)

    @vendor.agent
    async def request():
        async with fan_out("skipping"):
            await search()
            gates.append(current_verdict().state)

    with fan_out("healthy"):
        gates.append(bool(allows("review")))
        await search()
        gates.append(bool(allows("review")))
        await review()
        gates.append(current_verdict().state)
    await request()
    await researcher(busy=True)
    await researcher(busy=False)
    with fan_out(Manifest(name="quitting", deadline="1m", required=["search"])) as run:
        run.fail("the password hunter2 was refused")
    return gates


def main(name, order, sink):
    verdicts, logged = [], []
    handler = logging.Handler()
    handler.emit = lambda record: logged.append(handler.format(record))
    logging.getLogger("otel_fanout").addHandler(handler)
    sys.addaudithook(lambda event, _: logged.append(event) if event == "gc.get_objects" else None)

    def install():
        otel_fanout.install(manifests(name), on_verdict=verdicts.append)

    if order == "before":
        install()
    vendor = globals()[name](sink)
    if order != "before":
        vendor.tool(warm_up)()
        install()
        install()
    if order == "set_up_again":
        vendor.again()
    gates = asyncio.run(play(vendor))
    vendor.flush()
    print(json.dumps({"gates": gates, "verdicts": [[it.manifest, it.state] for it in verdicts], "logged": logged}))


if __name__ == "__main__":
    main(*sys.argv[1:])
