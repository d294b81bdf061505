"""Real traces, played again through the SDK, get the verdict from the processor that `check` gives to the file."""

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import INVALID_SPAN, SpanKind, StatusCode, set_span_in_context

from otel_fanout import FanoutProcessor, Manifest
from otel_fanout.testing import check
from tests.cli.test_captures import CAPTURES
from tests.replay.exports import attributes, spans_of

KINDS = [SpanKind.INTERNAL, SpanKind.INTERNAL, SpanKind.SERVER, SpanKind.CLIENT, SpanKind.PRODUCER, SpanKind.CONSUMER]
EDGES = ("start", "end")
# These instrumentations say only at a span's end what it is.
LATE = ("openinference.instrumentation.langchain",)


class RecordedIds(RandomIdGenerator):
    next_id = None

    def generate_span_id(self):
        given, self.next_id = self.next_id, None
        return given or super().generate_span_id()


def play(trace, manifest, *, late):
    """Start and end the recorded spans in the order of their times. Returns the processor's verdicts."""
    verdicts, ids, started = [], RecordedIds(), {}
    provider = TracerProvider(shutdown_on_exit=False, id_generator=ids)
    provider.add_span_processor(FanoutProcessor(manifest, on_verdict=verdicts.append, integrations=False))
    recorded = {span["spanId"]: (span, scope) for span, scope, _ in spans_of(trace)}

    def start(id):
        span, scope = recorded[id]
        above = span.get("parentSpanId")
        if above in recorded and above not in started:
            start(above)
        ids.next_id = int(id, 16)
        started[id] = provider.get_tracer(scope or "unknown").start_span(
            span["name"],
            set_span_in_context(started.get(above, INVALID_SPAN)),
            KINDS[span.get("kind", 0)],
            None if late and scope in LATE else {k: v for k, v in attributes(span).items() if k != "error.type"},
            start_time=int(span["startTimeUnixNano"]),
        )

    def end(id):
        span, _ = recorded[id]
        started[id].set_attributes(attributes(span))
        for event in span.get("events", ()):
            started[id].add_event(event["name"], attributes(event))
        started[id].set_status(StatusCode(span.get("status", {}).get("code", 0)))
        started[id].end(int(span["endTimeUnixNano"]))

    times = [
        (int(span[f"{edge}TimeUnixNano"]), edge == "end", id) for id, (span, _) in recorded.items() for edge in EDGES
    ]
    for _, is_end, id in sorted(times):
        end(id) if is_end else id in started or start(id)
    provider.shutdown()
    return verdicts


# The processor runs on Python's SDK, whose times it trusts. `check` allows for JavaScript's coarse ones.
@pytest.mark.parametrize("name", [name for name in CAPTURES if not name.startswith("js-")])
def test_a_capture_under_auto_and_under_its_manifest(name):
    capture = CAPTURES[name]
    own = Manifest.from_data(capture["manifest"])
    root = min((span for span, _, _ in spans_of(capture["trace"])), key=lambda span: int(span["startTimeUnixNano"]))
    # The recorded times are long past, and the deadline is no part of what is compared.
    for manifest in (Manifest.auto(), own.replace(parent={"span": root["name"]})):
        manifest = manifest.replace(deadline="10000d")
        runs = check(capture["trace"], manifests=manifest)["runs"]
        in_file = sorted((run["state"], run["reason"], run["status"]) for run in runs)
        # The processor sees a cancellation as it happens, which a recording cannot play again.
        if all(finding["code"] != "ending_unseen" for run in runs for finding in run["findings"]):
            for late in (False, True):
                live = play(capture["trace"], manifest, late=late)
                assert sorted((it.state, it.reason, it.status) for it in live) == in_file, (manifest, late)
