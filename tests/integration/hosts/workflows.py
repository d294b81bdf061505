"""Replays a Temporal workflow's history under a processor, without a server."""

import asyncio

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    from opentelemetry import trace

    from otel_fanout import FanoutProcessor, Manifest, attest, branch, fan_out

RELEASE = Manifest(name="release", deadline="5m", parent={"span": "release"}, required=["a"])


@workflow.defn
class Selected:
    @workflow.run
    async def run(self) -> None:
        with trace.get_tracer("app").start_as_current_span("release"):
            await workflow.sleep(60)


@workflow.defn
class Declared:
    @workflow.run
    async def run(self) -> None:
        async with fan_out("release") as run:
            with branch("a"):
                await workflow.sleep(60)
                attest("slept", verified=True)
            await run.averdict()


def history_of_one_sleep(name):
    start = {
        "workflowType": {"name": name},
        "originalExecutionRunId": "00000000-0000-4000-8000-000000000001",
        "taskQueue": {"name": "releases"},
        "workflowTaskTimeout": "10s",
        "attempt": 1,
    }
    events = [
        ("WorkflowExecutionStarted", start),
        ("WorkflowTaskScheduled", {}),
        ("WorkflowTaskStarted", {"scheduledEventId": 2}),
        ("WorkflowTaskCompleted", {"scheduledEventId": 2, "startedEventId": 3}),
        ("TimerStarted", {"timerId": "1", "startToFireTimeout": "60s", "workflowTaskCompletedEventId": 4}),
        ("TimerFired", {"timerId": "1", "startedEventId": 5}),
        ("WorkflowTaskScheduled", {}),
        ("WorkflowTaskStarted", {"scheduledEventId": 7}),
        ("WorkflowTaskCompleted", {"scheduledEventId": 7, "startedEventId": 8}),
        ("WorkflowExecutionCompleted", {"workflowTaskCompletedEventId": 9}),
    ]
    return {
        "events": [
            {
                "eventId": number,
                "eventTime": "2027-01-01T00:00:00Z",
                "eventType": kind,
                f"{kind[0].lower()}{kind[1:]}EventAttributes": attributes,
            }
            for number, (kind, attributes) in enumerate(events, 1)
        ]
    }


async def replay():
    from temporalio.client import WorkflowHistory
    from temporalio.contrib.opentelemetry import OpenTelemetryPlugin, create_tracer_provider
    from temporalio.worker import Replayer

    provider = create_tracer_provider()
    provider.add_span_processor(FanoutProcessor(RELEASE))
    trace.set_tracer_provider(provider)
    replayer = Replayer(workflows=[Selected, Declared], plugins=[OpenTelemetryPlugin()])
    for name in ("Selected", "Declared"):
        await replayer.replay_workflow(WorkflowHistory.from_json(name, history_of_one_sleep(name)))
        print(name, "replayed")


def main():
    asyncio.run(replay())
