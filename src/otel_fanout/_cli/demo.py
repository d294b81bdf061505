"""`otel-fanout demo`: runs the stories through the real SDK, and prints the processor's verdicts."""

import asyncio
from argparse import Namespace

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from .._core.catalog import Catalog
from .._core.verdict import Verdict
from .._live.processor import FanoutProcessor
from .._replay.runs import JudgedRun, judge_runs
from .._testing.recorder import Recorder, traces_of
from .demo_runs import MANIFESTS, STORIES, play
from .terminal import show
from .text import run_lines


def demo(arguments: Namespace) -> int:
    verdicts: list[Verdict] = []
    provider = TracerProvider(resource=Resource.create({"service.name": "otel-fanout-demo"}))
    provider.add_span_processor(FanoutProcessor(MANIFESTS, ledger="memory", on_verdict=verdicts.append))
    recorder = Recorder(provider)
    asyncio.run(play(provider.get_tracer("demo")))
    provider.shutdown()

    # The verdicts are the live ones. The timelines come from the recorded spans.
    replayed = {run.verdict.run_id: run for run in judge_runs(traces_of(recorder.trace()), Catalog(MANIFESTS))}
    for (story, _), verdict in zip(STORIES.values(), verdicts, strict=True):
        run = replayed[verdict.run_id]
        show([[(f"# {story}", "cyan")], *run_lines(JudgedRun(None, None, verdict, run.tally, run.end)), []])
    return 0
