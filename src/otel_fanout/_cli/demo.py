"""`otel-fanout demo`: runs the stories through the real SDK, prints the verdicts, and exports them where asked."""

import asyncio
import math
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from .._emit.exporters import providers, requested
from .._live.setup.processor import FanoutProcessor
from .._model.text import printable
from .._model.verdict import Verdict
from .._reports.plain import run_lines
from .._reports.terminal import show
from .._runs.replay import JudgedRun
from .demo_export import Destination, deliver
from .demo_runs import MANIFESTS, STORIES, play

_IGNORED = re.compile(r"OTEL_(?!(PYTHON_)?EXPORTER_|SERVICE_NAME$|RESOURCE_ATTRIBUTES$)")
"""Only the settings for where the telemetry goes, and under what name, apply. A sampler would spoil the stories."""


def demo(arguments: Namespace) -> int:
    """Exit with 2 if there was something to send and none of it arrived."""
    wanted, notes = list(requested()), []
    if wanted and os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        wanted, notes = [], ["Nothing was sent, because OTEL_SDK_DISABLED is true."]
    # This lets one backend tell two demos apart.
    instance = os.urandom(3).hex()
    with _own_settings():
        destinations = [Destination(signal, name) for signal, name in wanted]
        ours = {"service.name": "otel-fanout-demo", "service.instance.id": instance}
        resource = Resource.create(ours).merge(OTELResourceDetector().detect())
        _run_stories(resource, destinations, f"-{instance}" if destinations else "")
    sys.stdout.flush()
    if destinations:
        notes = deliver(destinations)
    if any(each.signal == "traces" and each.problem is None for each in destinations):
        service = printable(str(resource.attributes["service.name"]))
        notes.append(f"In the service {service}, look for fanout.state=false_complete. Run ids end in -{instance}.")
    sys.stderr.writelines(f"{note}\n" for note in notes)
    return 2 if destinations and all(each.problem for each in destinations) else 0


@contextmanager
def _own_settings() -> Iterator[None]:
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if _IGNORED.match(name)}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _run_stories(resource: Resource, destinations: Sequence[Destination], suffix: str) -> None:
    verdicts: list[Verdict] = []
    traces, metrics, logs = providers(resource, destinations, math.inf)
    traces.add_span_processor(
        FanoutProcessor(MANIFESTS, meter_provider=metrics, logger_provider=logs, on_verdict=verdicts.append)
    )
    asyncio.run(play(traces.get_tracer("demo"), suffix))
    # The metrics go first, while the suspended runs are still open.
    metrics.force_flush()
    traces.shutdown()

    for (story, _), verdict in zip(STORIES.values(), verdicts, strict=True):
        show([[(f"# {story}", "cyan")], *run_lines(JudgedRun(None, None, verdict)), []])
