import gc
import multiprocessing
import statistics
import time

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from otel_fanout import FanoutProcessor, digest


def race(*jobs, rounds=15, clock=time.process_time):
    """The median time of each job. They take turns, so that all meet the same machine."""
    times = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, taken in zip(jobs, times, strict=True):
            gc.collect()
            start = clock()
            job()
            taken.append(clock() - start)
    return [statistics.median(taken[1:]) for taken in times]


def across_processes(measure, *arguments, processes=5):
    """`measure` gives a baseline and other times. Their ratios differ by a few per cent from process to process."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = [pool.apply(measure, arguments) for _ in range(processes)]
    baseline = statistics.median(times[0] for times in results)
    ratios = zip(*([each / times[0] for each in times] for times in results), strict=True)
    return [baseline * statistics.median(each) for each in ratios]


def show(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} us"


def row(name, ours, baseline=None, against="", target=""):
    ratio = "" if baseline is None else f"{ours / baseline:6.2f}x {against} ({show(baseline)})"
    print(f"  {name:52} {show(ours):>9} {ratio}{f'  target {target}' if target else ''}", flush=True)


def tracer_with(*processors):
    provider = TracerProvider(shutdown_on_exit=False)
    for processor in processors:
        provider.add_span_processor(processor)
    return provider.get_tracer("bench")


def processor(manifests=None, **options):
    """With real metrics."""
    meters = MeterProvider([InMemoryMetricReader()], shutdown_on_exit=False)
    return FanoutProcessor(manifests, meter_provider=meters, **{"ledger": "memory", **options})


def tool(id):
    """The name and attributes of a tool's span that has proof."""
    return f"execute_tool {id}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": id,
        "fanout.evidence.digest": digest(id),
        "fanout.outcome.verified": True,
    }


def ids(count):
    return [f"tool_{number}" for number in range(count)]
